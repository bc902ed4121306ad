//! Turns a model's name into a file that ggml-safe loads, downloading and converting it once.
//!
//! ```no_run
//! let path = ggml_models::resolve("hf:HuggingFaceTB/SmolLM2-360M-Instruct:q8_0")?;
//! # Ok::<(), ggml_models::Error>(())
//! ```
//!
//! [`ModelSource`] says what a name can be, and a [`Resolver`] has the settings. Every call blocks, so in async code
//! make it on a thread for blocking work.

#![forbid(unsafe_code)]

mod cache;
mod collection;
mod convert;
mod file;
mod folder;
mod hub;
mod mel;
mod pick;
mod precision;
mod progress;
mod resolver;
mod source;
mod store;
mod synthetic;
mod whisper_file;

use std::fmt;
use std::path::PathBuf;

use anyhow::ensure;

pub use progress::Progress;
pub use resolver::{Outline, Resolver};
pub use source::ModelSource;
pub use store::{Found, in_folder, pulled, remove};

/// Why a model could not be had, as one line that names it.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Error(anyhow::Error);

/// Returns the local file for a name, with the settings of [`Resolver::new`].
pub fn resolve(name: &str) -> Result<PathBuf, Error> {
    Resolver::new().resolve(&name.parse()?)
}

/// The folder for converted models, which may not exist yet. `GGML_TURNS_CACHE` sets it.
pub fn cache_folder() -> Result<PathBuf, Error> {
    cache::folder().map_err(Error)
}

/// Which engine a model is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A speech model, in whisper.cpp's ggml format.
    Whisper,
    /// A language model, in a GGUF file.
    Llm,
}

impl Kind {
    fn extension(self) -> &'static str {
        match self {
            Kind::Whisper => "bin",
            Kind::Llm => "gguf",
        }
    }

    fn check(self, expected: Option<Kind>) -> anyhow::Result<()> {
        let expected = expected.unwrap_or(self);
        ensure!(self == expected, "this is {self}, but {expected} is needed");
        Ok(())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Kind::Whisper => "a Whisper model",
            Kind::Llm => "a language model",
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_model_of_the_wrong_kind_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("ggml-tiny.bin", "lmgg"),
            ("llm.gguf", "GGUF"),
            ("checkpoint/config.json", r#"{"model_type": "llama"}"#),
            ("checkpoint/model.safetensors", ""),
        ];
        fs::create_dir(folder.path().join("checkpoint")).unwrap();
        for (name, content) in files {
            fs::write(folder.path().join(name), content).unwrap();
        }
        let resolve = |name: &str, kind| {
            Resolver::new().expecting(kind).resolve(&folder.path().join(name).to_str().unwrap().parse()?)
        };

        for (name, kind, cause) in [
            ("ggml-tiny.bin", Kind::Llm, "this is a Whisper model, but a language model is needed"),
            ("llm.gguf", Kind::Whisper, "this is a GGUF file, but a Whisper model"),
            ("checkpoint", Kind::Whisper, "this is a language model, but a Whisper model is needed"),
        ] {
            let error = format!("{:#}", resolve(name, kind).unwrap_err());
            assert!(error.contains(&format!("{name}: {cause}")), "{error}");
        }
        // The kind also picks among the models of one folder.
        assert!(resolve("", Kind::Whisper).unwrap().ends_with("ggml-tiny.bin"));
    }
}
