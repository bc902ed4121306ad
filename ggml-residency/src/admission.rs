//! Starts calls and grants leases.
//!
//! A lease is granted only if it fits beside those that are granted already, so that evicting what
//! is not leased always makes room for it. The exception is a caller that holds pages: it cannot
//! wait in the queue for them to be given up, so it gets its lease at once.

use crate::Time;
use crate::chores::Job;
use crate::device::Power;
use crate::leases::{Lease, LeaseId, Purpose, check_alone};
use crate::page::{Buffer, Place};
use crate::refusal::Refusal;
use crate::spill;
use crate::state::State;
use crate::sums::Sum;

pub fn start_calls(state: &mut State) {
    let State { calls, chores, moves, leases, device, .. } = state;
    calls.start(|call, is_nested| {
        let is_held_back = chores.iter().any(|(_, chore)| chore.job.holds_back(call.serial));
        // A discard that is under way would erase what the call writes.
        !moves.is_discarding(call.user)
            && device.power() != Power::Resetting
            && (!is_held_back || is_nested || leases.is_holding(call.caller))
    });
}

pub fn grant_leases(state: &mut State, now: Time) {
    let is_releasing =
        state.chores.iter().any(|(_, chore)| chore.job.is_release() && !matches!(chore.job, Job::Drain { .. }));
    let needs_device = !state.fetches.is_empty() || state.first_waiting(|lease| !lease.pages.is_empty()).is_some();
    if needs_device && !is_releasing {
        state.device.wake(&state.room);
    }
    // What fits depends on the context's size, which is measured when the device wakes.
    let is_open = state.device.power() == Power::Awake && !is_releasing;

    while let Some(id) =
        state.leases.take_new(|lease| lease.purpose != Purpose::Copy && (is_open || lease.pages.is_empty()))
    {
        enqueue(state, now, id);
    }
    let State { seats, table, room, leases, .. } = state;
    seats.update(now, table, room.comfortable(), |user| {
        leases.granted().any(|(_, lease)| lease.asker.user == user && !lease.pages.is_empty())
    });
    while let Some(id) = state.seats.next_to_serve()
        && try_grant(state, now, id)
    {}

    while let Some(id) = state.leases.take_new(|lease| lease.purpose == Purpose::Copy && is_open) {
        if state.leases.get(id).is_some_and(|lease| may_copy(state, lease)) {
            grant(state, now, id);
        } else {
            state.refuse(id, Refusal::Busy);
        }
    }
}

fn enqueue(state: &mut State, now: Time, id: LeaseId) {
    let Some(lease) = state.leases.get(id) else {
        return;
    };
    if matches!(lease.purpose, Purpose::Graph | Purpose::Growth) {
        state.history.record_need(&mut state.table, &lease.pages);
    }
    if lease.purpose != Purpose::Growth && !state.leases.is_holding(lease.asker.caller) {
        if let Some(call) = lease.call.and_then(|id| state.calls.get_mut(id))
            && lease.purpose == Purpose::Turn
            && !call.has_run_graph
            && !core::mem::replace(&mut call.is_dormant, true)
        {
            state.table.close_call(call.user);
        }
        return state.seats.enqueue(id, lease.asker);
    }
    match check_size(state, lease) {
        Ok(()) => grant(state, now, id),
        Err(refusal) => state.refuse(id, refusal),
    }
}

/// A graph that may spill is never too large.
fn check_size(state: &State, lease: &Lease) -> Result<(), Refusal> {
    let spills = lease.purpose != Purpose::Restore && spill::limit(state, lease.asker.user).is_some();
    if spills { Ok(()) } else { check_alone(&state.table, lease.asker.user, &lease.pages, state.room.most()) }
}

/// Returns false if the lease has to wait for others to end.
fn try_grant(state: &mut State, now: Time, id: LeaseId) -> bool {
    let (table, Some(lease)) = (&state.table, state.leases.get(id)) else {
        return false;
    };
    // A discard that is under way would erase what the call writes.
    if state.moves.is_discarding(lease.asker.user) {
        return false;
    }
    // With room for everything there is nothing to count.
    let is_roomy = table.sum(Sum::All) + table.bytes(&lease.pages, Buffer::is_blank) <= state.limit();
    if !is_roomy && let Err(refusal) = check_size(state, lease) {
        state.refuse(id, refusal);
        return true;
    }
    let fits_beside_others = || {
        !state.is_stalled
            && !lease.asker.runs_alone
            && (is_roomy || table.sum(Sum::Fixed) + lease.added_bytes(table) <= state.limit())
    };
    let is_alone = state.leases.holders().next().is_none();
    let may_run = lease.pages.is_empty() || is_alone || fits_beside_others();
    if is_alone && lease.purpose == Purpose::Graph && !(is_roomy && table.sum(Sum::Spilling) == 0) {
        spill::arrange(state, now, id);
    }
    if may_run {
        grant(state, now, id);
    }
    may_run
}

/// A copy never delays anyone who is waiting, and never evicts what someone with a seat needs.
fn may_copy(state: &State, lease: &Lease) -> bool {
    let (table, asker) = (&state.table, lease.asker);
    let added = lease.added_bytes(table);
    if added == 0 && state.leases.is_holding(asker.caller) {
        return true;
    }
    let rivals = state.seats.rivals(asker.caller);
    let spares_rivals = table.is_unified()
        || lease.pages.iter().all(|&id| table.place(id) == Some(Place::Resident))
        || state.seats.users().any(|seated| table.uses(seated, asker.user))
        || rivals.clone().next().is_none()
        || table.demand(rivals.chain([asker.user])) <= state.room.comfortable();
    spares_rivals
        && !state.is_stalled
        && state.seats.next_to_serve().is_none()
        && table.sum(Sum::Fixed) + added <= state.limit()
}

fn grant(state: &mut State, now: Time, id: LeaseId) {
    let limit = state.limit();
    let State { table, history, room, calls, seats, leases, fetches, .. } = state;
    let Some(&Lease { asker, call, purpose, .. }) = leases.get(id) else {
        return;
    };
    let user = asker.user;
    if let Some(call) = call.and_then(|id| calls.get_mut(id))
        && core::mem::take(&mut call.is_dormant)
    {
        table.open_call(call.user);
    }
    if purpose != Purpose::Copy {
        seats.serve(now, id, user);
    }
    if purpose == Purpose::Graph {
        let serial = call.and_then(|id| calls.get_mut(id)).map(|call| {
            call.has_run_graph = true;
            call.serial
        });
        leases.grant(
            id,
            table,
            room.ceiling(),
            history.record_graph(user, serial.unwrap_or_else(|| calls.take_serial())),
        );
    } else {
        leases.grant(id, table, room.ceiling(), |_| {});
    }

    if purpose == Purpose::Graph && room.is_shared() {
        if limit > room.comfortable() { room.linger(now, user) } else { room.end_lingering() }
    }

    let is_fetching = leases.get(id).is_some_and(Lease::is_waiting);
    let is_starting = purpose == Purpose::Turn || purpose == Purpose::Graph && is_fetching;
    // What a call has handed over is missing on purpose.
    if is_starting && user != table.outsider() && !history.is_handing_over(user) {
        fetches.start(table, user, |other| seats.is_seated(other));
    }
    if purpose == Purpose::Graph
        && let Some(next) = history.consider_handover(table, user, limit)
    {
        fetches.start_handover(table, next);
    }
}
