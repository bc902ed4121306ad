//! Turns chores into jobs, and sees each job to its end.

use alloc::vec::Vec;
use core::time::Duration;

use crate::calls::Caller;
use crate::chores::{Chore, ChoreId, Job, Sequel};
use crate::device::Power;
use crate::moves::Reason;
use crate::page::{Buffer, Kind, OwnerId, PageId};
use crate::refusal::Refusal;
use crate::state::State;
use crate::sums::Sum;
use crate::victims::Reach;
use crate::{Time, planner};

/// For how long a release first holds back new calls while it waits for others to end.
const FIRST_PATIENCE: Duration = Duration::from_millis(100);

pub fn begin(state: &mut State, caller: Caller, chore: Chore) -> Result<Job, Refusal> {
    match chore {
        Chore::Survey => {
            let device = if state.room.is_shared() { state.device.free.want() } else { 0 };
            Ok(Job::Survey { device, host: state.device.host.want() })
        }
        Chore::Wake => Ok(Job::Wake),
        Chore::Park(owner) => {
            state.fetches.stop_using(&state.table, owner);
            evict(state, [owner].into_iter(), Sequel::Nothing, |_| true)
        }
        Chore::ClearFor(user) => {
            state.fetches.clear();
            state.room.end_shortage();
            let others = state.table.all_owners().filter(|&owner| !state.table.uses(user, owner));
            evict(state, others, Sequel::Nothing, |buffer| !state.table.is_pinned(buffer))
        }
        Chore::FreeHost(bytes) => Ok(Job::FreeHost(bytes)),
        Chore::Release if state.calls.is_inside_call(caller) => Err(Refusal::InsideCall),
        Chore::Release if state.leases.is_holding(caller) => Err(Refusal::InUse),
        Chore::Release => {
            Ok(Job::Drain { last_call: state.calls.latest(), patience: FIRST_PATIENCE, holds_until: None })
        }
        Chore::SetBudget(bytes) => set_budget(state, bytes),
        Chore::Announce(owner, bytes) => {
            let owner = if state.table.has_owner(owner) { owner } else { state.table.outsider() };
            state.room.overhead.announce(owner, bytes);
            Ok(Job::Trim)
        }
        Chore::Close(buffer) => {
            state.table.edit_buffer(buffer, |buffer| buffer.is_closed = true);
            Ok(Job::Close(buffer))
        }
    }
}

pub fn idle_release_time(state: &State) -> Option<Time> {
    let time = state.idle_since?.checked_add(state.settings.release_after?)?;
    let is_idle = state.calls.is_empty() && state.leases.all().next().is_none() && state.chores.is_empty();
    (is_idle && state.device.power() == Power::Awake).then_some(time)
}

/// Begins to release a device that has been idle, apart from what is pinned, and returns whether it did.
pub fn release_if_idle(state: &mut State, now: Time) -> bool {
    if idle_release_time(state).is_none_or(|time| now < time) {
        return false;
    }
    state.idle_since = None;
    state.fetches.clear();
    state.device.host.trust_until(now);
    let pages = present(state, state.table.all_owners(), |buffer| !state.table.is_pinned(buffer));
    state.chores.begin(None, Job::Move { is_snapshot: false, pages, sequel: Sequel::Reset });
    true
}

fn present(state: &State, owners: impl Iterator<Item = OwnerId>, is_chosen: impl Fn(&Buffer) -> bool) -> Vec<PageId> {
    let table = &state.table;
    let has_any = |&owner: &OwnerId| table.sum_of(owner, Sum::Charged) + table.sum_of(owner, Sum::Spilled) > 0;
    let pages = owners.filter(has_any).flat_map(|owner| table.pages_of(owner));
    let can_leave = |buffer| table.is_disposable(buffer) || !table.is_unified();
    let pages = pages.filter(|(_, buffer, page)| page.place.has_memory() && can_leave(buffer) && is_chosen(buffer));
    pages.map(|(id, _, _)| id).collect()
}

fn evict(
    state: &State,
    owners: impl Iterator<Item = OwnerId>,
    sequel: Sequel,
    is_chosen: impl Fn(&Buffer) -> bool,
) -> Result<Job, Refusal> {
    let pages = present(state, owners, is_chosen);
    check_host(state, &pages).map(|()| Job::Move { is_snapshot: false, pages, sequel })
}

fn check_host(state: &State, pages: &[PageId]) -> Result<(), Refusal> {
    let table = &state.table;
    state.ram.check(table, table.bytes(pages, |buffer, page| page.leases == 0 && table.host_cost(buffer, page) > 0))
}

fn set_budget(state: &mut State, bytes: u64) -> Result<Job, Refusal> {
    let needed = state.room.overhead.reserved() + state.table.sum(Sum::Pinned);
    if needed > bytes {
        return Err(Refusal::OverBudget { needed, available: bytes });
    }
    let excess = state.table.staying().saturating_sub(state.room.for_pages(bytes));
    check_host(state, &state.victims().first_bytes(None, Reach::Anything, excess))?;
    state.room.fix_budget(bytes);
    Ok(Job::Trim)
}

/// The weights that `user`'s first turn will evict, and those of its own that the others' next turns will.
pub fn future_victims(state: &State, user: OwnerId) -> Vec<PageId> {
    let (table, limit) = (&state.table, state.room.comfortable());
    let own = |sum| table.family_sum(user, sum);
    let to_come = own(Sum::All).saturating_sub(own(Sum::Charged));
    let mut pages =
        state.victims().first_bytes(Some(user), Reach::Idle, (table.staying() + to_come).saturating_sub(limit));

    // The other contexts of one model take nothing from its weights.
    let rival = if table.has_parent(user) { Sum::Weights } else { Sum::All };
    if table.sum(rival) > own(rival) {
        let scratch = table.in_order_of_use(user, |buffer, _| buffer.kind.is_scratch());
        let mut shortfall =
            table.sum(Sum::All).saturating_sub(limit.saturating_add(table.bytes(&scratch, |_, _| true)));
        let weights = table.in_order_of_use(user, |buffer, _| buffer.kind == Kind::Weights);
        pages.extend(weights.into_iter().rev().take_while(|&id| {
            let is_needed = shortfall > 0;
            shortfall = shortfall.saturating_sub(table.bytes(&[id], |_, _| true));
            is_needed
        }));
    }
    pages.retain(|&id| {
        table.page(id).is_some_and(|(buffer, _)| buffer.kind == Kind::Weights && !table.is_pinned(buffer))
    });
    pages
}

/// Takes the oldest job that can go on one step further, and returns whether there was one.
pub fn advance(state: &mut State, now: Time) -> bool {
    let mut index = 0;
    while let Some((id, chore)) = state.chores.nth(index) {
        // This strikes off the pages that have gone by themselves.
        chore.job.next_move(&state.table);
        if let Some(job) = next_job(state, now, id) {
            state.chores.set_job(id, job);
            state.chores.forget_unattended();
            return true;
        }
        index += 1;
    }
    false
}

fn next_job(state: &mut State, now: Time, id: ChoreId) -> Option<Job> {
    let (_, chore) = state.chores.iter().find(|&(other, _)| other == id)?;
    let (table, flights, power) = (&state.table, state.moves.flights(), state.device.power());
    let done_if = |is_done: bool| is_done.then_some(Job::Done(Ok(())));
    match chore.job {
        Job::Survey { device, host } => {
            done_if(state.device.free.has_reading(device) && state.device.host.has_reading(host))
        }
        Job::Wake => {
            state.device.wake(&state.room);
            done_if(power == Power::Awake)
        }
        Job::Close(buffer) => done_if(flights.iter().all(|flight| flight.what.page.buffer != buffer)),
        Job::FreeHost(_) if state.device.host.is_stale(now) => {
            state.device.host.refresh();
            None
        }
        Job::FreeHost(bytes) => {
            let is_over =
                state.ram.has_room(table, bytes) || table.sum(Sum::Spare) == 0 && !planner::is_freeing_host(state);
            is_over.then(|| Job::Done(state.ram.check(table, bytes)))
        }
        Job::Trim => end_of_trim(state, chore.caller).map(Job::Done),
        Job::Drain { last_call, patience, holds_until } => {
            let is_first =
                state.chores.iter().find(|(_, other)| other.job.is_release()).is_some_and(|(first, _)| first == id);
            let latest = state.calls.latest();
            match holds_until {
                None if !is_first || state.calls.any_running_up_to(last_call) => return None,
                None => return Some(Job::Drain { last_call: latest, patience, holds_until: Some(now + patience) }),
                Some(until) if now >= until => {
                    return Some(Job::Drain { last_call: latest, patience: 2 * patience, holds_until: None });
                }
                Some(_) if state.calls.any_running() => return None,
                Some(_) => {}
            }
            state.fetches.clear();
            let is_quiet = flights.is_empty() && matches!(power, Power::Asleep | Power::Awake);
            is_quiet.then(|| {
                evict(state, table.all_owners(), Sequel::Reset, |_| true)
                    .unwrap_or_else(|refusal| Job::Done(Err(refusal)))
            })
        }
        Job::Move { ref pages, sequel, .. } => {
            if !pages.is_empty() || flights.iter().any(|flight| flight.reason == Reason::Chore(id)) {
                None
            } else if sequel == Sequel::Nothing {
                done_if(true)
            } else if table.sum(Sum::Leaving) + table.sum(Sum::SpilledLeaving) > 0 {
                None
            } else if table.sum(Sum::Charged) + table.sum(Sum::Spilled) > 0 {
                Some(Job::Done(if table.is_unified() { Ok(()) } else { Err(Refusal::InUse) }))
            } else if state.settings.may_reset && power == Power::Awake {
                state.device.reset();
                Some(Job::Reset)
            } else {
                done_if(true)
            }
        }
        Job::Reset | Job::Done(_) => None,
    }
}

/// A trim ends when the pages fit, or when waiting longer would not help.
fn end_of_trim(state: &State, caller: Option<Caller>) -> Option<Result<(), Refusal>> {
    let table = &state.table;
    let excess = table.sum(Sum::Charged).max(table.sum(Sum::Fixed)).saturating_sub(state.room.most());
    if excess == 0 {
        return Some(Ok(()));
    }
    // Other callers will end their leases, unless they are waiting for pages that this caller holds.
    let is_holding = caller.is_some_and(|caller| state.leases.is_holding(caller));
    let may_get_room = if is_holding { state.has_running_holder() } else { state.leases.holders().next().is_some() };
    let is_hopeless = state.is_still() && !may_get_room;
    is_hopeless.then(|| check_host(state, &state.victims().first_bytes(None, Reach::Anything, excess)))
}
