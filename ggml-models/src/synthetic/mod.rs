//! Models of real shapes with random weights, for timing and testing where nothing can be downloaded.

mod llm;
mod noise;
mod whisper;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{Kind, cache};

/// Part of every file's name. Raise it when the same name would give other bytes.
const VERSION: u32 = 1;

pub(super) const FOLDER: &str = "synthetic";

/// The name of the model in one of the cache's files.
pub(super) fn name_of(path: &Path) -> Option<&str> {
    path.file_stem()?.to_str()?.strip_suffix(&format!("-v{VERSION}"))
}

/// Returns the model called `name`, writing it unless `folder` has it.
pub(super) fn resolve(name: &str, folder: &Path, expected: Option<Kind>) -> Result<PathBuf> {
    let path_for = |kind: Kind| -> Result<PathBuf> {
        kind.check(expected)?;
        Ok(folder.join(format!("{name}-v{VERSION}.{}", kind.extension())))
    };
    let (family, size) = name.split_once('-').unwrap_or_default();
    if let Some(sizes) = whisper::sizes(size).filter(|_| family == "whisper") {
        cache::get_or_write(path_for(Kind::Whisper)?, |path| whisper::write(&sizes, path))
    } else if let Some(model) = llm::Model::named(family, size) {
        cache::get_or_write(path_for(Kind::Llm)?, |path| model.write(path))
    } else {
        bail!(
            "the synthetic models are whisper-{{toy,tiny,base,small,medium,large}} and \
             {{llama,moe,window,recurrent,hybrid}}-{{toy,1b,8b,30b}}"
        )
    }
}
