//! Making pages resident for the thread that needs them.

use std::thread;
use std::time::Instant;

use super::slices::GRACE;
use super::state::{Power, Prefetch};
use super::table::{Failure, Holder, OwnerId, PageId, Place};
use super::{Locked, Residency};
use crate::{Error, Result, native};

impl Residency {
    /// Creates the context, and measures it.
    pub(super) fn wake(&self, state: &mut Locked<'_>) -> Result<()> {
        self.changed.wait_while(state, |state| state.power == Power::Waking);
        if state.power == Power::Awake {
            return Ok(());
        }
        state.power = Power::Waking;
        let is_known = state.overhead.is_measured();
        let woken = Locked::unlocked(state, || {
            let free_before = (!is_known).then(|| self.device.memory().free);
            self.device.wake()?;
            let taken = |before: u64| before.checked_sub(self.device.memory().free).filter(|&taken| taken > 0);
            Ok(free_before.and_then(|before| self.device.process_memory().or_else(|| taken(before))))
        });
        state.power = if woken.is_ok() { Power::Awake } else { Power::Asleep };
        self.changed.notify_all();
        self.work.notify_one();
        state.overhead.record_context(woken?);
        state.record_peak();
        Ok(())
    }

    /// Waits for `user`'s time slice, and returns whether it had to.
    pub(super) fn wait_for_slice(&self, state: &mut Locked<'_>, user: OwnerId) -> bool {
        let mut has_waited = false;
        loop {
            let inner = &mut **state;
            let usable = inner.usable();
            if inner.slices.enter(&inner.table, usable, user) {
                return has_waited;
            }
            has_waited = true;
            self.changed.wait_for(state, GRACE / 4);
        }
    }

    pub(super) fn start_prefetch(&self, state: &mut Locked<'_>, user: OwnerId, scratch: &[PageId]) {
        if !state.releasing
            && let Some(prefetch) = state.plan_prefetch(user, scratch)
        {
            (state.prefetch, state.handover) = (Some(prefetch), None);
            self.work.notify_one();
        }
    }

    /// Leases a graph's pages, and returns whether some have yet to arrive.
    pub(super) fn lease_graph(
        &self,
        state: &mut Locked<'_>,
        holder: Holder,
        user: OwnerId,
        pages: &[PageId],
    ) -> Result<bool> {
        if self.wait_for_slice(state, user) {
            self.start_prefetch(state, user, &[]);
        }
        if !state.table.are_resident(pages) {
            self.wait_for_room(state, user, pages)?;
        }
        state.table.record_graph(user, pages);
        self.start_handover(state, user);
        self.lease(state, holder, user, pages)
    }

    /// Waits until the pages fit beside those that other threads have leased.
    pub(super) fn wait_for_room(&self, state: &mut Locked<'_>, user: OwnerId, pages: &[PageId]) -> Result<()> {
        self.timed(state, user, |state| self.wake(state))?;
        let needed = state.table.size_of(pages);
        loop {
            let available = state.available_to(user);
            if needed > available {
                return Err(Error::OverBudget { what: state.table[user].name.clone(), needed, available });
            }
            let table = &state.table;
            let shared: u64 = pages.iter().filter(|&&id| table[id].leases > 0).map(|&id| table[id].size).sum();
            let leased = table.bytes(|buffer, page| page.leases > 0 && !table.is_pinned(buffer.owner));
            if needed + leased <= available + shared {
                return Ok(());
            }
            self.changed.wait(state);
        }
    }

    /// Waits until the pages fit beside the overhead again, or no more of them can leave.
    pub(super) fn wait_for_trim(&self, state: &mut Locked<'_>) {
        self.work.notify_one();
        self.changed.wait_while(state, |state| {
            state.table.charged() > state.usable() && (state.table.is_moving() || state.next_trim().is_some())
        });
    }

    /// Starts or extends a lease without waiting, and returns whether some pages have yet to arrive.
    pub(super) fn lease(
        &self,
        state: &mut Locked<'_>,
        holder: Holder,
        user: OwnerId,
        pages: &[PageId],
    ) -> Result<bool> {
        let is_pending = !state.table.are_resident(pages);
        if is_pending {
            self.timed(state, user, |state| self.wake(state))?;
            state.check_host_to_fetch(user, pages).map_err(|failure| self.explain(state, user, failure))?;
            self.work.notify_one();
        }
        state.table.lease(holder, user, pages);
        Ok(is_pending)
    }

    /// Waits for pages that this thread has leased.
    pub(super) fn wait_for_pages(&self, state: &mut Locked<'_>, user: OwnerId, pages: &[PageId]) -> Result<()> {
        let thread = thread::current().id();
        self.timed(state, user, |state| {
            while !state.table.are_resident(pages) {
                if let Some(failure) =
                    state.table.leases.iter().filter(|lease| lease.thread == thread).find_map(|lease| lease.failure)
                {
                    return Err(self.explain(state, user, failure));
                }
                self.changed.wait(state);
            }
            Ok(())
        })
    }

    /// Makes pages resident without keeping them so.
    pub(super) fn fetch(&self, state: &mut Locked<'_>, user: OwnerId, pages: &[PageId]) -> Result<()> {
        let holder = Holder::Thread(thread::current().id());
        self.lease(state, holder, user, pages)?;
        let fetched = self.wait_for_pages(state, user, pages);
        self.end_lease(state, holder);
        fetched
    }

    pub(super) fn end_lease(&self, state: &mut Locked<'_>, holder: Holder) {
        if let Some(lease) = state.table.end_lease(holder) {
            state.slices.touch(lease.user);
        }
        self.changed.notify_all();
        let is_awaited =
            !state.table.leases.is_empty() || state.prefetch.is_some() || state.table.charged() > state.usable();
        if is_awaited {
            self.work.notify_one();
        }
    }

    /// Each graph of a last pass may leave pages behind that the next model can have.
    fn start_handover(&self, state: &mut Locked<'_>, user: OwnerId) {
        if state.table[user].last_pass_since.is_none() || state.table[user].repeats {
            return;
        }
        if state.handover.is_none() {
            state.handover = state.table.successor(user).and_then(|next| state.plan_prefetch(next, &[]));
        }
        if state
            .handover
            .as_ref()
            .is_some_and(|Prefetch { pages, .. }| pages.iter().any(|&id| state.table[id].place == Place::Absent))
        {
            self.work.notify_one();
        }
    }

    fn timed<T>(&self, state: &mut Locked<'_>, user: OwnerId, wait: impl FnOnce(&mut Locked<'_>) -> T) -> T {
        let started = Instant::now();
        let result = wait(state);
        state.table[user].traffic.waited += started.elapsed();
        result
    }

    pub(super) fn explain(&self, state: &mut Locked<'_>, user: OwnerId, failure: Failure) -> Error {
        match failure {
            Failure::NoRoom if state.squeezed_to.is_some() => Locked::unlocked(state, || self.device.out_of_memory()),
            Failure::NoRoom => Error::OverBudget {
                what: state.table[user].name.clone(),
                needed: state.table.bytes(|_, page| page.leases > 0),
                available: state.available_to(user),
            },
            Failure::HostMemory { needed } => Error::OutOfHostMemory { needed, available: state.host_available() },
            Failure::Driver => {
                Error::Engine(format!("a copy to or from {} failed: {}", self.device.name(), native::logged_error()))
            }
        }
    }
}
