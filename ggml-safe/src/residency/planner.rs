//! Decides what to move. Everything here is a pure function of the table.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::table::{Buffer, Kind, OwnerId, Page, PageId, Place, Table};

/// How much may be given up for a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The next model will probably want it: take only what the running call has finished with.
    Handover,
    /// The running call will probably want it: take from others.
    Prefetch,
    /// A graph is waiting: take anything not in use.
    Demand,
}

#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub page: PageId,
    pub user: OwnerId,
    pub urgency: Urgency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Restore,
    Snapshot,
    Evict,
    Discard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub action: Action,
    pub page: PageId,
    /// For whom.
    pub user: OwnerId,
}

impl Move {
    pub fn removing(table: &Table, page: PageId, user: OwnerId) -> Self {
        let action = if table.is_disposable(&table.buffers[&page.buffer]) { Action::Discard } else { Action::Evict };
        Self { action, page, user }
    }
}

/// Cheapest to lose first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Scratch,
    Spent,
    OutOfRotation,
    InRotation,
    Own,
}

impl Urgency {
    fn allows(self, tier: Tier) -> bool {
        match self {
            Self::Handover => tier == Tier::Spent,
            Self::Prefetch => tier != Tier::Own,
            Self::Demand => true,
        }
    }
}

/// The next move to start, given the absent pages that are wanted, most urgent first.
///
/// Pages arrive in order. While one waits for an eviction to finish, room is made for the next.
pub fn next_move(table: &Table, usable: u64, wants: impl IntoIterator<Item = Want>) -> Option<Move> {
    let charged = table.charged();
    let leaving = table.bytes(|_, page| page.place == Place::Leaving);
    let mut needed = 0;
    for Want { page, user, urgency } in wants {
        let is_first = needed == 0;
        needed += table[page].size;
        if is_first && charged + needed <= usable {
            return Some(Move { action: Action::Restore, page, user });
        }
        let shortfall = (charged - leaving + needed).saturating_sub(usable);
        if shortfall > 0 {
            return Some(Move::removing(table, *victims(table, user, urgency, shortfall)?.first()?, user));
        }
    }
    None
}

/// The resident pages to give up so that `user` gains `bytes`, or `None` if there are not enough.
pub fn victims(table: &Table, user: OwnerId, urgency: Urgency, bytes: u64) -> Option<Vec<PageId>> {
    let order = eviction_order(table, user, urgency, |page| page.place == Place::Resident && page.leases == 0);
    let chosen = first_bytes(table, order, bytes);
    (table.size_of(&chosen) >= bytes).then_some(chosen)
}

/// The weights that will be evicted once every user has had a turn, and that have no host copy yet.
pub fn future_victims(table: &Table, usable: u64) -> Vec<PageId> {
    let shortfall = table.bytes(|_, _| true).saturating_sub(usable);
    let victims_of = |user| first_bytes(table, eviction_order(table, user, Urgency::Prefetch, |_| true), shortfall);
    let victims: Vec<_> = table.users().map(|user| (user, victims_of(user))).collect();
    let evicted: BTreeSet<_> = victims.iter().flat_map(|(_, pages)| pages).copied().collect();

    let mut pages = BTreeSet::new();
    for (user, victims) in victims {
        let (handed_over, own_room) = plan_handover(table, user, &evicted).unwrap_or_default();
        pages.extend(handed_over.into_iter().chain(first_bytes(table, victims, shortfall.saturating_sub(own_room))));
    }
    pages.retain(|&id| table.buffers[&id.buffer].kind == Kind::Weights && table[id].contents.dirty);
    pages.into_iter().collect()
}

/// If a handover pays for `user`: its other weights, which then leave too, and the room that it makes for itself.
fn plan_handover(table: &Table, user: OwnerId, evicted: &BTreeSet<PageId>) -> Option<(Vec<PageId>, u64)> {
    // A buffer of one page is in use until the end.
    let is_own = |buffer: &Buffer| buffer.owner == user && buffer.kind == Kind::Weights && buffer.pages.len() > 1;
    let own = table.pages().filter(|(_, buffer, _)| is_own(buffer));
    let staying: Vec<_> = own.map(|(id, _, _)| id).filter(|id| !evicted.contains(id)).collect();
    let (all, kept) = (table.bytes(|buffer, _| is_own(buffer)), table.size_of(&staying));
    // It pays once little can stay anyway. About two thirds of the weights arrive before the first
    // are spent, and the rest take their place.
    (table[user].is_one_shot && kept < all / 4).then(|| (staying, all / 3 - kept))
}

/// The RAM that evicting these pages would newly take.
pub fn host_bytes(table: &Table, pages: &[PageId]) -> u64 {
    let takes_ram = |id: &&PageId| {
        let contents = table[**id].contents;
        contents.dirty && !contents.has_host && !table.is_disposable(&table.buffers[&id.buffer])
    };
    pages.iter().filter(takes_ram).map(|&id| table[id].size).sum()
}

fn first_bytes(table: &Table, mut pages: Vec<PageId>, bytes: u64) -> Vec<PageId> {
    let mut taken = 0;
    pages.retain(|&id| {
        let is_needed = taken < bytes;
        taken += table[id].size;
        is_needed
    });
    pages
}

fn eviction_order(table: &Table, user: OwnerId, urgency: Urgency, is_candidate: impl Fn(&Page) -> bool) -> Vec<PageId> {
    let rotation = table.rotation_after(user);
    let mut ranked = Vec::new();
    for (&id, buffer) in table.buffers.iter().filter(|(_, buffer)| !table.is_pinned(buffer.owner)) {
        let is_running = table.owners.iter().any(|(&other, owner)| owner.turns > 0 && table.uses(other, buffer.owner));
        let turns_away = rotation.iter().position(|&other| table.uses(other, buffer.owner));
        let turns_away = if is_running { Some(0) } else { turns_away.map(|position| position + 1) };
        let buffer_tier = match turns_away {
            _ if table.uses(user, buffer.owner) => Tier::Own,
            _ if table.is_disposable(buffer) => Tier::Scratch,
            Some(_) => Tier::InRotation,
            None => Tier::OutOfRotation,
        };
        for (index, page) in buffer.pages.iter().enumerate().filter(|(_, page)| is_candidate(page)) {
            let tier = if is_spent(table, buffer, page) { Tier::Spent } else { buffer_tier };
            if !urgency.allows(tier) {
                continue;
            }
            let rank = (
                tier,
                if tier == Tier::Scratch { page.last_use } else { 0 },
                // State would be copied out at every switch, and weights only once.
                buffer.kind != Kind::Weights,
                // Furthest in the future: least recently used is the worst choice in a rotation.
                Reverse(turns_away),
                page.contents.dirty,
                // What is needed first stays, so that computing starts while the rest arrives.
                Reverse((page.first_use.unwrap_or(u64::MAX), index)),
            );
            ranked.push((rank, PageId { buffer: id, index }));
        }
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, id)| id).collect()
}

/// Whether the running call has used this page for the last time, and it can go without a copy.
fn is_spent(table: &Table, buffer: &Buffer, page: &Page) -> bool {
    let owner = &table[buffer.owner];
    buffer.kind == Kind::Weights
        && !page.contents.dirty
        && owner.last_pass_since.is_some_and(|since| (since..owner.last_graph).contains(&page.last_use))
}

#[cfg(test)]
mod tests;
