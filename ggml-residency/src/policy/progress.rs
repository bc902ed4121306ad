//! Making decisions as time passes and actions end.

use core::time::Duration;

use super::Policy;
use crate::chores::Job;
use crate::device::{Action, Outcome, Power};
use crate::leases::Lease;
use crate::moves::{Move, MoveFailure, Reason};
use crate::page::Contents;
use crate::refusal::Refusal;
use crate::state::State;
use crate::sums::Sum;
use crate::{Time, admission, deadlock, jobs, planner};

/// How long a failed eviction is not tried again unasked.
const REST_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// Time, and the work that the policy hands out.
impl Policy {
    /// Makes every decision that the events so far and the time allow.
    pub fn advance(&mut self, now: Time) {
        let state = &mut self.0;
        if state.room.shortage_ends().is_some_and(|ends| now >= ends) {
            state.room.end_shortage();
        }
        if state.room.lingering_ends().is_some_and(|ends| now >= ends) {
            state.room.end_lingering();
        }
        state.leases.count_arrivals(&state.table, |lease| state.seats.record_arrival(now, lease.asker.user));
        loop {
            admission::start_calls(state);
            admission::grant_leases(state, now);
            planner::start_moves(state, now);
            if !jobs::advance(state, now) && !deadlock::resolve(state) && !jobs::release_if_idle(state, now) {
                break;
            }
        }
        if next_reading(state).is_some_and(|time| now >= time) {
            state.device.free.refresh();
        }
        state.device.measure(&state.table, &state.room);
    }

    /// When [`Self::advance`] must next be called if nothing happens. Ask right after advancing to `now`.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        let state = &self.0;
        let is_crowded = state.table.staying() > state.room.comfortable();
        let seats_matter = state.seats.has_waiters() || !state.fetches.is_empty() || is_crowded;
        let times = [
            seats_matter.then(|| state.seats.deadline(now, &state.table)).flatten(),
            state.room.shortage_ends(),
            state.room.lingering_ends(),
            state.chores.iter().find_map(|(_, chore)| chore.job.deadline()),
            Some(state.device.host.stale_from()).filter(|&time| is_crowded && time > now),
            Some(state.trims_resume).filter(|&time| time > now),
            jobs::idle_release_time(state),
            next_reading(state),
        ];
        times.into_iter().flatten().min()
    }

    /// Takes the next action to perform.
    pub fn next_action(&mut self) -> Option<Action> {
        self.0.device.next_action()
    }

    /// Whether [`Self::next_action`] would return one.
    pub fn has_action(&self) -> bool {
        self.0.device.has_action()
    }

    /// Tells how an action went.
    pub fn finish(&mut self, now: Time, outcome: Outcome) {
        let State { table, room, ram, device, chores, .. } = &mut self.0;
        match outcome {
            Outcome::Moved(what, result, contents) => self.finish_move(now, what, result, contents),
            Outcome::Woke(result) => {
                device.record_wake(room, result);
                if let Err(refusal) = result {
                    chores.finish(Err(refusal), |_, chore| matches!(chore.job, Job::Wake));
                    self.0.fetches.clear();
                    self.0.refuse_waiting(refusal, |lease| !lease.pages.is_empty());
                }
            }
            Outcome::Reset(has_ended) => {
                device.record_reset(room, has_ended);
                chores.finish(if has_ended { Ok(()) } else { Err(Refusal::InUse) }, |_, chore| {
                    matches!(chore.job, Job::Reset)
                });
            }
            Outcome::DeviceFree(free) => device.record_free(now, room, free),
            Outcome::HostFree(free) => device.record_host(now, table, ram, free),
            Outcome::ProcessHolds(used) => device.record_process(now, table, room, used),
        }
        self.0.chores.forget_unattended();
    }

    fn finish_move(&mut self, now: Time, what: Move, result: Result<(), MoveFailure>, contents: Contents) {
        let state = &mut self.0;
        let (Some(flight), Err(failure)) =
            (state.moves.finish(&mut state.table, what, result.is_ok(), contents), result)
        else {
            return;
        };
        state.fetches.clear();
        let refusal = match (failure, what.step) {
            (MoveFailure::Source, step) => {
                state.table.edit_buffer(what.page.buffer, |buffer| buffer.has_lost_source = true);
                if step.makes_resident() {
                    state.refuse_waiting(Refusal::Source, |lease| {
                        lease.is_granted() && lease.awaited().contains(&what.page)
                    });
                }
                // The page is still there, and now needs a copy.
                return state.chores.put_back(flight.reason, what.page);
            }
            // Another program has the memory, so go on with what we hold.
            (MoveFailure::NoMemory, step) if step.restores() => {
                return state.room.record_shortage(now, state.table.sum(Sum::Charged));
            }
            (MoveFailure::NoMemory, _) => {
                state.ram.record_free(&state.table, 0);
                state.device.host.trust_until(now + REST_AFTER_FAILURE);
                Refusal::HostFull { needed: flight.size, available: 0 }
            }
            (MoveFailure::Driver, _) => {
                state.trims_resume = now + REST_AFTER_FAILURE;
                state.refuse_waiting(Refusal::Driver, Lease::is_granted);
                state.chores.finish(Err(Refusal::Driver), |_, chore| matches!(chore.job, Job::Trim));
                Refusal::Driver
            }
        };
        state.chores.finish(Err(refusal), |id, _| flight.reason == Reason::Chore(id));
    }
}

fn next_reading(state: &State) -> Option<Time> {
    let is_present =
        state.device.power() == Power::Awake && (state.table.sum(Sum::Charged) > 0 || !state.calls.is_empty());
    state.device.next_reading().filter(|_| state.room.is_shared() && is_present)
}
