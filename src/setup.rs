//! The options that several subcommands share, and opening what they name.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use ggml_models::{Kind, ModelSource, Outline};
use ggml_safe::{
    Bytes, CacheType, ContextOptions, Device, Error, Gpu, GpuBuilder, Llama, LlamaOptions, Plan, TranscribeOptions,
    WhisperOptions,
};

use crate::console;
use crate::models::{DEFAULT_LLM, DEFAULT_WHISPER, DEFAULT_WHISPER_SHAPES, resolver};
use crate::size::Size;

#[derive(clap::Args)]
pub struct DeviceArguments {
    /// Where to run: auto, cpu, sim (a simulated GPU) or cuda0, cuda1, ...
    #[arg(long, default_value = "auto")]
    device: Device,
    /// Threads for what runs on the CPU [default: one per core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZero<usize>>,
}

#[derive(clap::Args)]
pub struct BudgetArguments {
    #[command(flatten)]
    pub device: DeviceArguments,
    /// The most GPU memory to hold, such as 6G, 5.5GiB or 80% [default: what other programs leave, less some headroom]
    #[arg(long, value_name = "SIZE")]
    vram: Option<Size>,
    /// The most RAM for what has left the GPU, such as 8G or 25% [default: a third of it for what can be read again]
    #[arg(long, value_name = "SIZE")]
    ram: Option<Size>,
}

#[derive(clap::Args)]
pub struct IdleArguments {
    /// Give the whole GPU back after being idle this long, such as 30s or 2h
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    pub keep_alive: Duration,
}

impl DeviceArguments {
    /// A builder for the device, with `auto` decided.
    pub fn builder(&self, budget: Option<Size>) -> Result<GpuBuilder> {
        let info = self.device.info()?;
        let builder = Gpu::builder().device(info.device);
        let builder = match budget {
            Some(budget) => builder.budget(budget.bytes(info.memory.total)),
            None => builder,
        };
        let builder = match ggml_models::cache_folder() {
            Ok(folder) => builder.cache_folder(folder),
            Err(_) => builder,
        };
        #[allow(unsafe_code, reason = "only the application can make this promise")]
        // SAFETY: this program uses CUDA through ggml-safe alone.
        Ok(unsafe { builder.exclusive() })
    }

    pub fn whisper_options(&self) -> WhisperOptions {
        WhisperOptions { threads: self.threads, ..WhisperOptions::default() }
    }
}

impl BudgetArguments {
    /// Opens the device, and says which it is.
    pub fn open(&self, configure: impl FnOnce(GpuBuilder) -> GpuBuilder) -> Result<Gpu> {
        let mut builder = self.device.builder(self.vram)?;
        if let Some(ram) = self.ram {
            builder = builder.host_budget(ram.bytes(Device::Cpu.info()?.memory.total));
        }
        let gpu = configure(builder).build()?;
        let (info, budget) = (gpu.info(), Bytes(gpu.status().budget));
        let budget = match (info.device, self.vram) {
            (Device::Cpu, _) => String::new(),
            (_, Some(_)) => format!(", with a budget of {budget}"),
            (_, None) => format!(", with a budget of {budget} that follows other programs"),
        };
        console::note(format!("using {} ({}){budget}", info.device, info.description));
        if let Some(caveat) = self.vram.and_then(|size| gpu.budget_caveat(size.bytes(info.memory.total))) {
            console::note(caveat);
        }
        Ok(gpu)
    }
}

/// Adds to an error about the budget what would help this model.
fn advise(alternative: &str) -> impl FnOnce(Error) -> anyhow::Error {
    move |error| match error {
        Error::OverBudget { .. } => anyhow!("{error}: raise --vram, or {alternative}"),
        error => error.into(),
    }
}

/// The same, for the speech model.
pub fn advise_on_whisper(error: Error) -> anyhow::Error {
    advise("choose a smaller --whisper")(error)
}

#[derive(clap::Args)]
pub struct WhisperArguments {
    /// The speech model: a file, a folder, hf:owner/repo[/file] or synthetic:NAME
    #[arg(long, value_name = "MODEL", default_value = DEFAULT_WHISPER)]
    whisper: ModelSource,
}

impl WhisperArguments {
    pub fn path(&self) -> Result<PathBuf> {
        Ok(resolver().expecting(Kind::Whisper).resolve(&self.whisper)?)
    }

    /// A file to estimate with. The default model is not downloaded for that, since a synthetic one has its shapes.
    pub fn outline(&self) -> Result<Outline> {
        let source =
            if self.whisper.to_string() == DEFAULT_WHISPER { &DEFAULT_WHISPER_SHAPES.parse()? } else { &self.whisper };
        Ok(resolver().expecting(Kind::Whisper).outline(source)?)
    }

    /// Finds a mistake in a file's name now, without downloading or converting anything.
    pub fn check_file(&self) -> Result<()> {
        if self.whisper.is_file() { self.path().map(drop) } else { Ok(()) }
    }
}

#[derive(clap::Args)]
pub struct SpeechArguments {
    #[command(flatten)]
    pub model: WhisperArguments,
    /// The spoken language, such as en or german [default: detect it]
    #[arg(long)]
    language: Option<String>,
    /// Text that suggests spellings and style to the speech model, such as a list of names
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Which of a file's audio tracks to read, counting from 1 [default: the one that is marked as the default]
    #[arg(long, value_name = "N")]
    pub track: Option<NonZero<usize>>,
}

impl SpeechArguments {
    pub fn options(&self) -> TranscribeOptions {
        TranscribeOptions {
            language: self.language.clone(),
            prompt: self.prompt.clone(),
            ..TranscribeOptions::default()
        }
    }
}

#[derive(clap::Args)]
pub struct LlmArguments {
    /// The language model: a file, a folder, hf:owner/repo[/file] or synthetic:NAME
    #[arg(long, value_name = "MODEL", default_value = DEFAULT_LLM)]
    llm: ModelSource,
    /// The tokens of conversation that the model sees [default: all that it was trained for if the cache can grow, else up to 4096]
    #[arg(long, value_name = "N")]
    ctx: Option<u32>,
    /// The tokens of a prompt read at once [default: 512 or what fits, and up to 2048 with layers on the CPU]
    #[arg(long, value_name = "N")]
    batch: Option<u32>,
    /// How the KV cache is stored: f16, q8_0 (about half the size) or q4_0 (about a quarter, at a cost in quality)
    #[arg(long, value_name = "TYPE", default_value = "f16", value_parser = parse_cache_type)]
    cache_type: CacheType,
    /// How many layers to keep on the GPU: auto (as many as fit), all, or a number
    #[arg(long, value_name = "N", default_value = "auto", value_parser = parse_layers)]
    gpu_layers: LlamaOptions,
}

pub fn parse_layers(text: &str) -> Result<LlamaOptions, &'static str> {
    let gpu_layers = match &*text.trim().to_ascii_lowercase() {
        "auto" => None,
        "all" => Some(u32::MAX),
        number => Some(number.parse().map_err(|_| "use auto, all, or a number from 0")?),
    };
    Ok(LlamaOptions { gpu_layers })
}

pub fn parse_cache_type(text: &str) -> Result<CacheType, &'static str> {
    match &*text.trim().to_ascii_lowercase() {
        "f16" => Ok(CacheType::F16),
        "q8_0" => Ok(CacheType::Q8_0),
        "q4_0" => Ok(CacheType::Q4_0),
        _ => Err("use f16, q8_0 or q4_0"),
    }
}

impl LlmArguments {
    pub fn path(&self) -> Result<PathBuf> {
        Ok(resolver().expecting(Kind::Llm).resolve(&self.llm)?)
    }

    /// A file to estimate with.
    pub fn outline(&self) -> Result<Outline> {
        Ok(resolver().expecting(Kind::Llm).outline(&self.llm)?)
    }

    /// The settings with which the model in `path` fits.
    pub fn fit(&self, gpu: &Gpu, path: &Path, threads: Option<NonZero<usize>>) -> Result<Plan> {
        let context = ContextOptions {
            size: self.ctx,
            batch: self.batch,
            cache_type: self.cache_type,
            threads,
            ..ContextOptions::default()
        };
        Llama::fit(gpu, path, &self.gpu_layers, &context).map_err(advise(match self {
            Self { ctx: None, batch: None, gpu_layers: LlamaOptions { gpu_layers: None }, .. } => {
                "choose a smaller --llm"
            }
            _ => "lower or leave out --gpu-layers, --ctx and --batch",
        }))
    }
}
