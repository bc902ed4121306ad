//! Cancelling an owner's work from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ggml_residency::OwnerId;

use crate::Gpu;

/// Cancels the work of one model or context from another thread. See [`Resident::canceller`](crate::Resident::canceller).
#[derive(Clone, Debug)]
pub struct Canceller {
    gpu: Gpu,
    id: OwnerId,
    cancellations: Arc<AtomicU64>,
    /// Its model's, which count for it too.
    inherited: Option<Arc<AtomicU64>>,
}

impl Canceller {
    pub(super) fn new(gpu: &Gpu, id: OwnerId, parent: Option<&Self>) -> Self {
        let inherited = parent.map(|parent| Arc::clone(&parent.cancellations));
        Self { gpu: gpu.clone(), id, cancellations: Arc::default(), inherited }
    }

    /// For work that shares its owner with others. Its waits end when they next check.
    #[cfg(feature = "llama")]
    pub(crate) fn for_a_part_of(model: &Self) -> Self {
        Self::new(&model.gpu, OwnerId::default(), Some(model))
    }

    /// Makes the calls and replies that have begun fail with [`Error::Cancelled`](crate::Error::Cancelled):
    /// at once if they are waiting for the device, and otherwise before their next graph. For a model
    /// or a network, that includes those of its contexts or graphs. Later calls are not affected.
    pub fn cancel(&self) {
        self.cancellations.fetch_add(1, Ordering::Relaxed);
        if let Some(residency) = self.gpu.residency() {
            residency.tell(|books, _| books.policy.cancel_calls(self.id));
        }
    }

    /// Changes with each cancellation, so that work can tell whether there has been one since it began.
    pub(crate) fn count(&self) -> u64 {
        self.inherited.iter().chain([&self.cancellations]).map(|count| count.load(Ordering::Relaxed)).sum()
    }
}
