//! One owner's native calls on one thread.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;

use super::table::{self, OUTSIDER, OwnerId, Place, Traffic};
use super::{Locked, Owner, Residency};
use crate::status::Switch;
use crate::{Error, Result};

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

/// While it lasts, what this thread allocates is the owner's, and the owner's scratch is kept.
pub(crate) struct Turn<'a> {
    owner: &'a Owner,
    outer: Current,
    stays_on_thread: PhantomData<*const ()>,
}

impl<'a> Turn<'a> {
    pub(super) fn begin(owner: &'a Owner, is_dry_run: bool) -> Self {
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
            residency.start_prefetch(state, self.owner.id, &[]);
        });
    }

    /// Why a native call ran out of memory, if a hook refused it.
    pub(crate) fn failure(&self) -> Option<Error> {
        FAILURE.take()
    }

    /// The error for a graph that ran out of memory, in a hook or in the driver.
    pub(crate) fn out_of_memory(&self) -> Error {
        self.failure().unwrap_or_else(|| self.owner.gpu().raw_device().out_of_memory())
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
            residency.start_prefetch(state, id, &[]);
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

    pub(super) fn take_switch(&self) -> Option<Switch> {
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
