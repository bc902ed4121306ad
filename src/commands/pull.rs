//! `ggml-turns pull`: gets a model ready ahead of its use.

use anyhow::Result;
use ggml_models::ModelSource;

use crate::models::{DEFAULT_LLM, DEFAULT_WHISPER, resolver};

#[derive(clap::Args)]
#[command(after_help = format!("\
Examples:
  ggml-turns pull {DEFAULT_WHISPER}
  ggml-turns pull {DEFAULT_LLM}:q8_0
  ggml-turns pull hf:Qwen/Qwen3-8B-GGUF:Q4_K_M
  ggml-turns pull hf:ggerganov/whisper.cpp/ggml-large-v3.bin
  ggml-turns pull ./my-checkpoint:q4_0"))]
pub struct Pull {
    /// A file, a folder or hf:owner/repo[@revision][/file]. A tag such as :Q4_K_M picks a ready-made file.
    /// Safetensors are converted to f16, or quantised with the tag :q8_0, :q5_0 or :q4_0
    model: ModelSource,
    /// Move the name to the newest commit on the hub, and delete the earlier version
    #[arg(long)]
    update: bool,
}

impl Pull {
    pub fn run(self) -> Result<()> {
        let path = if self.update { resolver().update(&self.model) } else { resolver().resolve(&self.model) }?;
        crate::console::print(format!("{}\n", path.display()))
    }
}
