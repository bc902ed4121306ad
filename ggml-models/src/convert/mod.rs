//! Converts a transformers checkpoint into the file that its engine loads.

mod checkpoint;
mod llama;
mod llama_config;
mod pre_tokenizer;
mod tokenizer;
mod whisper;

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Error, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Kind;
use super::cache;
use super::collection::Collection;
use super::precision::Precision;
pub(super) use checkpoint::has_checkpoint;

/// Part of every converted file's name. Raise it when the same checkpoint would give other bytes.
const CONVERTER_VERSION: u32 = 1;

pub(super) const FOLDER: &str = "converted";
const CONFIG: &str = "config.json";

#[derive(Deserialize)]
struct Architecture {
    model_type: String,
    quantization_config: Option<IgnoredAny>,
}

/// The error for a sound checkpoint that this converter does not cover.
fn unsupported(what: impl Display) -> Error {
    anyhow!("cannot convert {what}; use a GGUF of this model, or for Whisper a ggml file")
}

/// Returns the checkpoint in `files` at `precision`, converting it unless the cache has it.
pub(super) fn converted(files: &dyn Collection, precision: Precision, expected: Option<Kind>) -> Result<PathBuf> {
    let folder = cache::folder()?.join(FOLDER);
    let key = cache::key(&format!("{CONVERTER_VERSION} {}", files.revision()?));
    let path_for = |kind: Kind| folder.join(format!("{}-{key}-{precision}.{}", files.label(), kind.extension()));

    // Looked for before any source file is read, so that the download can be deleted.
    let cached = [Kind::Whisper, Kind::Llm].into_iter().find(|&kind| path_for(kind).exists());
    ensure!(cached.is_some() || !files.resolver().only_looks, "it has not been converted");
    let kind = cached.map_or_else(|| kind_of(files), Ok)?;
    kind.check(expected)?;
    cache::get_or_write(path_for(kind), |partial| match kind {
        Kind::Whisper => whisper::convert(files, precision, partial),
        Kind::Llm => llama::convert(files, precision, partial),
    })
}

fn kind_of(files: &dyn Collection) -> Result<Kind> {
    let architecture: Architecture = files.json(CONFIG)?;
    if architecture.quantization_config.is_some() {
        return Err(unsupported("a checkpoint that is already quantised"));
    }
    match architecture.model_type.as_str() {
        "whisper" => Ok(Kind::Whisper),
        "llama" => Ok(Kind::Llm),
        other => Err(unsupported(format!("the architecture `{other}`"))),
    }
}
