//! Beginning and ending what callers ask for.

use alloc::vec::Vec;

use super::Policy;
use crate::calls::{CallId, Caller, Priority};
use crate::chores::{Chore, ChoreId, Job, Sequel};
use crate::leases::{Lease, LeaseId, Purpose, check_alone};
use crate::page::{Kind, OwnerId, PageId};
use crate::refusal::Refusal;
use crate::seats::Asker;
use crate::spill::Spilling;
use crate::state::State;
use crate::sums::Sum;
use crate::{Time, jobs};

/// An owner's first calls load most of the device code that it will ever need.
const CALLS_MEASURED_AT_FIRST: u32 = 8;

/// Calls, leases and chores. Each must be ended, whatever its result, and may be ended early to cancel it.
impl Policy {
    /// Begins a use of `user`. Its buffers may be touched once [`Self::poll_call`] is ready.
    pub fn begin_call(&mut self, caller: Caller, user: OwnerId, priority: Priority) -> CallId {
        self.stop_idle_release();
        self.0.table.open_call(user);
        self.0.calls.begin(caller, user, priority)
    }

    /// Ends a call. If it `counts_as_work`, the wait for an idle release starts again.
    pub fn end_call(&mut self, now: Time, id: CallId, counts_as_work: bool) {
        let state = &mut self.0;
        let Some(call) = state.calls.end(id) else {
            return;
        };
        if !call.is_dormant {
            state.table.close_call(call.user);
        }
        state.seats.touch(now, call.user);
        if call.has_run_graph {
            state.history.record_call_end(call.user);
            if state.history.calls_of(call.user) <= CALLS_MEASURED_AT_FIRST || state.device.process.is_stale(now) {
                state.device.process.want();
            }
        }
        state.idle_since = if counts_as_work { Some(now) } else { state.idle_since };
    }

    /// Refuses what the open calls of an owner and its children are waiting for, and their turns and graphs from now on.
    pub fn cancel_calls(&mut self, owner: OwnerId) {
        let State { calls, table, .. } = &mut self.0;
        calls.cancel(|user| table.uses(user, owner));
        while let Some(id) =
            self.0.first_waiting(|lease| lease.purpose.takes_a_turn() && self.0.table.uses(lease.asker.user, owner))
        {
            self.0.refuse(id, Refusal::Cancelled);
        }
    }

    /// Whether the call's latest refusal was only because its pages did not fit beside an earlier
    /// graph's. If it ends its leases and asks again, it runs alone.
    pub fn take_gave_way(&mut self, id: CallId) -> bool {
        self.0.calls.get_mut(id).is_some_and(|call| core::mem::take(&mut call.gave_way))
    }

    /// Asks for pages, each once and in the order in which they are needed.
    pub fn begin_lease(
        &mut self,
        caller: Caller,
        call: Option<CallId>,
        purpose: Purpose,
        pages: Vec<PageId>,
    ) -> LeaseId {
        self.stop_idle_release();
        let State { table, calls, leases, .. } = &mut self.0;
        let open = call.and_then(|id| calls.get(id)).copied();
        // Copies also come from helper threads, which have no call of their own.
        let target = pages.first().and_then(|&id| table.page(id)).filter(|_| purpose == Purpose::Copy);
        let user = target.map(|(buffer, _)| buffer.owner).or(open.map(|call| call.user)).unwrap_or(table.outsider());
        let (priority, runs_alone) = open.map(|call| (call.priority, call.runs_alone)).unwrap_or_default();
        let pages = match purpose {
            Purpose::Restore => table.in_order_of_use(user, |buffer, _| !buffer.kind.is_scratch()),
            _ => pages,
        };
        let id = leases.add(Lease::new(Asker { user, caller, priority, runs_alone }, call, purpose, pages));
        if purpose.takes_a_turn() && open.is_some_and(|call| call.is_cancelled) {
            leases.refuse(id, Refusal::Cancelled);
        }
        id
    }

    /// Call once nothing is using the lease's pages.
    pub fn end_lease(&mut self, now: Time, id: LeaseId) {
        let state = &mut self.0;
        state.seats.withdraw(id);
        if let Some(lease) = state.leases.end(id, &mut state.table) {
            state.seats.touch(now, lease.asker.user);
            state.idle_since = Some(now);
        }
    }

    /// Ends a restore that has failed, and begins to evict what it has brought.
    pub fn undo_restore(&mut self, now: Time, caller: Caller, id: LeaseId) -> ChoreId {
        let pages = self.0.leases.get_mut(id).map(|lease| core::mem::take(&mut lease.were_absent)).unwrap_or_default();
        self.end_lease(now, id);
        self.0.chores.begin(Some(caller), Job::Move { is_snapshot: false, pages, sequel: Sequel::Nothing })
    }

    /// Begins a chore.
    pub fn begin_chore(&mut self, caller: Caller, chore: Chore) -> ChoreId {
        let job = jobs::begin(&mut self.0, caller, chore).unwrap_or_else(|refusal| Job::Done(Err(refusal)));
        self.0.chores.begin(Some(caller), job)
    }

    /// Ends a chore. The moves that it has started still finish.
    pub fn end_chore(&mut self, id: ChoreId) {
        self.0.chores.end(id);
    }

    /// Starts fetching for a call that is coming soon, without taking from anyone who is running.
    pub fn prefetch(&mut self, now: Time, caller: Caller, user: OwnerId) {
        self.stop_idle_release();
        let State { table, room, seats, fetches, chores, idle_since, .. } = &mut self.0;
        if !chores.iter().any(|(_, chore)| chore.caller.is_some() && chore.job.is_release()) {
            seats.vacate_for(caller, user);
            fetches.start_with_scratch(table, user, room.comfortable(), |other| seats.is_seated(other));
            *idle_since = Some(now);
        }
    }

    /// Says that `caller` has no further call coming, so that nobody need wait out its pause.
    pub fn step_aside(&mut self, caller: Caller) {
        self.0.seats.vacate_for(caller, OwnerId::default());
    }

    /// Starts copying out the weights that the first switches to and from `user` would otherwise read from their files.
    pub fn save_ahead(&mut self, user: OwnerId) {
        let pages = jobs::future_victims(&self.0, user);
        self.0.chores.begin(None, Job::Move { is_snapshot: true, pages, sequel: Sequel::Nothing });
    }

    /// Call after allocating. Fails unless all that `user` keeps during a call fits, and starts fetching it.
    pub fn claim_room(&mut self, user: OwnerId) -> Result<(), Refusal> {
        let State { table, room, seats, fetches, .. } = &mut self.0;
        let lasting = table.in_order_of_use(user, |buffer, _| !matches!(buffer.kind, Kind::Compute | Kind::Pool));
        check_alone(table, user, &lasting, room.most())?;
        if table.spilling(user) == Spilling::BeyondBudget
            && table.family_sum(user, Sum::Spilling) == 0
            && table.family_sum(user, Sum::All) > room.comfortable()
        {
            table.set_spilling(user, Spilling::BeyondHeadroom);
        }
        fetches.start(table, user, |other| seats.is_seated(other));
        Ok(())
    }

    fn stop_idle_release(&mut self) {
        if !self.0.chores.is_empty() {
            self.0.chores.finish(Ok(()), |_, chore| {
                chore.caller.is_none() && matches!(chore.job, Job::Move { sequel: Sequel::Reset, .. })
            });
            self.0.chores.forget_unattended();
        }
    }
}
