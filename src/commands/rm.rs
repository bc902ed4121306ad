//! `ggml-turns rm`: deletes models from the caches.

use anyhow::{Result, ensure};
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
        let mut failures = 0;
        for model in &self.models {
            match ggml_models::remove(model) {
                Ok(0) => {
                    console::note(format!("forgot {model}; its files stay, because another name or tool uses them"))
                }
                Ok(bytes) => console::note(format!("deleted {model}, which freed {}", Bytes(bytes))),
                Err(error) => {
                    console::error(&error.into());
                    failures += 1;
                }
            }
        }
        ensure!(failures == 0, "{failures} of the models could not be deleted");
        Ok(())
    }
}
