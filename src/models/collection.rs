//! Picks the model among the files of a folder or a hub repository.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ggml_safe::gguf;
use serde::de::DeserializeOwned;

use super::convert;
use super::precision::Precision;
use super::{Kind, file};

/// Files that belong together, and may have yet to be downloaded.
pub(super) trait Collection {
    /// A short name for people, safe in a file name.
    fn label(&self) -> &str;

    /// Text that changes whenever a checkpoint in the collection does.
    fn revision(&self) -> Result<String>;

    /// The relative paths of all files.
    fn names(&self) -> &[String];

    /// The local path of one of [`Self::names`].
    fn fetch_listed(&self, name: &str) -> Result<PathBuf>;
}

impl dyn Collection + '_ {
    pub(super) fn contains(&self, name: &str) -> bool {
        self.names().iter().any(|listed| listed == name)
    }

    fn require(&self, name: &str) -> Result<()> {
        ensure!(self.contains(name), "there is no file {name}");
        Ok(())
    }

    pub(super) fn fetch(&self, name: &str) -> Result<PathBuf> {
        self.require(name)?;
        self.fetch_listed(name)
    }

    pub(super) fn text(&self, name: &str) -> Result<String> {
        fs::read_to_string(self.fetch(name)?).with_context(|| name.to_owned())
    }

    pub(super) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_str(&self.text(name)?).with_context(|| name.to_owned())
    }

    /// Like [`Self::json`], for a file that a checkpoint may leave out.
    pub(super) fn json_or_default<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        if self.contains(name) { self.json(name) } else { Ok(T::default()) }
    }
}

/// Returns the file that is `named`, or else the one model in `files`, converted if need be.
pub(super) fn resolve(
    files: &dyn Collection,
    named: Option<&str>,
    precision: Option<Precision>,
    expected: Option<Kind>,
) -> Result<PathBuf> {
    if let Some(name) = named {
        return fetch_ready(files, name, precision, expected);
    }
    let ready: Vec<&str> = (files.names().iter().map(String::as_str))
        .filter(|name| ready_kind(name).is_some_and(|kind| kind.check(expected).is_ok()))
        .collect();
    if convert::has_checkpoint(files) && (ready.is_empty() || precision.is_some()) {
        return convert::converted(files, precision.unwrap_or(Precision::F16), expected);
    }
    match ready[..] {
        [name] => fetch_ready(files, name, precision, expected).with_context(|| name.to_owned()),
        [] => bail!(
            "found no safetensors checkpoint and no {}",
            match expected {
                Some(Kind::Llm) => "GGUF file; use a GGUF of this model",
                Some(Kind::Whisper) => "whisper.cpp model (ggml*.bin)",
                None => "GGUF or whisper.cpp model; use a GGUF of this model",
            }
        ),
        _ => bail!("there are several models; add the name of one: {}", ready.join(", ")),
    }
}

/// What a file's name says that it is, if an engine could be pointed at it.
fn ready_kind(name: &str) -> Option<Kind> {
    let path = Path::new(name);
    let stem = path.file_stem()?.to_str()?;
    match path.extension()?.to_str()? {
        // An `mmproj` file is the image or audio encoder of another model.
        "gguf" if !stem.contains("mmproj") && gguf::part_paths(path).is_ok() => Some(Kind::Llm),
        "bin" if stem.contains("ggml") => Some(Kind::Whisper),
        _ => None,
    }
}

fn fetch_ready(
    files: &dyn Collection,
    name: &str,
    precision: Option<Precision>,
    expected: Option<Kind>,
) -> Result<PathBuf> {
    file::check_request(Path::new(name), precision)?;
    if let Some(kind) = ready_kind(name) {
        kind.check(expected)?;
    }
    let parts = gguf::part_paths(name)?;
    let parts: Vec<_> = parts.iter().map(|part| part.to_string_lossy()).collect();
    parts.iter().try_for_each(|part| files.require(part))?;
    let mut paths = (parts.iter().map(|part| files.fetch(part))).collect::<Result<Vec<_>>>()?;
    let first = paths.swap_remove(0);
    file::check(&first, expected)?;
    Ok(first)
}
