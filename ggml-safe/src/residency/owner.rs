//! The owners of device memory.

use super::planner::Action;
use super::table::{self, OUTSIDER, OwnerId, Place};
use super::{Locked, Residency, Turn};
use crate::status::Footprint;
use crate::{Error, Gpu, Result};

/// A model, a context or a user's tensors: the unit that takes turns. On the CPU it does nothing.
///
/// Its buffers must be freed before it is dropped, inside [`Owner::visit`], as [`Owned`](super::Owned) does.
#[derive(Debug)]
pub struct Owner {
    gpu: Gpu,
    pub(super) id: OwnerId,
}

impl Owner {
    pub(crate) fn new(gpu: &Gpu, name: &str) -> Self {
        Self::register(gpu, table::Owner { name: name.to_owned(), ..table::Owner::default() })
    }

    /// For an owner whose state means nothing between its calls, each of which ends in a [last pass](Turn::begin_last_pass).
    #[cfg(feature = "whisper")]
    pub(crate) fn one_shot(gpu: &Gpu, name: &str) -> Self {
        Self::register(gpu, table::Owner { name: name.to_owned(), is_one_shot: true, ..table::Owner::default() })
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

    pub(super) fn locked<T>(&self, body: impl FnOnce(&Residency, &mut Locked<'_>) -> T) -> Option<T> {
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

    pub(crate) fn wake(&self) -> Result<()> {
        let wake = |residency: &Residency, state: &mut Locked<'_>| {
            residency.wake(state)?;
            let (what, needed, available) =
                (state.table[self.id].name.clone(), state.overhead.reserved(), state.budget);
            if needed > available { Err(Error::OverBudget { what, needed, available }) } else { Ok(()) }
        };
        self.visit(|_| self.locked(wake).unwrap_or(Ok(())))
    }

    pub(crate) fn prefetch(&self) {
        self.locked(|residency, state| {
            // With time to spare before the call, scratch comes too.
            let scratch = state.known_scratch(self.id);
            residency.start_prefetch(state, self.id, &scratch);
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
