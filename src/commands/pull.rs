//! `ggml-turns pull`: gets a model ready ahead of its use.

use anyhow::Result;

use crate::models::{self, DEFAULT_LLM, DEFAULT_WHISPER, ModelSource};

#[derive(clap::Args)]
#[command(after_help = format!("\
Examples:
  ggml-turns pull {DEFAULT_WHISPER}
  ggml-turns pull {DEFAULT_LLM}:q8_0
  ggml-turns pull hf:ggerganov/whisper.cpp/ggml-large-v3.bin
  ggml-turns pull ./my-checkpoint:q4_0"))]
pub struct Pull {
    /// A file, a folder or hf:owner/repo[/file]. Safetensors are converted to f16, or quantised
    /// with the suffix :q8_0, :q5_0 or :q4_0
    model: ModelSource,
}

impl Pull {
    pub fn run(self) -> Result<()> {
        let path = models::resolve(&self.model, None)?;
        crate::console::print(format!("{}\n", path.display()))
    }
}
