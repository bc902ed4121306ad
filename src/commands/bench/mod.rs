//! `ggml-turns bench`: the same rounds with both models resident, and within each budget.

mod report;
mod times;
mod workload;

use std::num::NonZero;

use anyhow::{Result, ensure};
use ggml_safe::{Bytes, Device, MIB};

use crate::console;
use crate::setup::{DeviceArguments, LlmArguments, WhisperArguments};
use crate::size::Size;
use report::Report;
use workload::Models;

#[derive(clap::Args)]
#[command(after_help = "\
In a round whisper encodes 30 seconds and decodes 24 tokens, and the language model reads a prompt and generates.

Examples:
  ggml-turns bench --whisper synthetic:whisper-large --llm synthetic:llama-8b --vram 6G,7G,8G
  ggml-turns bench --llm llama-3.1-8b.gguf --gpu-layers 16 --prompt 2048 --history 0 --resident-only")]
pub struct Bench {
    #[command(flatten)]
    whisper: WhisperArguments,
    #[command(flatten)]
    llm: LlmArguments,
    #[command(flatten)]
    device: DeviceArguments,
    /// The budgets to measure [default: the larger model and a quarter of the smaller]
    #[arg(long, value_name = "SIZE", value_delimiter = ',')]
    vram: Vec<Size>,
    /// Measure no budget, as when the card has room for both
    #[arg(long, conflicts_with = "vram")]
    resident_only: bool,
    /// The tokens of conversation before each round
    #[arg(long, value_name = "N", default_value_t = 1024)]
    history: usize,
    /// The tokens of each round's prompt
    #[arg(long, value_name = "N", default_value = "32")]
    prompt: NonZero<usize>,
    /// The tokens generated in each round
    #[arg(long, value_name = "N", default_value_t = 64)]
    generate: usize,
    /// The rounds that are timed
    #[arg(long, value_name = "N", default_value = "10")]
    rounds: NonZero<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let gpu = self.device.builder(None)?.build()?;
        let info = gpu.info();
        ensure!(
            info.device != Device::Cpu || self.vram.is_empty(),
            "nothing takes turns on the CPU: leave out --vram, or choose another --device"
        );
        let whisper = self.whisper.path()?;
        let llm = self.llm.path()?;
        let plan = self.llm.fit(&gpu, &llm, self.device.threads)?;
        let link = (info.device != Device::Cpu).then(|| gpu.measure_link()).transpose()?;
        drop(gpu);
        let measure = |budget: Option<Size>| {
            let models = Models::load(&self, budget, &whisper, &llm, &plan)?;
            console::note(format!(
                "measuring on {} with a budget of {}",
                info.device,
                Bytes(models.gpu.status().budget)
            ));
            models.measure()
        };

        let resident = measure(None)?;
        let [smaller, larger] = {
            let mut sizes = resident.model_bytes;
            sizes.sort_unstable();
            sizes
        };
        let budgets = match (&self.vram[..], self.resident_only || link.is_none()) {
            (_, true) => Vec::new(),
            ([], _) => vec![Size::Bytes((resident.reserved_bytes + larger + smaller / 4).next_multiple_of(MIB))],
            (given, _) => given.to_vec(),
        };
        let budgets = budgets.into_iter().map(|budget| measure(Some(budget))).collect::<Result<_>>()?;
        let report = Report { info, link, resident, budgets };
        if self.json { console::print_json(&report.as_json()) } else { console::print(report) }
    }
}
