//! Decides what to move next.

use alloc::vec::Vec;

use crate::chores::Job;
use crate::device::{Action, Power};
use crate::leases::Lease;
use crate::moves::{Flight, Move, Reason, Step};
use crate::page::{OwnerId, PageId, Place};
use crate::state::State;
use crate::sums::Sum;
use crate::table::Table;
use crate::victims::Reach;
use crate::{Time, copies};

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
        if state.moves.flights().len() >= most_moves(state) {
            return;
        }
        // Chores and leases each get on, however much the other has to do.
        let has_chore = state.moves.flights().iter().any(|flight| matches!(flight.reason, Reason::Chore(_)));
        let plan = if state.device.power() == Power::Awake {
            trim(state, now)
                .or_else(|| if has_chore { None } else { chore(state, now, true) })
                .or_else(|| make_room_ahead(state, now))
                .or_else(|| demand(state, now))
                .or_else(|| chore(state, now, true))
                .or_else(|| fetch(state, now))
                .or_else(|| if state.moves.flights().is_empty() { chore(state, now, false) } else { None })
                .or_else(|| upkeep(state, now))
        } else {
            // No page has memory, so a chore can only free copies.
            chore(state, now, true)
        };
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

/// One thread reads a file at a fraction of the link's speed.
fn most_moves(state: &State) -> usize {
    let is_reading = state.moves.flights().iter().any(Flight::reads_file);
    if is_reading { state.settings.readers } else { state.settings.movers }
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
    let is_freeing = |flight: &Flight| flight.what.step.frees_memory();
    state.settings.freeing_waits && what.step.restores() && state.moves.flights().iter().any(is_freeing)
}

fn demand(state: &State, now: Time) -> Option<Plan> {
    let wants = state.leases.fetching().flat_map(|(_, lease)| {
        let (user, most) = (lease.asker.user, most_for(state, lease));
        lease.awaited().iter().map(move |&page| Want { page, user, most })
    });
    misplaced(state, now).or_else(|| bring(state, now, wants, Reach::Anything))
}

/// Pages that are to spill leave first, which makes the room for the others. Those that are to come back leave RAM.
fn misplaced(state: &State, now: Time) -> Option<Plan> {
    let (_, waiting) = state.leases.fetching().next().filter(|_| state.table.sum(Sum::Spilling) > 0)?;
    let is_misplaced = |&id: &PageId| {
        state.table.page(id).is_some_and(|(_, page)| page.place == Place::Resident && !page.has_arrived())
    };
    let page = state.leases.granted().flat_map(|(_, lease)| lease.awaited()).copied().find(is_misplaced)?;
    remove(state, now, page, Reason::User(waiting.asker.user))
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
        if entry.should_spill {
            return taking_host(state, now, entry.size, Move { step: Step::Spill, page }, Reason::User(user));
        }
        needed += entry.size;
        let restore_within = |limit| {
            let fits = seen.is_empty() && table.sum(Sum::Charged) + needed <= limit;
            fits.then(|| restore(state, now, page, user))
        };
        if let Some(restore) = restore_within(limit) {
            return Some(restore);
        }
        if table.staying() + needed > limit {
            return evict(state, now, Some(user), reach).or_else(|| restore_within(most));
        }
        seen.push(page);
        if seen.len() >= most_moves(state) {
            break;
        }
    }
    None
}

/// A page that is read from its file gets a copy on the way, if there is room. Models that take turns with no pause
/// would otherwise never get theirs.
fn restore(state: &State, now: Time, id: PageId, user: OwnerId) -> Plan {
    let (table, ram) = (&state.table, &state.ram);
    let uncopied = table.bytes(&[id], |buffer, page| buffer.backs(page) && !page.contents.has_host);
    let wants_copy = uncopied > 0 && ram.allows_spare(table, uncopied);
    if wants_copy && state.device.host.is_stale(now) {
        return Plan::MeasureHost;
    }
    let step = if wants_copy && ram.has_spare_room(table, uncopied) { Step::CopyAndRestore } else { Step::Restore };
    Plan::Move(Move { step, page: id }, Reason::User(user))
}

fn evict(state: &State, now: Time, user: Option<OwnerId>, reach: Reach) -> Option<Plan> {
    let table = &state.table;
    let mut victim = state.victims().first(user, reach, u64::MAX)?;
    if host_cost(table, victim) > 0 && !state.device.host.is_stale(now) {
        victim = state.victims().first(user, reach, state.ram.available(table))?;
    }
    remove(state, now, victim, user.map_or(Reason::Trim, Reason::User))
}

fn remove(state: &State, now: Time, page: PageId, reason: Reason) -> Option<Plan> {
    taking_host(state, now, host_cost(&state.table, page), Move::removing(&state.table, page), reason)
}

fn host_cost(table: &Table, page: PageId) -> u64 {
    table.page(page).map_or(0, |(buffer, page)| table.host_cost(buffer, page))
}

/// A move that needs this much RAM, or the next step towards having it.
fn taking_host(state: &State, now: Time, bytes: u64, what: Move, reason: Reason) -> Option<Plan> {
    if bytes > 0 && state.device.host.is_stale(now) {
        Some(Plan::MeasureHost)
    } else if bytes == 0 || state.ram.has_room(&state.table, bytes) {
        Some(Plan::Move(what, reason))
    } else {
        free_host(state)
    }
}

/// One at a time, so that no more goes than has to.
fn free_host(state: &State) -> Option<Plan> {
    copies::free_any(&state.table).filter(|_| !is_freeing_host(state)).map(|what| Plan::Move(what, Reason::Upkeep))
}

pub fn is_freeing_host(state: &State) -> bool {
    state.moves.flights().iter().any(|flight| flight.reason == Reason::Upkeep)
}

fn chore(state: &mut State, now: Time, is_attended: bool) -> Option<Plan> {
    for index in 0.. {
        let (id, chore) = state.chores.nth(index)?;
        if is_attended && chore.caller.is_none() && !chore.job.is_release() {
            continue;
        }
        if let Job::FreeHost(bytes) = chore.job
            && !state.device.host.is_stale(now)
            && !state.ram.has_room(&state.table, bytes)
            && let Some(plan) = free_host(state)
        {
            return Some(plan);
        }
        while let Some(mut what) = state.chores.nth(index)?.1.job.next_move(&state.table) {
            let (table, needed) = (&state.table, host_cost(&state.table, what.page));
            // Nothing is in a hurry here, so a page that a file backs gets its copy if there is room.
            let is_optional = needed == 0 && matches!(what.step, Step::Snapshot | Step::Drop);
            let wanted = table.bytes(&[what.page], |_, page| is_optional && !page.contents.has_host);
            if needed + wanted > 0 && state.device.host.is_stale(now) {
                return Some(Plan::MeasureHost);
            }
            let checked = state.ram.check(table, needed);
            let has_room = if is_optional {
                wanted == 0 || state.ram.has_spare_room(table, wanted)
            } else {
                needed == 0 || state.ram.has_room(table, needed)
            };
            if !has_room && !is_optional && what.step != Step::Snapshot && (checked.is_ok() || is_freeing_host(state)) {
                return free_host(state);
            }
            let (_, chore) = state.chores.nth(index)?;
            chore.job.strike();
            if has_room && what.step == Step::Drop {
                what.step = Step::Evict;
            }
            match checked {
                _ if has_room || what.step == Step::Drop => return Some(Plan::Move(what, Reason::Chore(id))),
                Err(refusal) if what.step != Step::Snapshot && chore.caller.is_some() => {
                    chore.job = Job::Done(Err(refusal))
                }
                // Nobody is relying on the others.
                _ => {}
            }
        }
    }
    None
}

/// Gives back what caches no longer use, and keeps the copies of weights within their budget and up to it.
fn upkeep(state: &State, now: Time) -> Option<Plan> {
    let table = &state.table;
    if now < state.trims_resume || state.chores.iter().any(|(_, chore)| chore.job.is_release()) {
        return None;
    }
    // A call that is open may be about to fill them again.
    if let Some(owner) = table.owners_with(Sum::EvictableBlank).find(|&owner| !table.has_open_call(owner)) {
        return Some(Plan::Move(Move::removing(table, state.victims().blank_page(owner)?), Reason::Trim));
    }
    if table.sum(Sum::Spare) > 0 && !state.ram.allows_spare(table, 0) {
        return free_host(state);
    }
    let is_quiet =
        state.moves.flights().is_empty() && state.fetches.is_empty() && state.leases.fetching().next().is_none();
    if !is_quiet || !state.chores.is_empty() {
        return None;
    }
    match copies::stock(state)? {
        (_, 1..) if state.device.host.is_stale(now) => Some(Plan::MeasureHost),
        (_, bytes @ 1..) if !state.ram.has_spare_room(table, bytes) => None,
        (what, _) => Some(Plan::Move(what, Reason::Upkeep)),
    }
}
