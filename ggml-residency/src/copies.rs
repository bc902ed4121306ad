//! Chooses which of the pages that a file backs have a copy in RAM.
//!
//! A copy is kept for as long as its owner is in the rotation. Replacing the least recently used would make a copy at
//! every switch, and lose each just before it is needed.

use crate::moves::{Move, Step};
use crate::page::{Kind, OwnerId, Place};
use crate::state::State;
use crate::sums::{Sum, is_spare};
use crate::table::Table;

/// Frees some RAM of the least recently called owner that can spare it.
pub fn free_any(table: &Table) -> Option<Move> {
    free(table, table.owners_with(Sum::Spare).next()?)
}

fn free(table: &Table, owner: OwnerId) -> Option<Move> {
    let spare = table.pages_in(owner, |kind| kind != Kind::Cache).filter(|(_, buffer, page)| is_spare(buffer, page));
    // A page that has memory is not missing its copy yet.
    let (id, _, page) = spare.max_by_key(|(_, _, page)| (page.contents.has_host, page.place == Place::Resident))?;
    Some(Move { step: if page.contents.has_host { Step::FreeCopy } else { Step::Drop }, page: id })
}

/// The next step towards a copy for the most recently called owner that lacks some, and the RAM that it takes.
pub fn stock(state: &State) -> Option<(Move, u64)> {
    let table = &state.table;
    let owner = table.owners_with(Sum::Uncopied).next_back()?;
    let (id, _, page) = table.pages_in(owner, |kind| kind != Kind::Cache).find(|(_, buffer, page)| {
        buffer.backs(page) && page.place == Place::Absent && page.leases == 0 && !page.contents.has_host
    })?;
    if state.ram.allows_spare(table, page.size) {
        return Some((Move { step: Step::Snapshot, page: id }, page.size));
    }
    let stale = table.owners_with(Sum::Spare).next().filter(|&other| table.has_overtaken(owner, other))?;
    Some((free(table, stale)?, 0))
}
