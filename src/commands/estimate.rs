//! `ggml-turns estimate`: what `talk` would take with the same options.

use anyhow::Result;
use ggml_safe::{Bytes, Device, Error, Usage, Whisper};
use serde_json::{Value, json};

use crate::setup::{BudgetArguments, LlmArguments, WhisperArguments, advise_on_whisper};
use crate::{console, placement};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ggml-turns estimate --vram 6G --llm llama-3.1-8b.gguf --whisper ggml-large-v3.bin
  ggml-turns estimate --ctx 8192 --json")]
pub struct Estimate {
    #[command(flatten)]
    whisper: WhisperArguments,
    #[command(flatten)]
    llm: LlmArguments,
    #[command(flatten)]
    budget: BudgetArguments,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Estimate {
    pub fn run(self) -> Result<()> {
        let gpu = self.budget.open(|builder| builder)?;
        let whisper = Whisper::estimate(&gpu, self.whisper.outline()?, &self.budget.device.whisper_options())?;
        // This comes first because it may measure the context.
        let plan = self.llm.fit(&gpu, self.llm.outline()?.as_ref(), self.budget.device.threads)?;
        let (device, status) = (gpu.device(), gpu.status());
        let (needed, available) = (whisper.device.total(), status.budget.saturating_sub(status.reserved));
        if needed > available {
            return Err(advise_on_whisper(Error::OverBudget { what: "whisper".to_owned(), needed, available }));
        }
        let llm = plan.estimate;

        let together = status.reserved + whisper.device.total() + llm.device.total();
        let peak = together.min(status.budget);
        // The shortfall is what was evicted, and the scratch among that was dropped.
        let switch =
            |usage: Usage, lasting: u64| (together - peak).saturating_sub(usage.total() - lasting).min(lasting);
        let to_llm = switch(llm.device, llm.device.weights + llm.device.state);
        let to_whisper = switch(whisper.device, whisper.device.weights);

        if self.json {
            let model = |estimate: ggml_safe::Estimate, switch_bytes: u64| {
                let mut object = as_json(if device == Device::Cpu { estimate.host } else { estimate.device });
                (object["ram"], object["switch_bytes"]) = (as_json(estimate.host), switch_bytes.into());
                object
            };
            return console::print_json(&json!({
                "device": device.to_string(),
                "budget_bytes": status.budget,
                "context_bytes": status.reserved,
                "peak_vram_bytes": peak,
                "whisper": model(whisper, to_whisper),
                "llm": model(llm, to_llm),
                "plan": {
                    "gpu_layers": plan.gpu_layers(),
                    "layers": plan.facts.layers(),
                    "ctx": plan.context_size(),
                    "batch": plan.batch(),
                    "bytes_per_1000_tokens": llm.per_thousand_tokens,
                    "full_speed_tokens": plan.full_speed_tokens.unwrap_or(plan.context_size()),
                },
            }));
        }

        console::print(format!(
            "{:<18}{:>12}{:>12}{:>12}{:>12}{:>12}\n",
            "", "Weights", "State", "Compute", "Pools", "Total"
        ))?;
        for (name, estimate) in [("whisper", whisper), ("llm", llm)] {
            for (place, usage) in [(format!("on {device}"), estimate.device), ("in RAM".to_owned(), estimate.host)] {
                let cells = [usage.weights, usage.state, usage.compute, usage.pools, usage.total()];
                if usage.total() > 0 {
                    let cells = cells.map(|bytes| format!("{:>12}", Bytes(bytes))).concat();
                    console::print(format!("{:<18}{cells}\n", format!("{name} {place}")))?;
                }
            }
        }
        console::print(format!("\n{}\n", placement::describe(&plan, device)))?;
        if device == Device::Cpu {
            return Ok(());
        }
        let [context, together_bytes, peak_bytes] = [status.reserved, together, peak].map(Bytes);
        console::print(format!(
            "With {context} for the context they take {together_bytes}; the peak will be {peak_bytes}.\n"
        ))?;
        console::print(if together == peak {
            "Both stay on the GPU.\n".to_owned()
        } else {
            format!(
                "They take turns: a switch copies up to {} to whisper, and {} to the llm.\n",
                Bytes(to_whisper),
                Bytes(to_llm)
            )
        })
    }
}

fn as_json(usage: Usage) -> Value {
    json!({
        "weights_bytes": usage.weights,
        "state_bytes": usage.state,
        "compute_bytes": usage.compute,
        "pools_bytes": usage.pools,
    })
}
