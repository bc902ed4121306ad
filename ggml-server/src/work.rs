//! Runs a request's calls to the library on a thread, for as long as its client is there.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::{Semaphore, mpsc};

use crate::App;
use crate::error::{ApiError, Result};

/// How many items the work may be ahead of its client.
const BACKLOG: usize = 64;

/// The work's end of the channel to its client.
pub struct Sender<T>(mpsc::Sender<Result<T>>);

/// The client's end. Dropping it cancels the work.
pub struct Receiver<T>(mpsc::Receiver<Result<T>>);

impl<T> Sender<T> {
    pub fn send(&self, item: T) -> ggml_safe::Result<()> {
        self.0.blocking_send(Ok(item)).or(Err(ggml_safe::Error::Cancelled))
    }

    pub fn check(&self) -> ggml_safe::Result<()> {
        if self.0.is_closed() { Err(ggml_safe::Error::Cancelled) } else { Ok(()) }
    }

    /// The callback for the library's calls.
    pub fn progress(&self) -> impl Fn(f32) -> ControlFlow<()> + Copy {
        |_| self.check().map_or(ControlFlow::Break(()), ControlFlow::Continue)
    }
}

impl<T> Receiver<T> {
    pub async fn next(&mut self) -> Option<Result<T>> {
        self.0.recv().await
    }

    /// For work that sends something unless it fails.
    pub async fn first(&mut self) -> Result<T> {
        self.next().await.unwrap_or_else(|| Err(broken()))
    }
}

fn broken() -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", "the server failed because of a bug")
}

/// Waits for a permit from `queue`, and starts the work. `held` is dropped when that has ended.
pub async fn start<T: Send + 'static>(
    app: &App,
    queue: Option<&Arc<Semaphore>>,
    held: impl Send + 'static,
    work: impl FnOnce(&Sender<T>) -> Result<()> + Send + 'static,
) -> Receiver<T> {
    let permit = match queue {
        Some(queue) => Arc::clone(queue).acquire_owned().await.ok(),
        None => None,
    };
    let (sender, receiver) = mpsc::channel(BACKLOG);
    let (token, unstarted) = (app.tasks.token(), sender.clone());
    // OpenMP starts a helper for each core for every thread that calls the engines, and keeps them until that thread
    // ends. On a pool's long-lived threads, hundreds of helpers would pile up.
    let started = std::thread::Builder::new().name("request".to_owned()).spawn(move || {
        let (_token, sender, _held) = (token, Sender(sender), (permit, held));
        if let Err(error) = catch_unwind(AssertUnwindSafe(|| work(&sender))).unwrap_or_else(|_| Err(broken())) {
            // A client that has gone needs no error.
            sender.0.blocking_send(Err(error)).ok();
        }
    });
    if started.is_err() {
        unstarted.send(Err(ApiError::busy("threads"))).await.ok();
    }
    Receiver(receiver)
}
