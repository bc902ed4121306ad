//! The shell around the residency policy: its lock, its clock, its threads and its calls into ggml.
//!
//! Every decision is [`ggml_residency`]'s. The [`hooks`] tell it what the engines do, the
//! [`workers`] do what it asks, and callers wait for it through the guards in [`requests`]. The
//! lock is never held during a move, a measurement or a callback.

mod backing;
mod books;
mod calls;
mod context_record;
mod hooks;
mod names;
mod pager;
mod requests;
mod workers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ggml_residency::{Budget, Chore, OwnerId, Policy, Refusal, Summary, Time};
use ggml_sys as sys;
use parking_lot::{Condvar, Mutex, MutexGuard};

pub(crate) use books::{Books, Profile};
pub(crate) use calls::{Call, Role};
pub(crate) use context_record::ContextRecord;
pub(crate) use names::Name;
pub(crate) use requests::Interrupt;
pub(crate) use workers::{MOVERS, Running};

use crate::device::RawDevice;
use crate::status::Status;
use crate::{Error, MIB, Result};

/// How a device's memory is cut up.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Its allocations are multiples of this.
    pub granule: u64,
    pub has_virtual_memory: bool,
    pub is_unified: bool,
    /// Whether RAM can stand in for its memory. Only then can a cache grow without a limit that was planned.
    pub can_spill: bool,
}

pub struct Residency {
    device: Arc<RawDevice>,
    context_record: ContextRecord,
    layout: Layout,
    page_size: u64,
    started: Instant,
    books: Mutex<Books>,
    /// For callers: a request may have been answered.
    changed: Condvar,
    /// For the workers: there is an action to perform.
    work: Condvar,
    /// For the timer: the policy's deadline has come closer.
    deadline_moved: Condvar,
}

type Locked<'a> = MutexGuard<'a, Books>;

impl Residency {
    fn new(
        device: Arc<RawDevice>,
        mut settings: ggml_residency::Settings,
        layout: Layout,
        context_record: ContextRecord,
    ) -> Self {
        settings.allowances.context = context_record.remembered().unwrap_or(settings.allowances.context);
        let budget = match settings.budget {
            Budget::Fixed(bytes) => bytes,
            Budget::Shared { free, .. } => free,
        };
        Self {
            device,
            context_record,
            layout,
            // Large pages are cheap to map, and small ones waste less of a small budget.
            page_size: (budget.saturating_sub(settings.allowances.context) / 256)
                .next_power_of_two()
                .clamp(2 * MIB, 32 * MIB),
            started: Instant::now(),
            books: Mutex::new(Books::new(Policy::new(settings))),
            changed: Condvar::new(),
            work: Condvar::new(),
            deadline_moved: Condvar::new(),
        }
    }

    fn paging_params(self: &Arc<Self>) -> sys::ggml_backend_paging_params {
        sys::ggml_backend_paging_params {
            page_size: self.page_size as usize,
            movable: !self.layout.has_virtual_memory,
            piece_size: self.piece_size() as usize,
            sparse: self.layout.can_spill,
            hooks: &hooks::HOOKS,
            user_data: Arc::as_ptr(self).cast_mut().cast(),
        }
    }

    /// What moves at once without virtual memory. A piece is many granules, so that rounding it up wastes little.
    fn piece_size(&self) -> u64 {
        (4 * self.page_size).max(32 * self.layout.granule)
    }

    /// What rounding may add to `bytes` of tensors.
    #[cfg(any(feature = "llama", feature = "whisper"))]
    pub fn rounding(&self, bytes: u64) -> u64 {
        /// Half a page of 2 MiB is lost on each of up to a dozen buffers.
        const BUFFERS: u64 = 12 * MIB;
        BUFFERS + if self.layout.has_virtual_memory { 0 } else { bytes / self.piece_size() * self.layout.granule }
    }

    #[cfg(feature = "llama")]
    pub fn layout(&self) -> Layout {
        self.layout
    }

    fn now(&self) -> Time {
        self.started.elapsed()
    }

    /// Reads or changes the books in a way that the policy need not act on.
    pub fn with_books<T>(&self, body: impl FnOnce(&mut Books) -> T) -> T {
        body(&mut self.books.lock())
    }

    /// Tells the policy of an event.
    pub fn tell<T>(&self, event: impl FnOnce(&mut Books, Time) -> T) -> T {
        self.tell_locked(&mut self.books.lock(), event)
    }

    fn tell_locked<T>(&self, books: &mut Books, event: impl FnOnce(&mut Books, Time) -> T) -> T {
        let now = self.now();
        let result = event(books, now);
        books.policy.advance(now);
        if books.policy.has_action() {
            self.work.notify_one();
        }
        if books.policy.deadline(now).is_some_and(|deadline| deadline < books.timer_wakes) {
            books.timer_wakes = Duration::ZERO;
            self.deadline_moved.notify_one();
        }
        self.changed.notify_all();
        result
    }

    /// With the budget of a shared device brought up to date.
    pub fn summary(&self) -> Summary {
        self.survey();
        self.with_books(|books| books.policy.summary())
    }

    pub fn status(&self) -> Status {
        // Without NVML, reading the free memory of a sleeping device would wake it.
        if self.with_books(|books| books.policy.summary().is_awake) {
            self.survey();
        }
        self.with_books(|books| {
            let Summary { budget, reserved, held, peak, host, has_context, .. } = books.policy.summary();
            Status { budget, reserved, awake: has_context, held, peak, host, residents: books.residents() }
        })
    }

    /// Whether the budget goes by the context's real size, and not by an upper bound.
    #[cfg(feature = "llama")]
    pub fn knows_context(&self) -> bool {
        self.context_record.remembered().is_some()
            || self.with_books(|books| books.policy.summary().is_context_measured)
    }

    pub fn wake(&self) -> Result<()> {
        const WHAT: &str = "the context";
        self.do_chore(Chore::Wake).map_err(|refusal| self.explain(WHAT, refusal))?;
        self.tell(|books, now| books.policy.record_activity(now));
        let Summary { reserved: needed, budget: available, is_shared, .. } = self.summary();
        if needed > available && !is_shared {
            Err(self.explain(WHAT, Refusal::OverBudget { needed, available }))
        } else {
            Ok(())
        }
    }

    /// Does a chore that may need RAM. `what` is who an error is about.
    pub fn evict(&self, what: &str, chore: Chore) -> Result<()> {
        self.survey();
        self.do_chore(chore).map_err(|refusal| self.explain(what, refusal))
    }

    /// Reads the free memory again.
    pub fn survey(&self) {
        // A measurement cannot fail.
        let _ = self.do_chore(Chore::Survey);
    }

    pub fn name_of(&self, owner: OwnerId) -> String {
        self.with_books(|books| books.name_of(owner))
    }

    fn explain(&self, what: &str, refusal: Refusal) -> Error {
        let device = self.device.name();
        match refusal {
            Refusal::OverBudget { needed, available } => Error::OverBudget { what: what.to_owned(), needed, available },
            Refusal::DeviceFull | Refusal::Busy => self.device.out_of_memory(),
            Refusal::HostFull { needed, available } => Error::OutOfHostMemory { needed, available },
            Refusal::InUse => Error::Engine(format!("{device} is still in use through ggml-sys")),
            Refusal::InsideCall => {
                Error::InvalidArgument("release cannot be called from a callback of a running call".to_owned())
            }
            Refusal::Unavailable => {
                Error::DeviceUnavailable { device, reason: self.with_books(|books| books.driver_error.clone()) }
            }
            Refusal::Driver => {
                let reason = self.with_books(|books| books.driver_error.clone());
                Error::Engine(format!("a copy to or from {device} failed: {reason}"))
            }
            Refusal::Source => {
                let (path, reason) = self.with_books(|books| books.source_error.clone());
                Error::invalid_file(path, reason)
            }
            Refusal::Cancelled => Error::Cancelled,
        }
    }
}
