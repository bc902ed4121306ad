//! Chooses the pages that a graph reads from RAM, where they do not all fit on the device.
//!
//! A token reads each page once, so all cost the same. A prompt reads the cache many more times than the weights, and
//! a file backs those. So weights go first, starting with the last that are used.

use alloc::vec::Vec;

use crate::Time;
use crate::leases::{Lease, LeaseId};
use crate::page::{Kind, OwnerId, PageId};
use crate::state::State;
use crate::sums::Sum;
use crate::table::Table;

const FIRST_TO_LAST: [Kind; 6] = [Kind::Weights, Kind::Cache, Kind::State, Kind::CallState, Kind::Compute, Kind::Pool];

/// When an owner's graphs spill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spilling {
    #[default]
    Never,
    BeyondBudget,
    /// It needed a shared device's headroom from the start.
    BeyondHeadroom,
}

/// What pages may take before `user` spills, or `None` if it never does.
pub fn limit(state: &State, user: OwnerId) -> Option<u64> {
    let budget = match state.table.spilling(user) {
        Spilling::Never => return None,
        Spilling::BeyondBudget => state.room.budget(),
        Spilling::BeyondHeadroom => state.room.with_headroom(),
    };
    Some(state.room.despite_shortage(state.room.for_pages(budget)))
}

/// Call just before granting a graph's lease, while no other has pages.
pub fn arrange(state: &mut State, now: Time, id: LeaseId) {
    let Some(lease) = state.leases.get(id) else {
        return;
    };
    let (user, pages, Some(mut limit)) = (lease.asker.user, &lease.pages, limit(state, lease.asker.user)) else {
        return;
    };
    let table = &mut state.table;
    let is_spilling = table.family_sum(user, Sum::Spilling) > 0;
    if is_spilling {
        limit = limit.min(state.room.recent_limit(now));
    }
    let needed = table.sum(Sum::Pinned) + table.bytes(pages, |buffer, page| !table.is_kept_by_pin(buffer, page));
    if needed > limit || is_spilling || table.bytes(pages, |_, page| page.should_spill) > 0 {
        let mut excess = needed.saturating_sub(limit);
        for (id, size) in candidates(table, pages) {
            set(table, id, excess > 0);
            excess = excess.saturating_sub(size);
        }
    }
}

/// For the only caller with pages, if it can get no further: the pages to spill, of those that have not arrived.
pub fn instead_of_waiting(state: &State, lease: &Lease) -> Vec<PageId> {
    let (table, Some(limit)) = (&state.table, limit(state, lease.asker.user)) else {
        return Vec::new();
    };
    let mut excess = table.sum(Sum::Fixed).saturating_sub(limit);
    let is_lacking = |&(id, _): &(PageId, u64)| {
        table.page(id).is_some_and(|(_, page)| !page.place.has_memory() && !page.should_spill)
    };
    let awaited = Vec::from_iter(state.leases.fetching().flat_map(|(_, lease)| lease.awaited()).copied());
    let lacking = candidates(table, &awaited).into_iter().filter(is_lacking);
    let needed = lacking.take_while(|&(_, size)| {
        let is_needed = excess > 0;
        excess = excess.saturating_sub(size);
        is_needed
    });
    needed.map(|(id, _)| id).collect()
}

pub fn set(table: &mut Table, id: PageId, should_spill: bool) {
    if table.page(id).is_some_and(|(_, page)| page.should_spill != should_spill) {
        table.edit_page(id, |page| page.should_spill = should_spill);
    }
}

/// In the order in which they spill, each with its size.
fn candidates(table: &Table, pages: &[PageId]) -> Vec<(PageId, u64)> {
    let of_kind = |kind| {
        pages.iter().rev().filter_map(move |&id| {
            let (buffer, page) = table.page(id)?;
            (buffer.kind == kind && !table.is_kept_by_pin(buffer, page)).then_some((id, page.size))
        })
    };
    FIRST_TO_LAST.into_iter().flat_map(of_kind).collect()
}
