//! The threads that perform the policy's actions and keep its time.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ggml_residency::{Action, Move, MoveFailure, Outcome, Refusal, Settings, Step, Time};
use ggml_sys as sys;

use super::{ContextRecord, Layout, Locked, Residency};
use crate::device::RawDevice;
use crate::{Error, Result, host, native};

/// Enough that one copies while another maps, and few enough that the engines' own copies do not queue.
pub const MOVERS: usize = 3;
/// A query on another thread holds the context for a moment.
const RESET_ATTEMPTS: u32 = 100;

/// Paging on one device, with its threads, until this is dropped.
pub struct Running {
    pub residency: Arc<Residency>,
    may_reset: bool,
    threads: Vec<JoinHandle<()>>,
}

impl Running {
    pub fn start(device: Arc<RawDevice>, settings: Settings, layout: Layout, record: ContextRecord) -> Result<Self> {
        let residency = Arc::new(Residency::new(device, settings, layout, record));
        // SAFETY: the hooks are static, and `Drop` keeps their data alive for as long as paging is on.
        if !unsafe { sys::ggml_backend_dev_enable_paging(residency.device.as_ptr(), residency.paging_params()) } {
            let reason = "it already has a Gpu in this process: clone that one".to_owned();
            return Err(Error::DeviceUnavailable { device: residency.device.name(), reason });
        }
        let mut running = Self { residency, may_reset: settings.may_reset, threads: Vec::new() };
        // One more than there are moves, so that a measurement never waits for one.
        for _ in 0..=settings.readers {
            running.spawn("ggml-worker", work)?;
        }
        running.spawn("ggml-timer", keep_time).map(|()| running)
    }

    fn spawn(&mut self, name: &str, body: fn(&Residency)) -> Result<()> {
        let residency = Arc::clone(&self.residency);
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || body(&residency));
        self.threads.push(thread.map_err(|error| Error::Engine(format!("cannot start a thread: {error}")))?);
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let residency = &self.residency;
        residency.books.lock().is_closing = true;
        residency.work.notify_all();
        residency.deadline_moved.notify_all();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        // SAFETY: the device is alive, and `may_reset` is the application's promise.
        unsafe {
            if self.may_reset {
                residency.device.reset();
            }
            if !sys::ggml_backend_dev_disable_paging(residency.device.as_ptr()) {
                // Buffers made through ggml-sys still point at the hooks' data.
                std::mem::forget(Arc::clone(residency));
            }
        }
    }
}

fn keep_time(residency: &Residency) {
    let mut books = residency.books.lock();
    while !books.is_closing {
        let now = residency.tell_locked(&mut books, |_, now| now);
        let deadline = books.policy.deadline(now);
        books.timer_wakes = deadline.unwrap_or(Time::MAX);
        match deadline.and_then(|deadline| residency.started.checked_add(deadline)) {
            Some(instant) => _ = residency.deadline_moved.wait_until(&mut books, instant),
            None => residency.deadline_moved.wait(&mut books),
        }
    }
}

fn work(residency: &Residency) {
    let mut books = residency.books.lock();
    loop {
        if let Some(action) = books.policy.next_action() {
            // Each worker rouses the next for as long as there is work.
            if books.policy.has_action() {
                residency.work.notify_one();
            }
            let outcome = perform(residency, &mut books, action);
            residency.tell_locked(&mut books, |books, now| books.policy.finish(now, outcome));
        } else if books.is_closing {
            return;
        } else {
            residency.work.wait(&mut books);
        }
    }
}

/// Gives up the lock while it runs.
fn perform(residency: &Residency, books: &mut Locked<'_>, action: Action) -> Outcome {
    let device = &residency.device;
    match action {
        Action::Move(what) => move_page(books, what),
        Action::Wake { measure } => Outcome::Woke(match Locked::unlocked(books, || wake(residency, measure)) {
            Ok(context) => Ok(context),
            Err(Error::DeviceUnavailable { reason, .. }) => {
                books.driver_error = reason;
                Err(Refusal::Unavailable)
            }
            Err(_) => Err(Refusal::DeviceFull),
        }),
        Action::Reset => Outcome::Reset(Locked::unlocked(books, || reset(device))),
        Action::MeasureDevice => Outcome::DeviceFree(Locked::unlocked(books, || device.memory().free)),
        Action::MeasureHost => Outcome::HostFree(Locked::unlocked(books, || host::memory().free)),
        Action::MeasureProcess => Outcome::ProcessHolds(Locked::unlocked(books, || device.process_memory())),
    }
}

fn move_page(books: &mut Locked<'_>, what @ Move { step, page }: Move) -> Outcome {
    let (buffer, backing, started) = (books.buffer(page.buffer), books.backing(page.buffer), Instant::now());
    let result = Locked::unlocked(books, || {
        // While we still have the weights, a file that has changed costs only RAM.
        if matches!(step, Step::Drop | Step::FreeCopy) && !backing.is_some_and(|backing| backing.source.seems_intact())
        {
            return Err(MoveFailure::Source);
        }
        // SAFETY: freeing a buffer waits for its moves. The policy moves only pages that no backend
        // is using, and a later lease waits until they have arrived.
        let (result, size) = unsafe { (buffer.perform(step, page.index), buffer.page_sizes().nth(page.index)) };
        tracing::trace!(?step, ?page, size, micros = started.elapsed().as_micros(), ?result, "moved a page");
        result
    });
    // SAFETY: the move is not over until the policy has been told.
    let contents = unsafe { buffer.contents(page.index) };
    if result == Err(MoveFailure::Driver) {
        books.driver_error = native::logged_error();
    }
    Outcome::Moved(what, result, contents)
}

/// Returns the context's size, if it is to be measured and can be.
fn wake(residency: &Residency, measure: bool) -> Result<Option<u64>> {
    let device = &residency.device;
    let free_before = measure.then(|| device.memory().free);
    device.wake()?;
    let taken = |before: u64| before.checked_sub(device.memory().free).filter(|&taken| taken > 0);
    let size = free_before.and_then(|before| device.process_memory().or_else(|| taken(before)));
    Ok(size.inspect(|&bytes| residency.context_record.write(bytes)))
}

fn reset(device: &RawDevice) -> bool {
    let has_ended = (0..RESET_ATTEMPTS).any(|attempt| {
        thread::sleep(Duration::from_millis(attempt.min(1).into()));
        // SAFETY: the policy asks for this only with the application's promise that the context is ours alone.
        unsafe { device.reset() }
    });
    if has_ended {
        tracing::info!(device = device.name(), "released");
    }
    has_ended
}
