//! Everything behind the residency lock, and the decisions made while holding it.

use std::collections::VecDeque;
use std::time::Instant;

use super::overhead::Overhead;
use super::planner::{self, Action, Move, Urgency, Want};
use super::slices::Slices;
use super::table::{BufferId, Failure, Holder, Kind, OUTSIDER, OwnerId, PageId, Place, Table};
use super::{MOVERS, Settings};
use crate::host;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Asleep,
    Waking,
    Awake,
}

/// Pages fetched before anyone waits for them. Each is tried once.
#[derive(Debug)]
pub struct Prefetch {
    pub user: OwnerId,
    pub pages: VecDeque<PageId>,
}

#[derive(Debug)]
pub struct State {
    pub table: Table,
    pub slices: Slices,
    pub overhead: Overhead,
    pub budget: u64,
    host_budget: Option<u64>,
    /// What the device turned out to have room for, when that is less than the budget.
    pub squeezed_to: Option<u64>,
    pub power: Power,
    pub prefetch: Option<Prefetch>,
    pub handover: Option<Prefetch>,
    /// Snapshots and evictions that were asked for outright.
    pub chores: VecDeque<(Action, PageId)>,
    pub chore_failure: Option<Failure>,
    pub measurement_due: bool,
    /// Counts started moves and dropped owners, so that a measurement can tell whether it raced with one.
    pub changes: u64,
    pub peak: u64,
    /// The most in pages since the latest measurement.
    pub peak_pages: u64,
    pub releasing: bool,
    pub idle_since: Option<Instant>,
    pub closing: bool,
}

impl State {
    pub fn new(settings: &Settings) -> Self {
        let mut table = Table::default();
        table.owners.entry(OUTSIDER).or_default().name = "ggml-sys".to_owned();
        Self {
            table,
            slices: Slices::new(settings.time_slice),
            overhead: Overhead::new(settings.allowances, settings.context_record.clone()),
            budget: settings.budget,
            host_budget: settings.host_budget,
            squeezed_to: None,
            power: Power::Asleep,
            prefetch: None,
            handover: None,
            chores: VecDeque::new(),
            chore_failure: None,
            measurement_due: false,
            changes: 0,
            peak: 0,
            peak_pages: 0,
            releasing: false,
            idle_since: None,
            closing: false,
        }
    }

    /// The part of the budget that pages may take.
    pub fn usable(&self) -> u64 {
        self.budget.saturating_sub(self.overhead.reserved())
    }

    fn limit(&self) -> u64 {
        self.usable().min(self.squeezed_to.unwrap_or(u64::MAX))
    }

    /// What is left for `user` if everyone else who can be evicted is.
    pub fn available_to(&self, user: OwnerId) -> u64 {
        let table = &self.table;
        let pinned = table.bytes(|buffer, page| {
            page.place != Place::Absent && !table.uses(user, buffer.owner) && table.is_pinned(buffer.owner)
        });
        self.usable().saturating_sub(pinned)
    }

    pub fn active_turns(&self) -> u32 {
        self.table.owners.values().map(|owner| owner.turns).sum()
    }

    pub fn refresh_contents(&mut self) {
        for (&buffer, entry) in &mut self.table.buffers {
            for (index, page) in entry.pages.iter_mut().enumerate() {
                // SAFETY: a buffer leaves the table, under this lock, before it is freed.
                page.contents = unsafe { PageId { buffer, index }.contents() };
            }
        }
    }

    /// Call on the thread that runs `owner`'s turn.
    pub fn refresh_kinds(&mut self, owner: OwnerId) {
        let state_is_cache = self.table[owner].is_one_shot;
        for (id, buffer) in
            self.table.buffers.iter_mut().filter(|(_, buffer)| buffer.owner == owner && buffer.kind != Kind::Pool)
        {
            // SAFETY: the buffer is alive as above, and only its owner's turns tag it.
            buffer.kind = unsafe { id.kind(state_is_cache) };
        }
    }

    pub fn host_available(&self) -> u64 {
        let held = self.table.bytes(|_, page| page.contents.has_host);
        host::memory().free.min(self.host_budget.map_or(u64::MAX, |budget| budget.saturating_sub(held)))
    }

    /// Fails if evicting `pages` would take more RAM than there is. Contents must be fresh.
    pub fn check_host(&self, pages: &[PageId]) -> Result<(), Failure> {
        let needed = planner::host_bytes(&self.table, pages);
        if needed > 0 && needed > self.host_available() { Err(Failure::HostMemory { needed }) } else { Ok(()) }
    }

    /// Fails if making room for `pages` would take more RAM than there is.
    pub fn check_host_to_fetch(&mut self, user: OwnerId, pages: &[PageId]) -> Result<(), Failure> {
        self.refresh_contents();
        let absent: u64 = pages
            .iter()
            .map(|&id| &self.table[id])
            .filter(|page| page.place == Place::Absent)
            .map(|page| page.size)
            .sum();
        let shortfall = (self.table.charged() + absent).saturating_sub(self.limit());
        let mut victims = planner::victims(&self.table, user, Urgency::Demand, shortfall).unwrap_or_default();
        victims.retain(|victim| !pages.contains(victim));
        self.check_host(&victims)
    }

    /// Of `user`'s kept pages and then `scratch`. `None` if all are there, or there is no RAM to make room with.
    pub fn plan_prefetch(&mut self, user: OwnerId, scratch: &[PageId]) -> Option<Prefetch> {
        let table = &self.table;
        let is_missing = table.buffers.values().any(|buffer| {
            !buffer.kind.is_scratch()
                && table.uses(user, buffer.owner)
                && buffer.pages.iter().any(|page| page.place != Place::Resident)
        });
        let pages =
            (is_missing || !table.are_resident(scratch)).then(|| [&table.kept_pages(user), scratch].concat())?;
        self.check_host_to_fetch(user, &pages).ok()?;
        Some(Prefetch { user, pages: pages.into() })
    }

    /// The scratch that `user`'s earlier calls used, or nothing if it does not fit beside the kept pages.
    pub fn known_scratch(&self, user: OwnerId) -> Vec<PageId> {
        let table = &self.table;
        let used = table
            .pages()
            .filter(|(_, buffer, page)| buffer.owner == user && buffer.kind.is_scratch() && page.first_use.is_some());
        let scratch: Vec<_> = used.map(|(id, _, _)| id).collect();
        let needed = table.size_of(&table.kept_pages(user)) + table.size_of(&scratch);
        if needed <= self.available_to(user) { scratch } else { Vec::new() }
    }

    pub fn next_move(&mut self) -> Option<Move> {
        for prefetch in [&mut self.prefetch, &mut self.handover] {
            while prefetch.as_mut().is_some_and(|list| {
                list.pages.pop_front_if(|id| !matches!(self.table[*id].place, Place::Absent | Place::Leaving)).is_some()
            }) {}
            prefetch.take_if(|list| list.pages.is_empty());
        }
        self.refresh_contents();
        self.next_chore()
            .or_else(|| planner::next_move(&self.table, self.limit(), self.wants().take(MOVERS)))
            .or_else(|| self.next_trim())
    }

    fn wants(&self) -> impl Iterator<Item = Want> {
        let leases = self.table.leases.iter().filter(|lease| lease.failure.is_none());
        let demands = leases.flat_map(|lease| {
            lease.pages.iter().map(|&page| Want { page, user: lease.user, urgency: Urgency::Demand })
        });
        let guesses = [(&self.prefetch, Urgency::Prefetch), (&self.handover, Urgency::Handover)].into_iter().flat_map(
            |(list, urgency)| {
                list.iter()
                    .flat_map(move |list| list.pages.iter().map(move |&page| Want { page, user: list.user, urgency }))
            },
        );
        let mut seen = Vec::new();
        demands.chain(guesses.filter(|want| self.table[want.page].leases == 0)).filter(move |want| {
            let is_new = self.table[want.page].place == Place::Absent && !seen.contains(&want.page);
            seen.extend(is_new.then_some(want.page));
            is_new
        })
    }

    fn next_chore(&mut self) -> Option<Move> {
        let table = &self.table;
        // A page that someone has started to use stays.
        self.chores
            .retain(|&(_, id)| table[id].leases == 0 && !matches!(table[id].place, Place::Absent | Place::Leaving));
        let ready = self.chores.iter().position(|&(_, id)| table[id].place == Place::Resident)?;
        Some(match self.chores.remove(ready)? {
            (Action::Snapshot, page) => Move { action: Action::Snapshot, page, user: OUTSIDER },
            (_, page) => Move::removing(table, page, OUTSIDER),
        })
    }

    /// After the budget has shrunk or the overhead has grown.
    pub fn next_trim(&self) -> Option<Move> {
        let staying = self.table.bytes(|_, page| !matches!(page.place, Place::Absent | Place::Leaving));
        let victims =
            (staying > self.usable()).then(|| planner::victims(&self.table, OUTSIDER, Urgency::Demand, 1))??;
        self.check_host(&victims).ok()?;
        Some(Move::removing(&self.table, victims[0], OUTSIDER))
    }

    /// With no move to make or wait for, fails a lease that nothing will ever make room for.
    pub fn fail_stuck_lease(&mut self) -> bool {
        let table = &self.table;
        let is_stuck =
            |index: &usize| table.leases[*index].failure.is_none() && !table.are_resident(&table.leases[*index].pages);
        let stuck: Vec<_> = (0..table.leases.len()).filter(is_stuck).collect();
        // A write can go to the host instead, and its thread may hold the very lease that is in the way.
        let impatient = stuck.iter().find(|&&index| matches!(table.leases[index].holder, Holder::Thread(_)));
        let youngest = stuck.last().filter(|_| stuck.len() == table.leases.len());
        let Some(&index) = impatient.or(youngest).filter(|_| !table.is_moving()) else {
            return false;
        };
        let (user, gave_way) = (table.leases[index].user, impatient.is_none() && stuck.len() > 1);
        self.table[user].gave_way |= gave_way;
        self.table.leases[index].failure = Some(Failure::NoRoom);
        true
    }

    /// Gives up on everything that is waiting for a move.
    pub fn fail_all(&mut self, failure: Failure) {
        for index in 0..self.table.leases.len() {
            if !self.table.are_resident(&self.table.leases[index].pages) {
                self.table.leases[index].failure = Some(failure);
            }
        }
        self.drop_guesses();
        self.chores.clear();
        self.chore_failure = Some(failure);
    }

    pub fn drop_guesses(&mut self) {
        (self.prefetch, self.handover) = (None, None);
    }

    /// Takes a buffer that is being freed off every list.
    pub fn withdraw(&mut self, buffer: BufferId) {
        for lease in &mut self.table.leases {
            lease.pages.retain(|page| page.buffer != buffer);
        }
        for list in self.prefetch.iter_mut().chain(&mut self.handover) {
            list.pages.retain(|page| page.buffer != buffer);
        }
        self.chores.retain(|(_, page)| page.buffer != buffer);
    }

    pub fn record_peak(&mut self) {
        self.peak_pages = self.peak_pages.max(self.table.charged());
        self.peak = self.peak.max(self.peak_pages + self.overhead.current);
    }
}
