//! Remembers which commit each name on the hub stands for.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::shared_cache;
use crate::cache::{self, Claim};
use crate::precision::Precision;
use crate::source::{HubPlace, Location};
use crate::{ModelSource, store};

/// The files of one commit. The hub's cache cannot tell a missing file from one not yet downloaded, so this is kept in ours.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Listing {
    pub commit: String,
    pub names: Vec<String>,
    /// The name that it is for. Those that 0.1.0 wrote have none, and serve every precision of a repository or file.
    #[serde(default)]
    pub source: Option<String>,
    /// Whether it has only the files that another tool had downloaded.
    #[serde(default)]
    pub is_partial: bool,
}

fn folder() -> Result<PathBuf> {
    Ok(cache::folder()?.join("listings"))
}

fn path_for(source: &ModelSource) -> Result<PathBuf> {
    let tag = source.tag.as_ref().map(|tag| tag.to_ascii_lowercase());
    Ok(folder()?.join(format!("{}.json", cache::key(&ModelSource { tag, ..source.clone() }.to_string()))))
}

/// Where 0.1.0 wrote the listing.
fn untagged_path(HubPlace { owner, name, file, .. }: &HubPlace) -> Result<PathBuf> {
    let request = format!("{owner}/{name}/{}", file.as_deref().unwrap_or_default());
    Ok(folder()?.join(format!("{name}-{}.json", cache::key(&request))))
}

/// The sole right to download from a repository.
pub(super) fn claim(place: &HubPlace) -> Result<Claim> {
    Claim::take(&untagged_path(&HubPlace { file: None, ..place.clone() })?)
}

pub fn forget(source: &ModelSource) -> Result<()> {
    let path = path_for(source)?;
    if path.exists() {
        fs::remove_file(path)?;
    }
    Ok(())
}

/// Every name that may have been pulled, with whether it is a guess. The oldest listings' names have to be guessed, and checked against their files' names.
pub fn sources() -> impl Iterator<Item = (ModelSource, bool)> {
    let (mut sources, mut guesses) = (Vec::new(), Vec::new());
    for (path, listing) in Listing::all() {
        if let Some(source) = listing.source {
            sources.extend(source.parse::<ModelSource>());
            continue;
        }
        let files = listing.names.into_iter().map(Some).chain([None]);
        let places = shared_cache::repositories()
            .flat_map(|repository| files.clone().map(move |file| HubPlace { file, ..repository.clone() }));
        for place in places.filter(|place| untagged_path(place).is_ok_and(|expected| expected == path)) {
            let tags = [None].into_iter().chain(Precision::ALL.map(|precision| Some(precision.to_string())));
            guesses.extend(tags.map(|tag| ModelSource { location: Location::Hub(place.clone()), tag }));
        }
    }
    sources.sort_by_cached_key(ModelSource::to_string);
    sources.into_iter().map(|source| (source, false)).chain(guesses.into_iter().map(|source| (source, true)))
}

impl Listing {
    pub fn of(source: &ModelSource) -> Option<Self> {
        Self::read(&path_for(source).ok()?)
    }

    /// The latest whole listing of the same place with any tag, so that another precision needs no network.
    pub fn of_relative(place: &HubPlace) -> Option<Self> {
        let location = Location::Hub(place.clone());
        let relatives = Self::all().filter(|(_, listing)| {
            let source = listing.source.as_ref().and_then(|source| source.parse::<ModelSource>().ok());
            !listing.is_partial && source.is_some_and(|source| source.location == location)
        });
        relatives
            .max_by_key(|(path, _)| path.metadata().and_then(|file| file.modified()).ok())
            .map(|(_, listing)| listing)
    }

    /// The one that 0.1.0 wrote.
    pub fn untagged(place: &HubPlace) -> Option<Self> {
        Self::read(&untagged_path(place).ok().filter(|_| place.revision.is_none())?)
    }

    pub fn remember(self, source: &ModelSource) -> Result<()> {
        let text = serde_json::to_vec(&Self { source: Some(source.to_string()), ..self })?;
        Claim::take(&path_for(source)?)?.publish(|partial| Ok(fs::write(partial, text)?))
    }

    fn all() -> impl Iterator<Item = (PathBuf, Self)> {
        let paths = folder().into_iter().flat_map(|folder| store::files_in(&folder));
        paths.filter_map(|path| Self::read(&path).map(|listing| (path, listing)))
    }

    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }
}
