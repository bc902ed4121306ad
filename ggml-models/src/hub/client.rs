//! Requests to the hub, none of which can wait for ever.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, pin};

use anyhow::{Context, Error, Result, anyhow, bail};
use futures_util::TryStreamExt;
use ggml_safe::MIB;
use ggml_safe::gguf::Gguf;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepository, HFResult, RepoTypeModel};
use tokio::runtime::{self, Runtime};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::listing::Listing;
use super::shared_cache;
use crate::Resolver;
use crate::progress::Task;
use crate::source::{HubPlace, is_plain_relative};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);
/// Nearly every header is within the first of these lengths.
const HEADER_LENGTHS: [u64; 3] = [8 * MIB, 32 * MIB, 256 * MIB];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unreachable(pub String);

pub(super) struct Client {
    remote: HFRepository<RepoTypeModel>,
    revision: Option<String>,
    /// Notified whenever something arrives.
    activity: Arc<Notify>,
    runtime: Runtime,
}

impl Client {
    pub fn new(place: &HubPlace) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let remote =
            HFClient::builder().retry_max_attempts(2).build().map_err(explain)?.model(&place.owner, &place.name);
        Ok(Self { remote, revision: place.revision.clone(), activity: Arc::default(), runtime })
    }

    pub fn list(&self) -> Result<Listing> {
        let info = self.run(self.remote.info().maybe_revision(self.revision.clone()).send())?;
        let commit = info.sha.filter(|commit| is_plain_relative(commit));
        let names = info.siblings.into_iter().flatten().map(|file| file.rfilename);
        Ok(Listing {
            commit: commit.context("the hub names no commit for this repository")?,
            names: names.filter(|name| is_plain_relative(name)).collect(),
            ..Listing::default()
        })
    }

    pub fn download(&self, resolver: &Resolver, commit: &str, name: &str) -> Result<PathBuf> {
        let task = Task::new(resolver, format!("downloading {name}"));
        let watcher = Watcher { task: Arc::clone(&task), activity: Arc::clone(&self.activity) };
        let path = self.run(self.remote.download_file().filename(name).revision(commit).progress(watcher).send())?;

        // The client stores whatever body it is sent, even that of an error page.
        let (announced, received) = (task.total(), fs::metadata(&path)?.len());
        if announced != 0 && announced != received {
            fs::remove_file(path.canonicalize()?)?;
            fs::remove_file(&path)?;
            bail!("the hub announced {announced} bytes and sent {received}; try again");
        }
        shared_cache::record_download(&path).map(|()| path)
    }

    /// Writes a sparse file of the right length, which has a GGUF file's header and then zeros.
    pub fn download_header(&self, commit: &str, name: &str, path: PathBuf) -> Result<PathBuf> {
        let size = self.run(self.remote.get_file_metadata().filepath(name).revision(commit).send())?.file_size;
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        for length in HEADER_LENGTHS.map(|length| length.min(size)) {
            let mut file = File::create(&path)?;
            let request = self.remote.download_file_stream().filename(name).revision(commit).range(0..length);
            let ((_, mut stream), mut received) = (self.run(request.send())?, 0);
            // A mirror may ignore the range.
            while received < length {
                let piece = self.run(stream.try_next())?.context("the hub sent too little; try again")?;
                file.write_all(&piece)?;
                received += piece.len() as u64;
            }
            file.set_len(size)?;
            let is_whole = |gguf: Gguf| gguf.tensors().first().is_some_and(|first| first.offset <= length);
            if length == size || Gguf::open(&path).is_ok_and(is_whole) {
                return Ok(path);
            }
        }
        bail!("it does not begin with a GGUF header")
    }

    /// The hub's client has no time-outs, and only some of its requests can be given one.
    fn run<T>(&self, request: impl Future<Output = HFResult<T>>) -> Result<T> {
        let seconds = env::var("HF_HUB_DOWNLOAD_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
        let patience = seconds.map_or(DEFAULT_PATIENCE, Duration::from_secs);
        self.runtime.block_on(async {
            let silence = pin::pin!(async { while timeout(patience, self.activity.notified()).await.is_ok() {} });
            tokio::select! {
                result = request => result.map_err(explain),
                () = silence => {
                    let seconds = patience.as_secs();
                    Err(anyhow!(Unreachable(format!("the hub sent nothing for {seconds} s; HF_HUB_DOWNLOAD_TIMEOUT sets that limit"))))
                }
            }
        })
    }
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
            anyhow!(Unreachable(format!("the connection to the hub failed: {cause}")))
        }
        HFError::RateLimited { .. } => anyhow!(Unreachable(error.to_string())),
        HFError::Http { ref context } if context.status.is_server_error() => anyhow!(Unreachable(error.to_string())),
        _ => anyhow!("{error}"),
    }
}

struct Watcher {
    task: Arc<Task>,
    activity: Arc<Notify>,
}

impl ProgressHandler for Watcher {
    fn on_progress(&self, event: &ProgressEvent) {
        self.activity.notify_one();
        let ProgressEvent::Download(event) = event else {
            return;
        };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                self.task.add_to_total(total_bytes.saturating_sub(self.task.total()))
            }
            DownloadEvent::Progress { files } => self.task.reach(files.iter().map(|file| file.bytes_completed).sum()),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.task.reach(*bytes_completed),
            DownloadEvent::Complete => {}
        }
    }
}
