//! Decides what to move next.

use alloc::vec::Vec;

use crate::Time;
use crate::chores::Job;
use crate::device::{Action, Power};
use crate::leases::Lease;
use crate::moves::{Flight, Move, Reason, Step};
use crate::page::{OwnerId, PageId, Place};
use crate::state::State;
use crate::sums::Sum;
use crate::victims::Reach;

/// What the planner would like to do.
enum Plan {
    Move(Move, Reason),
    /// It depends on the free RAM, which has not been read lately.
    MeasureHost,
}

#[derive(Clone, Copy)]
struct Want {
    page: PageId,
    user: OwnerId,
    /// What pages may take if nothing can be evicted for it.
    most: u64,
}

/// Starts moves until all movers are busy or nothing is left to do.
pub fn start_moves(state: &mut State, now: Time) {
    loop {
        state.fetches.update(&state.table);
        if state.device.power() != Power::Awake || state.moves.flights().len() >= state.settings.movers {
            return;
        }
        // Chores and leases each get on, however much the other has to do.
        let has_chore = state.moves.flights().iter().any(|flight| matches!(flight.reason, Reason::Chore(_)));
        let plan = trim(state, now)
            .or_else(|| if has_chore { None } else { chore(state, now) })
            .or_else(|| make_room_ahead(state, now))
            .or_else(|| demand(state, now))
            .or_else(|| chore(state, now))
            .or_else(|| fetch(state, now));
        match plan {
            Some(Plan::Move(what, _)) if must_wait_for_freeing(state, what) => return,
            Some(Plan::Move(what, reason)) => {
                state.moves.start(&mut state.table, what, reason);
                state.device.push(Action::Move(what));
            }
            Some(Plan::MeasureHost) => return state.device.host.refresh(),
            None => return,
        }
    }
}

/// After the budget has shrunk or the overhead has grown.
fn trim(state: &State, now: Time) -> Option<Plan> {
    let is_awaited = || state.chores.iter().any(|(_, chore)| matches!(chore.job, Job::Trim));
    let is_due = state.table.staying() > state.limit() && (now >= state.trims_resume || is_awaited());
    is_due.then(|| evict(state, now, None, Reach::Anything))?
}

/// Where no page can leave during a graph, pages could otherwise not arrive during one either.
fn make_room_ahead(state: &State, now: Time) -> Option<Plan> {
    let table = &state.table;
    state.fetches.iter().filter(|_| state.settings.freeing_waits).find_map(|fetch| {
        let to_come =
            table.family_sum(fetch.user, Sum::Working).saturating_sub(table.family_sum(fetch.user, Sum::Charged));
        (table.staying() + to_come > state.limit()).then(|| evict(state, now, Some(fetch.user), fetch.reach))?
    })
}

/// Freeing would wait for a copy too, and keep graphs from being launched meanwhile.
fn must_wait_for_freeing(state: &State, what: Move) -> bool {
    let is_freeing = |flight: &Flight| matches!(flight.what.step, Step::Evict | Step::Discard);
    state.settings.freeing_waits && what.step == Step::Restore && state.moves.flights().iter().any(is_freeing)
}

fn demand(state: &State, now: Time) -> Option<Plan> {
    let wants = state.leases.fetching().flat_map(|(_, lease)| {
        let (user, most) = (lease.asker.user, most_for(state, lease));
        lease.awaited().iter().map(move |&page| Want { page, user, most })
    });
    bring(state, now, wants, Reach::Anything)
}

/// What pages may take so that a granted lease can run.
pub fn most_for(state: &State, lease: &Lease) -> u64 {
    let budget = lease.granted_under.unwrap_or(0);
    state.room.despite_shortage(state.room.for_pages(budget.max(state.room.ceiling())))
}

fn fetch(state: &State, now: Time) -> Option<Plan> {
    // Whatever room there is belongs to the leases that wait.
    let is_lacking = |&id: &PageId| state.table.place(id).is_some_and(|place| !place.is_staying());
    if state.leases.fetching().any(|(_, lease)| lease.awaited().iter().any(is_lacking)) {
        return None;
    }
    state.fetches.iter().find_map(|fetch| {
        let wants = fetch.pages.iter().map(|&page| Want { page, user: fetch.user, most: 0 });
        bring(state, now, wants, fetch.reach)
    })
}

/// Pages arrive in order. While one waits for an eviction to finish, room is made for the next.
fn bring(state: &State, now: Time, wants: impl Iterator<Item = Want>, reach: Reach) -> Option<Plan> {
    let (table, limit) = (&state.table, state.limit());
    let (mut seen, mut needed) = (Vec::new(), 0);
    for Want { page, user, most } in wants {
        let Some((_, entry)) =
            table.page(page).filter(|(_, entry)| entry.place == Place::Absent && !seen.contains(&page))
        else {
            continue;
        };
        needed += entry.size;
        let restore_within = |limit| {
            let fits = seen.is_empty() && table.sum(Sum::Charged) + needed <= limit;
            fits.then_some(Plan::Move(Move { step: Step::Restore, page }, Reason::User(user)))
        };
        if let Some(restore) = restore_within(limit) {
            return Some(restore);
        }
        if table.staying() + needed > limit {
            return evict(state, now, Some(user), reach).or_else(|| restore_within(most));
        }
        seen.push(page);
        if seen.len() >= state.settings.movers {
            break;
        }
    }
    None
}

fn evict(state: &State, now: Time, user: Option<OwnerId>, reach: Reach) -> Option<Plan> {
    let table = &state.table;
    let mut victim = state.victims().first(user, reach, u64::MAX)?;
    if table.page(victim).is_some_and(|(buffer, page)| table.host_cost(buffer, page) > 0) {
        if state.device.host.is_stale(now) {
            return Some(Plan::MeasureHost);
        }
        victim = state.victims().first(user, reach, state.room.host_available(table))?;
    }
    Some(Plan::Move(Move::removing(table, victim), user.map_or(Reason::Trim, Reason::User)))
}

fn chore(state: &mut State, now: Time) -> Option<Plan> {
    let State { chores, table, room, device, .. } = state;
    for index in 0.. {
        let (id, chore) = chores.nth(index)?;
        while let Some(what) = chore.job.next_move(table) {
            let cost = table.page(what.page).map_or(0, |(buffer, page)| table.host_cost(buffer, page));
            if cost > 0 && device.host.is_stale(now) {
                return Some(Plan::MeasureHost);
            }
            chore.job.strike();
            match room.check_host(table, cost) {
                Ok(()) => return Some(Plan::Move(what, Reason::Chore(id))),
                // Nobody is relying on these.
                Err(_) if what.step == Step::Snapshot || chore.caller.is_none() => {}
                Err(refusal) => chore.job = Job::Done(Err(refusal)),
            }
        }
    }
    None
}
