//! Ends the waits that nothing else would end.

use alloc::vec::Vec;

use crate::device::Power;
use crate::leases::{Lease, Purpose};
use crate::page::Place;
use crate::planner::most_for;
use crate::refusal::Refusal;
use crate::spill;
use crate::state::State;
use crate::sums::Sum;
use crate::victims::Reach;

/// Call when the planner has started all that it can. Returns whether anything changed.
pub fn resolve(state: &mut State) -> bool {
    if state.leases.fetching().next().is_none() {
        return core::mem::take(&mut state.is_stalled);
    }
    if state.device.power() != Power::Awake || !state.is_still() {
        return false;
    }
    // A copy must not wait: a thread that holds pages may be waiting for it, as a graph waits for an upload.
    if let Some(copy) = state.first_waiting(|lease| lease.is_granted() && lease.purpose == Purpose::Copy) {
        state.refuse(copy, Refusal::Busy);
        return true;
    }
    if state.has_running_holder() {
        state.is_stalled = true;
        return false;
    }

    let seniority = |lease: &Lease| state.leases.holders().position(|holder| holder == lease.asker.caller);
    let Some((id, lease)) = state.leases.fetching().max_by_key(|(_, lease)| seniority(lease)) else {
        return false;
    };
    let (refusal, call) = (explain(state, lease), lease.call);
    let has_company = state.leases.has_company(lease.asker.caller);
    let lacks_host =
        state.victims().first(None, Reach::Anything, u64::MAX).is_some() || state.table.sum(Sum::Spilling) > 0;
    let spilled = if has_company { Vec::new() } else { spill::instead_of_waiting(state, lease) };
    let Some(lease) = state.leases.get_mut(id) else {
        return false;
    };
    // An earlier shortage may be over, so each lease tries once more before it fails.
    if state.room.shortage_ends().is_some() && !core::mem::replace(&mut lease.has_retried_device, true) {
        state.room.end_shortage();
    } else if lacks_host && !core::mem::replace(&mut lease.has_retried_host, true) {
        state.device.host.want();
    } else if !spilled.is_empty() {
        spilled.into_iter().for_each(|page| spill::set(&mut state.table, page, true));
    } else {
        if let Some(call) = call.and_then(|call| state.calls.get_mut(call)).filter(|_| has_company) {
            (call.runs_alone, call.gave_way) = (true, true);
        }
        state.refuse(id, refusal);
    }
    true
}

fn explain(state: &State, lease: &Lease) -> Refusal {
    let table = &state.table;
    let others_pinned = table.pinned_by_others(lease.asker.user);
    let needed = table.sum(Sum::Fixed) - others_pinned;
    let available = state.room.most().saturating_sub(others_pinned);
    let absent =
        |spills| table.bytes(lease.awaited(), |_, page| page.place == Place::Absent && page.should_spill == spills);
    if table.sum(Sum::Fixed) <= most_for(state, lease) || absent(false) == 0 {
        let evicted = (table.sum(Sum::Charged) + absent(false)).saturating_sub(most_for(state, lease));
        Refusal::HostFull { needed: evicted + absent(true), available: state.ram.available(table) }
    } else if needed <= available {
        Refusal::DeviceFull
    } else {
        Refusal::OverBudget { needed, available }
    }
}
