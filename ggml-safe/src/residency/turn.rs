//! Owners of device memory, and their turns.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::time::Instant;

use super::planner::Action;
use super::table::{self, OUTSIDER, OwnerId, Place, Traffic};
use super::{Locked, Residency};
use crate::status::{Footprint, Switch};
use crate::{Error, Gpu, Result};

/// An owner's first calls load most of the device code that it will ever need.
const TURNS_MEASURED_AT_FIRST: u64 = 8;

#[derive(Clone, Copy)]
pub(super) struct Current {
    residency: *const Residency,
    pub user: OwnerId,
    pub is_dry_run: bool,
    has_run_graph: bool,
}

const NO_TURN: Current =
    Current { residency: std::ptr::null(), user: OUTSIDER, is_dry_run: false, has_run_graph: false };

thread_local! {
    static CURRENT: Cell<Current> = const { Cell::new(NO_TURN) };
    static FAILURE: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Whose turn this thread is running.
pub(super) fn current(residency: &Residency) -> Current {
    Some(CURRENT.get()).filter(|current| std::ptr::eq(current.residency, residency)).unwrap_or(NO_TURN)
}

pub(super) fn is_first_graph() -> bool {
    !CURRENT.replace(Current { has_run_graph: true, ..CURRENT.get() }).has_run_graph
}

pub(super) fn record_failure(error: Error) {
    FAILURE.set(Some(error));
}

/// For calls that wait for every turn to end.
pub(super) fn refuse_inside_turn(call: &str) -> Result<()> {
    if CURRENT.get().residency.is_null() {
        return Ok(());
    }
    Err(Error::InvalidArgument(format!("{call} cannot be called from a callback of a running call")))
}

/// A model, a context or a user's tensors: the unit that takes turns. On the CPU it does nothing.
///
/// Its buffers must be freed before it is dropped, inside [`Owner::visit`].
#[derive(Debug)]
pub struct Owner {
    gpu: Gpu,
    id: OwnerId,
}

impl Owner {
    pub(crate) fn new(gpu: &Gpu, name: &str) -> Self {
        Self::register(gpu, table::Owner { name: name.to_owned(), ..table::Owner::default() })
    }

    /// For an owner whose state means nothing between its calls.
    #[cfg(feature = "whisper")]
    pub(crate) fn with_caches(gpu: &Gpu, name: &str) -> Self {
        Self::register(gpu, table::Owner { name: name.to_owned(), state_is_cache: true, ..table::Owner::default() })
    }

    /// An owner that uses this one's buffers too. It must be dropped first.
    pub(crate) fn child(&self, name: &str) -> Self {
        Self::register(
            &self.gpu,
            table::Owner { name: name.to_owned(), parent: Some(self.id), ..table::Owner::default() },
        )
    }

    fn register(gpu: &Gpu, owner: table::Owner) -> Self {
        let id = gpu.residency().map_or(OUTSIDER, |residency| {
            let table = &mut residency.state.lock().table;
            let id = OwnerId(table.tick());
            table.owners.insert(id, owner);
            id
        });
        Self { gpu: gpu.clone(), id }
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    fn locked<T>(&self, body: impl FnOnce(&Residency, &mut Locked<'_>) -> T) -> Option<T> {
        self.gpu.residency().map(|residency| body(residency, &mut residency.state.lock()))
    }

    /// Runs native calls that compute, after [`Turn::start`].
    ///
    /// If the device runs out of memory, everyone else is evicted and `call` runs once more, as
    /// it does after giving way to another thread. It must synchronize its backends before it returns.
    pub(crate) fn take_turn<T>(&self, mut call: impl FnMut(&Turn<'_>) -> Result<T>) -> Result<T> {
        self.visit(|turn| {
            turn.start();
            let mut may_evict = true;
            loop {
                match call(turn) {
                    Err(Error::OverBudget { .. } | Error::OutOfDeviceMemory { .. }) if self.gave_way() => {}
                    Err(Error::OutOfDeviceMemory { .. }) if may_evict && self.evict_others() => may_evict = false,
                    result => return result,
                }
            }
        })
    }

    /// Runs native calls that allocate, free, read or write this owner's buffers, and fetches nothing ahead.
    pub(crate) fn visit<T>(&self, call: impl FnOnce(&Turn<'_>) -> T) -> T {
        let (result, switch) = {
            let turn = Turn::begin(self, false);
            (call(&turn), turn.take_switch())
        };
        if let Some(switch) = switch {
            self.gpu.report(&switch);
        }
        result
    }

    /// Runs native calls that only allocate. Any size is admitted, since nothing becomes resident.
    /// Also returns the most that the graphs planned meanwhile would take from pools.
    #[cfg(any(feature = "llama", feature = "whisper"))]
    pub(crate) fn dry_run<T>(&self, call: impl FnOnce(&Turn<'_>) -> T) -> (T, u64) {
        struct Measuring;
        impl Drop for Measuring {
            fn drop(&mut self) {
                // SAFETY: null ends it.
                unsafe { ggml_sys::ggml_backend_measure_scratch(std::ptr::null_mut()) };
            }
        }
        let mut pools = 0;
        let result = {
            let _measuring = Measuring;
            // SAFETY: the guard ends it before `pools` is read or gone.
            unsafe { ggml_sys::ggml_backend_measure_scratch(&raw mut pools) };
            call(&Turn::begin(self, true))
        };
        (result, pools as u64)
    }

    /// The budget, less the device's context and pinned others. `None` on the CPU.
    pub(crate) fn available(&self) -> Option<u64> {
        self.locked(|_, state| state.available_to(self.id))
    }

    fn gave_way(&self) -> bool {
        self.locked(|_, state| std::mem::take(&mut state.table[self.id].gave_way)).unwrap_or(false)
    }

    fn evict_others(&self) -> bool {
        let evict = |residency: &Residency, state: &mut Locked<'_>| {
            let before = state.table.charged();
            let parked = residency
                .park(state, |table, buffer| !table.uses(self.id, buffer.owner) && !table.is_pinned(buffer.owner));
            state.squeezed_to = None;
            parked.is_ok() && state.table.charged() < before
        };
        self.locked(evict).unwrap_or(false)
    }

    /// Call when loading is done, so that the first switch is as quick as the rest.
    pub(crate) fn prepare_switches(&self) {
        self.locked(Residency::prepare_switches);
    }

    pub(crate) fn prefetch(&self) {
        self.locked(|residency, state| {
            residency.start_prefetch(state, self.id);
            residency.restart_idle_timer(state);
        });
    }

    pub(crate) fn park(&self) -> Result<()> {
        self.locked(|residency, state| residency.park(state, |_, buffer| buffer.owner == self.id)).unwrap_or(Ok(()))
    }

    pub(crate) fn restore(&self) -> Result<()> {
        let restore = |residency: &Residency, state: &mut Locked<'_>| {
            let pages = state.table.kept_pages(self.id);
            let absent: Vec<_> = pages.iter().copied().filter(|&id| state.table[id].place == Place::Absent).collect();
            residency.wait_for_room(state, self.id, &pages)?;
            residency.fetch(state, self.id, &pages).inspect_err(|_| {
                // They are unchanged, so this copies nothing and cannot fail.
                let _ = residency.do_chores(state, Action::Evict, &absent);
            })
        };
        self.visit(|_| self.locked(restore).unwrap_or(Ok(())))
    }

    pub(crate) fn set_pinned(&self, pinned: bool) {
        self.locked(|residency, state| {
            state.table[self.id].pinned = pinned;
            residency.restart_idle_timer(state);
        });
    }

    pub(crate) fn footprint(&self) -> Footprint {
        let measure = |_: &Residency, state: &mut Locked<'_>| {
            state.refresh_contents();
            Footprint::of(&state.table, self.id)
        };
        self.locked(measure).unwrap_or_default()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.locked(|_, state| {
            // Only what an engine has leaked.
            for buffer in state.table.buffers.values_mut().filter(|buffer| buffer.owner == self.id) {
                buffer.owner = OUTSIDER;
            }
            state.prefetch.take_if(|list| list.user == self.id);
            state.handover.take_if(|list| list.user == self.id);
            state.table.owners.remove(&self.id);
            state.overhead.forget(self.id);
            state.changes += 1;
        });
    }
}

/// While it lasts, what this thread allocates is the owner's, and the owner's scratch is kept.
pub(crate) struct Turn<'a> {
    owner: &'a Owner,
    outer: Current,
    stays_on_thread: PhantomData<*const ()>,
}

impl<'a> Turn<'a> {
    fn begin(owner: &'a Owner, is_dry_run: bool) -> Self {
        let outer = CURRENT.get();
        owner.locked(|residency, state| {
            let is_nested = std::ptr::eq(outer.residency, residency);
            residency.changed.wait_while(state, |state| {
                // A discard that is under way would erase what this turn writes.
                let table = &state.table;
                let is_discarding = table.buffers.values().any(|buffer| {
                    buffer.owner == owner.id
                        && table.is_disposable(buffer)
                        && buffer.pages.iter().any(|page| page.place == Place::Leaving)
                });
                is_discarding || (state.releasing && !is_nested)
            });
            if state.active_turns() == 0 {
                state.squeezed_to = None;
            }
            state.table[owner.id].last_turn = state.table.tick();
            state.table[owner.id].turns += 1;
            CURRENT.set(Current { residency, user: owner.id, is_dry_run, has_run_graph: false });
        });
        let _ = FAILURE.try_with(RefCell::take);
        Self { owner, outer, stays_on_thread: PhantomData }
    }

    /// Waits for a time slice, and starts fetching the pages.
    pub(crate) fn start(&self) {
        self.owner.locked(|residency, state| {
            residency.wait_for_slice(state, self.owner.id);
            residency.start_prefetch(state, self.owner.id);
        });
    }

    /// Why a native call ran out of memory, if a hook refused it.
    pub(crate) fn failure(&self) -> Option<Error> {
        FAILURE.take()
    }

    /// The error for a graph that ran out of memory, in a hook or in the driver.
    pub(crate) fn out_of_memory(&self) -> Error {
        self.failure().unwrap_or_else(|| self.owner.gpu.raw_device().out_of_memory())
    }

    /// Call after allocating: fails unless the weights and state fit, and starts making room for them.
    pub(crate) fn claim_room(&self) -> Result<()> {
        let id = self.owner.id;
        let claim = |residency: &Residency, state: &mut Locked<'_>| {
            state.refresh_kinds(id);
            residency.wake(state)?;
            let needed = state.table.bytes(|buffer, _| {
                !matches!(buffer.kind, table::Kind::Compute | table::Kind::Pool) && state.table.uses(id, buffer.owner)
            });
            let available = state.available_to(id);
            if needed > available {
                return Err(Error::OverBudget { what: state.table[id].name.clone(), needed, available });
            }
            let pages = state.table.kept_pages(id);
            state.check_host_to_fetch(id, &pages).map_err(|failure| residency.explain(state, id, failure))?;
            residency.start_prefetch(state, id);
            Ok(())
        };
        self.owner.locked(claim).unwrap_or(Ok(()))
    }

    /// Says that each graph from here on uses its weights for the last time in this call, unless
    /// it repeats at once. Their pages can then go to the next model while later graphs run.
    #[cfg(feature = "whisper")]
    pub(crate) fn begin_last_pass(&self) {
        self.owner.locked(|_, state| state.table[self.owner.id].last_pass_since = Some(state.table.tick()));
    }

    fn take_switch(&self) -> Option<Switch> {
        let take = |_: &Residency, state: &mut Locked<'_>| {
            let owner = &mut state.table[self.owner.id];
            let Traffic { bytes_in, bytes_out, bytes_evicted, waited } = std::mem::take(&mut owner.traffic);
            (bytes_in + bytes_evicted > 0).then(|| Switch {
                to: owner.name.clone(),
                bytes_in,
                bytes_out,
                bytes_evicted,
                waited,
            })
        };
        self.owner.locked(take).flatten()
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let (id, ended) = (self.owner.id, CURRENT.replace(self.outer));
        self.owner.locked(|residency, state| {
            state.refresh_kinds(id);
            state.slices.touch(id);
            let owner = &mut state.table[id];
            owner.turns -= 1;
            owner.last_pass_since = None;
            owner.graph_turns += u64::from(ended.has_run_graph);
            let is_new = owner.graph_turns <= TURNS_MEASURED_AT_FIRST;
            if ended.has_run_graph && (is_new || state.overhead.is_stale()) {
                state.measurement_due = true;
                residency.work.notify_one();
            }
            if !ended.is_dry_run {
                residency.restart_idle_timer(state);
            }
            residency.changed.notify_all();
        });
    }
}

impl Residency {
    fn restart_idle_timer(&self, state: &mut Locked<'_>) {
        state.idle_since = Some(Instant::now());
        self.idle.notify_one();
    }
}
