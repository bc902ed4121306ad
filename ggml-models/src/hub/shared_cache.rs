//! The cache of downloads that all Hugging Face tools share, by its documented layout.
//!
//! Asking a client would first load the certificate store.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use super::listing::Listing;
use crate::source::{HubPlace, is_plain_relative};
use crate::store::entries_of;

fn repository(place: &HubPlace) -> PathBuf {
    hf_hub::resolve_cache_dir().join(format!("models--{}--{}", place.owner, place.name))
}

pub fn snapshot(place: &HubPlace, commit: &str) -> PathBuf {
    repository(place).join("snapshots").join(commit)
}

pub(super) fn repositories() -> impl Iterator<Item = HubPlace> {
    entries_of(&hf_hub::resolve_cache_dir()).filter_map(|folder| {
        let (owner, name) = folder.file_name()?.to_str()?.strip_prefix("models--")?.split_once("--")?;
        Some(HubPlace { owner: owner.to_owned(), name: name.to_owned(), revision: None, file: None })
    })
}

/// What another tool has downloaded of the revision.
pub(super) fn listing(place: &HubPlace) -> Option<Listing> {
    let named = fs::read_to_string(repository(place).join("refs").join(place.revision.as_deref().unwrap_or("main")));
    let commit = named.ok().map(|commit| commit.trim().to_owned()).or(place.revision.clone());
    let commit = commit.filter(|commit| is_plain_relative(commit))?;
    let folder = snapshot(place, &commit);
    let files = WalkDir::new(&folder).sort_by_file_name().into_iter().flatten().filter(|entry| entry.path().is_file());
    let names = files.filter_map(|file| Some(file.path().strip_prefix(&folder).ok()?.to_str()?.to_owned())).collect();
    Some(Listing { commit, names, source: None, is_partial: true })
}

/// Deletes a file, and returns the bytes that this has freed. A snapshot's file is a link to a blob, which others can share.
pub fn delete(path: &Path) -> Result<u64> {
    let (target, size) = (path.canonicalize()?, path.metadata()?.len());
    let is_link = path.is_symlink();
    fs::remove_file(path)?;
    let Some(snapshots) = path.ancestors().filter(|_| is_link).find(|folder| folder.ends_with("snapshots")) else {
        return Ok(if is_link { 0 } else { size });
    };
    let is_blob = snapshots.with_file_name("blobs").canonicalize().is_ok_and(|blobs| target.starts_with(blobs));
    let mut others = WalkDir::new(snapshots).into_iter().flatten();
    if !is_blob || others.any(|other| other.path().canonicalize().is_ok_and(|other| other == target)) {
        return Ok(0);
    }
    fs::remove_file(target)?;
    Ok(size)
}
