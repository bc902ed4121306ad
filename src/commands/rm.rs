//! `ggml-turns rm`: deletes models from the caches.

use anyhow::Result;
use ggml_models::ModelSource;
use ggml_safe::Bytes;

use crate::console;

#[derive(clap::Args)]
pub struct Rm {
    /// Names that `list` shows. Your own files are never deleted
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<ModelSource>,
}

impl Rm {
    pub fn run(self) -> Result<()> {
        for model in &self.models {
            console::note(format!("deleted {model}, which freed {}", Bytes(ggml_models::remove(model)?)));
        }
        Ok(())
    }
}
