//! A repository on the Hugging Face hub as a collection of model files.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};

use super::cache::{self, Claim};
use super::collection::Collection;
use super::progress::byte_bar;
use super::source::{RepoId, is_plain_relative};

type Remote = HFRepositorySync<RepoTypeModel>;

/// The files of one commit. The hub's cache cannot tell a missing file from one not yet
/// downloaded, so this is kept in ours.
#[derive(Deserialize, Serialize)]
struct Listing {
    commit: String,
    names: Vec<String>,
}

struct Snapshot<'a> {
    repo: &'a RepoId,
    listing: &'a Listing,
    /// `None` keeps the snapshot off the network.
    remote: Option<&'a Remote>,
}

/// An offline snapshot was asked for a file that it would have to download.
#[derive(Debug)]
struct NotCached;

impl fmt::Display for NotCached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the file is not in the cache")
    }
}

/// Runs `resolve` on the commit that served this `file` of `repo` before, with no network.
/// If there is none, or a file has left the cache, runs it on the newest commit.
pub(super) fn with_snapshot(
    repo: &RepoId,
    file: Option<&str>,
    resolve: impl Fn(&dyn Collection) -> Result<PathBuf>,
) -> Result<PathBuf> {
    let request = format!("{}/{}/{}", repo.owner, repo.name, file.unwrap_or_default());
    let record = format!("listings/{}-{}.json", repo.name, cache::key(&request));
    let record = cache::folder()?.join(record);
    if let Some(listing) = &remembered(&record) {
        match resolve(&Snapshot { repo, listing, remote: None }) {
            Err(error) if error.is::<NotCached>() => {}
            outcome => return outcome,
        }
    }

    // The client waits only ten seconds for another process's download; this waits it out.
    let claim = Claim::take(&record)?;
    let client = HFClient::builder().retry_max_attempts(2).build_sync();
    let remote = client.map_err(explain)?.model(&repo.owner, &repo.name);
    let listing = &list(&remote)?;
    let path = resolve(&Snapshot { repo, listing, remote: Some(&remote) })?;
    claim.publish(|partial| Ok(fs::write(partial, serde_json::to_vec(listing)?)?))?;
    Ok(path)
}

fn remembered(record: &Path) -> Option<Listing> {
    serde_json::from_slice(&fs::read(record).ok()?).ok()
}

fn list(remote: &Remote) -> Result<Listing> {
    let info = remote.info().send().map_err(explain)?;
    let commit = info.sha.filter(|commit| is_plain_relative(commit));
    let names = info.siblings.into_iter().flatten().map(|file| file.rfilename);
    Ok(Listing {
        commit: commit.context("the hub names no commit for this repository")?,
        names: names.filter(|name| is_plain_relative(name)).collect(),
    })
}

/// Says in one line what went wrong and what to do about it.
fn explain(error: HFError) -> Error {
    match error {
        // The hub does not tell a stranger whether a private repository exists.
        HFError::RepoNotFound { .. } | HFError::AuthRequired { .. } => {
            anyhow!("no such repository, or it is private or gated and needs HF_TOKEN")
        }
        HFError::Forbidden { .. } => {
            anyhow!("the hub refuses access; a gated model needs its terms accepted and HF_TOKEN")
        }
        HFError::Request { .. } => {
            let cause = Error::new(error).root_cause().to_string();
            anyhow!("the connection to the hub failed: {cause}")
        }
        _ => anyhow!("{error}"),
    }
}

impl Snapshot<'_> {
    fn download(&self, remote: &Remote, name: &str) -> Result<PathBuf> {
        let bar = byte_bar(format!("downloading {name}"), 0);
        let path = remote
            .download_file()
            .filename(name)
            .revision(&self.listing.commit)
            .progress(DownloadBar(bar.clone()))
            .send()
            .map_err(explain)?;

        // The client stores whatever body it is sent, even that of an error page.
        let received = fs::metadata(&path)?.len();
        if let Some(announced) = bar.length().filter(|&size| size != 0 && size != received) {
            fs::remove_file(path.canonicalize()?)?;
            fs::remove_file(&path)?;
            bail!("the hub announced {announced} bytes and sent {received}; try again");
        }
        Ok(path)
    }
}

impl Collection for Snapshot<'_> {
    fn label(&self) -> &str {
        &self.repo.name
    }

    fn revision(&self) -> Result<String> {
        Ok(self.listing.commit.clone())
    }

    fn names(&self) -> &[String] {
        &self.listing.names
    }

    fn fetch_listed(&self, name: &str) -> Result<PathBuf> {
        // The cache's documented layout. Asking a client would first load the certificate store.
        let (RepoId { owner, name: repo }, commit) = (self.repo, &self.listing.commit);
        let cached = format!("models--{owner}--{repo}/snapshots/{commit}/{name}");
        let cached = hf_hub::resolve_cache_dir().join(cached);
        if cached.exists() {
            return Ok(cached);
        }
        self.download(self.remote.context(NotCached)?, name).with_context(|| format!("cannot download {name}"))
    }
}

struct DownloadBar(ProgressBar);

impl ProgressHandler for DownloadBar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else {
            return;
        };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                self.0.set_position(files.iter().map(|file| file.bytes_completed).sum());
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed);
            }
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
