//! Waiting for the policy. Each request has a guard that ends it, also when its thread panics.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use ggml_residency::{CallId, Caller, Chore, ChoreId, LeaseId, PageId, Policy, Purpose, Refusal};

use super::{Locked, Residency};

/// How often a wait asks whether it should go on.
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(20);

/// Is called now and then during a wait, and cancels it by breaking.
pub type Interrupt<'a> = Option<&'a dyn Fn() -> ControlFlow<()>>;

pub fn this_caller() -> Caller {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: Cell<u64> = Cell::new(THREADS.fetch_add(1, Ordering::Relaxed)));
    Caller(NUMBER.get())
}

/// Drop it without the lock.
pub struct Lease<'a> {
    residency: &'a Residency,
    pub id: LeaseId,
    call: Option<CallId>,
}

struct RunningChore<'a>(&'a Residency, ChoreId);

impl Residency {
    pub(super) fn wait(
        &self,
        interrupt: Interrupt<'_>,
        poll: impl Fn(&Policy) -> Poll<Result<(), Refusal>>,
    ) -> Result<(), Refusal> {
        let (mut books, mut asked_at) = (self.books.lock(), None);
        loop {
            if let Poll::Ready(result) = poll(&books.policy) {
                return result;
            }
            let Some(interrupt) = interrupt else {
                self.changed.wait(&mut books);
                continue;
            };
            let due = *asked_at.get_or_insert_with(|| self.now()) + INTERRUPT_INTERVAL;
            if self.now() < due {
                self.changed.wait_until(&mut books, self.started + due);
            } else if Locked::unlocked(&mut books, interrupt).is_break() {
                return Err(Refusal::Cancelled);
            } else {
                asked_at = None;
            }
        }
    }

    pub(super) fn lease(
        &self,
        call: Option<CallId>,
        purpose: Purpose,
        pages: impl FnOnce(&mut super::Books) -> Vec<PageId>,
    ) -> Lease<'_> {
        let id = self.tell(|books, _| {
            let pages = pages(books);
            books.policy.begin_lease(this_caller(), call, purpose, pages)
        });
        Lease { residency: self, id, call }
    }

    pub fn do_chore(&self, chore: Chore) -> Result<(), Refusal> {
        self.wait_for_chore(self.tell(|books, _| books.policy.begin_chore(this_caller(), chore)))
    }

    fn wait_for_chore(&self, id: ChoreId) -> Result<(), Refusal> {
        let _chore = RunningChore(self, id);
        self.wait(None, |policy| policy.poll_chore(id))
    }

    pub fn prefetch(&self, user: ggml_residency::OwnerId) {
        self.tell(|books, now| books.policy.prefetch(now, this_caller(), user));
    }

    #[cfg(all(feature = "llama", feature = "whisper"))]
    pub fn step_aside(&self) {
        self.tell(|books, _| books.policy.step_aside(this_caller()));
    }
}

impl Lease<'_> {
    pub fn wait_until_granted(&self, interrupt: Interrupt<'_>) -> Result<(), Refusal> {
        self.residency.wait(interrupt, |policy| policy.poll_pages(self.id, &[]))
    }

    pub fn wait_until_ready(&self) -> Result<(), Refusal> {
        self.residency.wait(None, |policy| policy.poll_lease(self.id))
    }

    /// Hands it to a backend, which ends it by being synchronized. Returns whether all its pages have arrived.
    pub fn keep_until_retired(self, backend: usize) -> bool {
        let Self { residency, id, call } = *std::mem::ManuallyDrop::new(self);
        residency.with_books(|books| {
            books.keep_for_backend(backend, id, call);
            books.policy.poll_lease(id) == Poll::Ready(Ok(()))
        })
    }

    /// Evicts what a restore that has failed has brought.
    pub fn undo(self) {
        let chore = self.residency.tell(|books, now| books.policy.undo_restore(now, this_caller(), self.id));
        // The pages are unchanged, so this copies nothing.
        let _ = self.residency.wait_for_chore(chore);
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.residency.tell(|books, now| books.policy.end_lease(now, self.id));
    }
}

impl Drop for RunningChore<'_> {
    fn drop(&mut self) {
        self.0.tell(|books, _| books.policy.end_chore(self.1));
    }
}
