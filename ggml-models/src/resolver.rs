//! The settings for getting a model, and the way for each kind of name.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::folder::Folder;
use super::progress::{Observer, Progress};
use super::source::Location;
use super::{Error, Kind, ModelSource, cache, file, hub, pick, store, synthetic};

/// Gets models ready. The first request for one downloads and converts it as needed, and later ones use no network.
#[derive(Clone)]
#[must_use]
pub struct Resolver {
    pub(super) expected: Option<Kind>,
    pub(super) is_offline: bool,
    pub(super) observer: Observer,
    /// Whether it finds only what is ready, and changes nothing.
    pub(super) only_looks: bool,
    pub(super) updates: bool,
    /// Where files go that are wanted only for their headers.
    pub(super) outlines: Option<PathBuf>,
}

/// A file that is good for an estimate, and perhaps not for loading. It lasts until this is dropped.
#[derive(Debug)]
pub struct Outline {
    path: PathBuf,
    _folder: TempDir,
}

impl AsRef<Path> for Outline {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl Default for Resolver {
    fn default() -> Self {
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_ascii_lowercase());
        let is_offline = env::var("HF_HUB_OFFLINE").is_ok_and(is_on);
        Self {
            expected: None,
            is_offline,
            observer: Arc::new(|_| ()),
            only_looks: false,
            updates: false,
            outlines: None,
        }
    }
}

impl Resolver {
    /// Takes any kind of model, reports no progress, and is offline if `HF_HUB_OFFLINE` says so.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses a model of the other kind, and uses the kind to choose among several files.
    pub fn expecting(self, kind: Kind) -> Self {
        Self { expected: Some(kind), ..self }
    }

    /// Sends no request, and uses what is in the caches.
    pub fn offline(self) -> Self {
        Self { is_offline: true, ..self }
    }

    /// Calls `observer` as downloads and conversions go on.
    pub fn on_progress(self, observer: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), ..self }
    }

    /// Returns the model's local file.
    pub fn resolve(&self, source: &ModelSource) -> Result<PathBuf, Error> {
        self.locate(source).map_err(|error| {
            let name = source.to_string();
            // The library's errors about a file already start with its path.
            Error(if error.to_string().starts_with(&format!("{name}: ")) { error } else { error.context(name) })
        })
    }

    /// Returns the local file if the model is ready, with no download, conversion or change.
    pub fn find(&self, source: &ModelSource) -> Option<PathBuf> {
        Self { is_offline: true, only_looks: true, ..self.clone() }.locate(source).ok()
    }

    /// Moves a name on the hub to its newest commit, and returns the file. The earlier file is then deleted, unless
    /// another name stands for it.
    pub fn update(&self, source: &ModelSource) -> Result<PathBuf, Error> {
        let earlier = self.find(source).filter(|_| source.is_on_hub());
        let earlier = earlier.map(|path| store::files_of(source, &path)).transpose().map_err(Error)?;
        let path = Self { updates: true, ..self.clone() }.resolve(source)?;
        earlier.map_or(Ok(0), |files| store::delete_unused(&files, None)).map_err(Error)?;
        Ok(path)
    }

    /// As [`resolve`](Self::resolve), but of a GGUF file on the hub it downloads only the header, and it keeps no new
    /// synthetic model.
    pub fn outline(&self, source: &ModelSource) -> Result<Outline, Error> {
        let folder = tempfile::tempdir().map_err(|error| Error(error.into()))?;
        let path = Self { outlines: Some(folder.path().to_owned()), ..self.clone() }.resolve(source)?;
        Ok(Outline { path, _folder: folder })
    }

    fn locate(&self, source: &ModelSource) -> Result<PathBuf> {
        let tag = source.tag.as_deref();
        match &source.location {
            Location::Hub(place) => hub::resolve(self, source, place),
            Location::Synthetic(name) => {
                let folder = cache::folder()?.join(synthetic::FOLDER);
                let is_cached = store::files_in(&folder).any(|path| synthetic::name_of(&path) == Some(name));
                ensure!(is_cached || !self.only_looks, "it has not been written");
                synthetic::resolve(
                    name,
                    self.outlines.as_ref().filter(|_| !is_cached).unwrap_or(&folder),
                    self.expected,
                )
            }
            Location::Local(path) => {
                // Any word can be a tag, and a file's name can have a colon too.
                let tagged =
                    path.to_str().filter(|_| tag.is_none() && !path.exists()).and_then(|text| text.rsplit_once(':'));
                let (path, tag) = match tagged.filter(|(folder, _)| Path::new(folder).is_dir()) {
                    Some((folder, tag)) => (Path::new(folder), Some(tag)),
                    None => (&**path, tag),
                };
                if path.metadata()?.is_dir() {
                    return pick::resolve(&Folder::open(self, path)?, None, tag);
                }
                file::check_request(path, tag)?;
                file::check(path, self.expected)?;
                Ok(path.to_owned())
            }
        }
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Resolver");
        fields.field("expected", &self.expected).field("is_offline", &self.is_offline).finish_non_exhaustive()
    }
}
