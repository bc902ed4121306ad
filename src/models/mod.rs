//! Turns a MODEL argument into a file that an engine can load, downloading and converting once.

pub mod cache;
mod collection;
mod convert;
mod file;
mod folder;
mod hub;
mod mel;
mod pick;
mod precision;
mod progress;
mod source;
mod synthetic;
mod whisper_file;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use folder::Folder;
use source::Location;
pub use source::ModelSource;

/// The speech model used when none is named.
pub const DEFAULT_WHISPER: &str = "hf:openai/whisper-base";
/// The language model used when none is named.
pub const DEFAULT_LLM: &str = "hf:HuggingFaceTB/SmolLM2-360M-Instruct";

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

    fn check(self, expected: Option<Kind>) -> Result<()> {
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

/// Returns the local file for `source`, which must be of the `expected` kind if one is given.
///
/// The first call downloads and converts as needed, with progress on standard error. Later calls
/// find the result in the caches and use no network.
pub fn resolve(source: &ModelSource, expected: Option<Kind>) -> Result<PathBuf> {
    locate(source, expected).map_err(|error| {
        let name = source.to_string();
        // The library's errors about a file already start with its path.
        if error.to_string().starts_with(&format!("{name}: ")) { error } else { error.context(name) }
    })
}

fn locate(source: &ModelSource, expected: Option<Kind>) -> Result<PathBuf> {
    let precision = source.precision;
    match &source.location {
        Location::Hub { repo, file } => hub::with_snapshot(repo, file.as_deref(), |snapshot| {
            pick::resolve(snapshot, file.as_deref(), precision, expected)
        }),
        Location::Synthetic(name) => synthetic::resolve(name, expected),
        Location::Local(path) if path.metadata()?.is_dir() => {
            pick::resolve(&Folder::open(path)?, None, precision, expected)
        }
        Location::Local(path) => {
            file::check_request(path, precision)?;
            file::check(path, expected)?;
            Ok(path.clone())
        }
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
        let resolve = |name: &str, kind| resolve(&folder.path().join(name).to_str().unwrap().parse()?, Some(kind));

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
