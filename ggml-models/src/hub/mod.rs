//! A repository on the Hugging Face hub as a collection of model files.

mod client;
pub(super) mod listing;
pub(super) mod shared_cache;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use super::collection::Collection;
use super::source::HubPlace;
use super::{ModelSource, Resolver, pick};
use client::{Client, Unreachable};
use listing::Listing;

struct Snapshot<'a> {
    resolver: &'a Resolver,
    place: &'a HubPlace,
    listing: &'a Listing,
    /// `None` keeps the snapshot off the network.
    client: Option<&'a Client>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is not in the cache")]
struct NotCached(String);

/// Uses the commit that served this name before, with no network unless a file has left the cache. A new name gets
/// the newest commit, and without the hub whatever another tool has downloaded.
pub(super) fn resolve(resolver: &Resolver, source: &ModelSource, place: &HubPlace) -> Result<PathBuf> {
    let pick_from = |listing: &Listing, client: Option<&Client>| {
        pick::resolve(&Snapshot { resolver, place, listing, client }, place.file.as_deref(), source.tag.as_deref())
    };
    let adopt = |listing: Listing| -> Result<PathBuf> {
        let path = pick_from(&listing, None)?;
        if !resolver.only_looks {
            // The model is ready, so a cache that is read-only does no harm.
            listing.remember(source).ok();
        }
        Ok(path)
    };
    let own = Listing::of(source).filter(|_| !resolver.updates);
    match own.as_ref().map(|listing| (pick_from(listing, None), listing.is_partial)) {
        Some((Err(error), is_partial)) if is_partial || error.is::<NotCached>() => {}
        Some((outcome, _)) => return outcome,
        None if resolver.updates => {}
        None => {
            let mut inherited = [Listing::of_relative, Listing::untagged].into_iter().filter_map(|find| find(place));
            if let Some(path) = inherited.find_map(|listing| adopt(listing).ok()) {
                return Ok(path);
            }
        }
    }

    let download = || {
        // The client waits only ten seconds for another process's download; this waits it out.
        let (_claim, client) = (listing::claim(place)?, Client::new(place)?);
        let listing = own.filter(|listing| !listing.is_partial).map_or_else(|| client.list(), Ok)?;
        let path = pick_from(&listing, Some(&client))?;
        if resolver.outlines.as_ref().is_none_or(|folder| !path.starts_with(folder)) {
            listing.remember(source)?;
        }
        Ok(path)
    };
    let need = if resolver.updates { "an update needs the hub" } else { "it is not in the cache" };
    let offline = || Err(anyhow!(Unreachable(format!("{need}, and offline mode is on"))));
    match if resolver.is_offline { offline() } else { download() } {
        Err(error) if error.is::<Unreachable>() && !resolver.updates => {
            shared_cache::listing(place).and_then(|listing| adopt(listing).ok()).ok_or(error)
        }
        outcome => outcome,
    }
}

impl Collection for Snapshot<'_> {
    fn resolver(&self) -> &Resolver {
        self.resolver
    }

    fn label(&self) -> &str {
        &self.place.name
    }

    fn revision(&self) -> Result<String> {
        let Listing { commit, names, is_partial, .. } = self.listing;
        // A file that is missing, such as the chat template, changes what a conversion gives.
        Ok(if *is_partial { format!("{commit} {names:?}") } else { commit.clone() })
    }

    fn names(&self) -> &[String] {
        &self.listing.names
    }

    fn fetch_listed(&self, name: &str) -> Result<PathBuf> {
        let commit = &self.listing.commit;
        let cached = shared_cache::snapshot(self.place, commit).join(name);
        if cached.exists() {
            return Ok(cached);
        }
        let client = self.client.ok_or_else(|| NotCached(name.to_owned()))?;
        let fetched = match self.resolver.outlines.as_ref().filter(|_| name.ends_with(".gguf")) {
            Some(folder) => client.download_header(commit, name, folder.join(name)),
            None => client.download(self.resolver, commit, name),
        };
        fetched.with_context(|| format!("cannot download {name}"))
    }
}
