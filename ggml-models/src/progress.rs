//! Reports how far downloads and conversions have come.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Resolver;

/// How far a download or a conversion has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// Such as `downloading model.gguf`.
    pub task: &'a str,
    /// The bytes so far.
    pub done: u64,
    /// The bytes in all, as far as they are known.
    pub total: u64,
    /// True in a task's last report, whether or not it has succeeded.
    pub has_ended: bool,
}

pub(super) type Observer = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// It ends when it is dropped.
pub(super) struct Task {
    name: String,
    done: AtomicU64,
    total: AtomicU64,
    observer: Observer,
}

impl Task {
    pub fn new(resolver: &Resolver, name: String) -> Arc<Self> {
        Arc::new(Self { name, done: 0.into(), total: 0.into(), observer: Arc::clone(&resolver.observer) })
    }

    pub fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    pub fn add_to_total(&self, bytes: u64) {
        self.total.fetch_add(bytes, Relaxed);
    }

    pub fn advance(&self, bytes: u64) {
        self.reach(self.done.load(Relaxed) + bytes);
    }

    pub fn reach(&self, done: u64) {
        self.done.store(done, Relaxed);
        self.report(false);
    }

    fn report(&self, has_ended: bool) {
        (self.observer)(Progress { task: &self.name, done: self.done.load(Relaxed), total: self.total(), has_ended });
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.report(true);
    }
}
