//! `ggml-turns list`: the models in the caches.

use anyhow::Result;
use ggml_models::Found;
use ggml_safe::Bytes;
use ggml_safe::gguf::total_bytes;
use serde_json::{Value, json};

use crate::console;

#[derive(clap::Args)]
pub struct List {
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self) -> Result<()> {
        let models = ggml_models::pulled()?;
        if self.json {
            let describe = |Found { source, path, .. }| json!({"name": source.to_string(), "bytes": total_bytes(&path), "path": path.to_string_lossy()});
            return console::print_json(&Value::from_iter(models.into_iter().map(describe)));
        }
        let row = |found: Found| [found.source.to_string(), Bytes(total_bytes(&found.path)).to_string()];
        console::print_table(1, ["MODEL", "SIZE"], models.into_iter().map(row))
    }
}
