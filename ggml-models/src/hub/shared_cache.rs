//! The cache of downloads that all Hugging Face tools share, by its documented layout.
//!
//! Asking a client would first load the certificate store.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use super::listing::Listing;
use crate::cache;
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

/// Where it is recorded that we have downloaded a snapshot's file.
fn receipt(path: &Path) -> Result<PathBuf> {
    Ok(cache::folder()?.join("downloads").join(cache::key(&path.to_string_lossy())))
}

pub(super) fn record_download(path: &Path) -> Result<()> {
    let receipt = receipt(path)?;
    receipt.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(fs::write(receipt, "")?)
}

/// Other tools ask for a branch or a tag, and note its commit in `refs`. We ask for the commit, and note nothing there.
fn is_another_tools(path: &Path, snapshots: &Path) -> Result<bool> {
    let references = WalkDir::new(snapshots.with_file_name("refs")).into_iter().flatten();
    let mut commits = references.filter_map(|reference| fs::read_to_string(reference.path()).ok());
    Ok(!receipt(path)?.exists() && commits.any(|commit| path.starts_with(snapshots.join(commit.trim()))))
}

/// Deletes a file unless another tool has downloaded it, and returns the bytes that this has freed.
pub fn delete(path: &Path) -> Result<u64> {
    let (target, size, is_link) = (path.canonicalize()?, path.metadata()?.len(), path.is_symlink());
    let snapshots = path.ancestors().find(|folder| folder.ends_with("snapshots"));
    if snapshots.map(|snapshots| is_another_tools(path, snapshots)).transpose()? == Some(true) {
        return Ok(0);
    }
    fs::remove_file(path)?;
    // Only some files have one.
    fs::remove_file(receipt(path)?).ok();
    // A snapshot's file is a link to a blob, which other snapshots can share.
    let Some(snapshots) = snapshots.filter(|_| is_link) else {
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
