//! Picks the model among the files of a folder or a hub repository.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ggml_safe::gguf;

use super::collection::Collection;
use super::precision::Precision;
use super::{Kind, convert, file};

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
