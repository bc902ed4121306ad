//! Lists the models that are on this machine, and deletes those that were pulled.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ggml_safe::gguf;
use walkdir::WalkDir;

use super::hub::listing::{self, Listing};
use super::hub::shared_cache;
use super::source::Location;
use super::{Error, Kind, ModelSource, Resolver, cache, convert, pick, synthetic};

/// Other programs keep their models as deep as `publisher/repository/quantisation/file`.
const FOLDER_DEPTH: usize = 4;

/// A model that is ready to be loaded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    /// The name that stands for it. A conversion whose origin is not known has its path.
    pub source: ModelSource,
    /// Its file, or the first of its parts.
    pub path: PathBuf,
}

impl Found {
    fn at(path: PathBuf) -> Self {
        Self { source: path.clone().into(), path }
    }
}

/// The models in the caches, under each name that they were pulled by. This uses no network.
pub fn pulled() -> Result<Vec<Found>, Error> {
    let folder = cache::folder().map_err(Error)?;
    let synthetic = files_in(&folder.join(synthetic::FOLDER)).filter_map(|path| {
        let location = Location::Synthetic(synthetic::name_of(&path)?.to_owned());
        Some(Found { source: ModelSource { location, tag: None }, path })
    });
    let named = from_hub();
    let converted =
        files_in(&folder.join(convert::FOLDER)).filter(|path| named.iter().all(|found| found.path != *path));
    Ok(named.iter().cloned().chain(converted.map(Found::at)).chain(synthetic).collect())
}

/// The files in a folder and those below it whose names look like a model's.
pub fn in_folder(folder: impl AsRef<Path>) -> Result<Vec<Found>, Error> {
    let folder = folder.as_ref();
    fs::read_dir(folder).with_context(|| format!("cannot read {folder:?}")).map_err(Error)?;
    let entries = WalkDir::new(folder).max_depth(FOLDER_DEPTH).follow_links(true).sort_by_file_name().into_iter();
    let visible =
        entries.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.'));
    let is_model = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        !path.is_dir() && (name.ends_with(".bin") || pick::ready_kind(&name).is_some())
    };
    // A link whose target is gone is among them, so that the caller can say so.
    let paths = visible.filter_map(|entry| {
        entry.map_or_else(|error| error.path().map(Path::to_owned), |entry| Some(entry.into_path()))
    });
    Ok(paths.filter(|path| is_model(path) && (path.is_file() || !path.exists())).map(Found::at).collect())
}

/// Forgets a pulled name, and deletes the model and the weights that it was converted from, unless another name needs
/// them. Returns the bytes that this has freed. Your own files and those that other tools have downloaded are left alone.
pub fn remove(source: &ModelSource) -> Result<u64, Error> {
    let (pulled, wanted) = (pulled()?, paths_of(source));
    let is_same = |one: &Path, other: &Path| std::path::absolute(one).ok() == std::path::absolute(other).ok();
    let remove = || {
        let is_named = |found: &&Found| found.source.to_string().eq_ignore_ascii_case(&source.to_string());
        let has_its_file = |found: &&Found| wanted.iter().any(|path| is_same(path, &found.path));
        let found = pulled.iter().find(is_named).or_else(|| pulled.iter().find(has_its_file));
        let Found { source, path } = found.context("it is not among the models that have been pulled")?;
        let freed = delete_unused(&files_of(source, path)?, Some(source))?;
        listing::forget(source).map(|()| freed)
    };
    remove().with_context(|| source.to_string()).map_err(Error)
}

/// A model's parts, and the weights that it was converted from.
pub(super) fn files_of(source: &ModelSource, path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = gguf::part_paths(path)?;
    if let Location::Hub(place) = &source.location
        && path.starts_with(cache::folder()?.join(convert::FOLDER))
        && let Some(listing) = Listing::of(source).or_else(|| Listing::untagged(place))
    {
        let weights = listing.names.iter().filter(|name| name.starts_with("model") && name.ends_with(".safetensors"));
        files.extend(weights.map(|name| shared_cache::snapshot(place, &listing.commit).join(name)));
    }
    Ok(files)
}

/// Deletes those of `files` that no name on the hub uses, apart from the name that is `leaving`.
pub(super) fn delete_unused(files: &[PathBuf], leaving: Option<&ModelSource>) -> Result<u64> {
    let staying = from_hub().into_iter().filter(|found| leaving != Some(&found.source));
    let used = staying.map(|found| files_of(&found.source, &found.path)).collect::<Result<Vec<_>>>()?.concat();
    let unused = files.iter().filter(|file| file.exists() && !used.contains(file));
    unused.map(|file| shared_cache::delete(file).with_context(|| format!("cannot delete {file:?}"))).sum()
}

fn from_hub() -> Vec<Found> {
    let mut all = Vec::<Found>::new();
    for (source, is_guessed) in listing::sources() {
        for path in paths_of(&source) {
            if !is_guessed || all.iter().all(|known| known.path != path) {
                all.push(Found { source: source.clone(), path });
            }
        }
    }
    all
}

/// One repository can have a model of each kind.
fn paths_of(source: &ModelSource) -> Vec<PathBuf> {
    [Kind::Llm, Kind::Whisper].into_iter().filter_map(|kind| Resolver::new().expecting(kind).find(source)).collect()
}

/// In order. A folder that does not exist is empty.
pub(super) fn entries_of(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    WalkDir::new(folder)
        .min_depth(1)
        .max_depth(1)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .map(|entry| entry.into_path())
}

/// Those of one of our cache's folders that are whole.
pub(super) fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries_of(folder).filter(|path| path.extension().is_some_and(|end| end != "lock" && end != "partial"))
}
