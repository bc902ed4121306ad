//! The files of a folder or a hub repository.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use super::Resolver;

/// Files that belong together, and may have yet to be downloaded.
pub(super) trait Collection {
    /// The settings of the request that it serves.
    fn resolver(&self) -> &Resolver;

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

    pub(super) fn require(&self, name: &str) -> Result<()> {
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
