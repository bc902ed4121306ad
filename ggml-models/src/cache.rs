//! Our own cache folder, whose files appear whole or not at all.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

const FOLDER_VARIABLE: &str = "GGML_TURNS_CACHE";

/// The cache's folder, which may not exist yet.
pub(super) fn folder() -> Result<PathBuf> {
    env::var_os(FOLDER_VARIABLE)
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("ggml-turns")))
        .with_context(|| format!("there is no home folder for the cache; set {FOLDER_VARIABLE}"))
}

/// A short stand-in for `text` in a file name.
pub(super) fn key(text: &str) -> String {
    let digest = Sha256::digest(text);
    digest[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns `path`, having `write` make the file first unless it is there.
pub(super) fn get_or_write(path: PathBuf, write: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    if !path.exists() {
        let claim = Claim::take(&path)?;
        // Another process may have done the work while this one waited.
        if !path.exists() {
            claim.publish(write)?;
        }
    }
    Ok(path)
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// The sole right to write one path. The system releases it even if the process is killed.
pub(super) struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Claim {
    /// Waits until no other process has a claim on `path`.
    pub(super) fn take(path: &Path) -> Result<Self> {
        let lock = || -> io::Result<File> {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let file = File::create(with_suffix(path, ".lock"))?;
            file.lock()?;
            Ok(file)
        };
        Ok(Self { _lock: lock().with_context(|| format!("cannot write {}", path.display()))?, path: path.to_owned() })
    }

    /// Has `write` fill a scratch file, which takes the claimed name once it is whole on disk.
    pub(super) fn publish(self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        // A fixed name, so that the next attempt reuses the space that a killed one took.
        let partial = with_suffix(&self.path, ".partial");
        let published = write(&partial).and_then(|()| {
            File::open(&partial)?.sync_all()?;
            Ok(fs::rename(&partial, &self.path)?)
        });
        if published.is_err() {
            // The first error is the one to report, and the file may never have been created.
            fs::remove_file(&partial).ok();
        }
        published
    }
}
