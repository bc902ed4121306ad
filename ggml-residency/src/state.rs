//! The parts of the policy, for the steps that need several at once.

use crate::Time;
use crate::calls::{Caller, Calls};
use crate::chores::{Chores, Job};
use crate::device::Device;
use crate::fetches::Fetches;
use crate::history::History;
use crate::leases::{Lease, LeaseId, Leases};
use crate::moves::Moves;
use crate::policy::Settings;
use crate::ram::Ram;
use crate::refusal::Refusal;
use crate::room::Room;
use crate::seats::Seats;
use crate::spill;
use crate::sums::Sum;
use crate::table::Table;
use crate::victims::Victims;

#[derive(Debug)]
pub struct State {
    pub settings: Settings,
    pub table: Table,
    pub history: History,
    pub room: Room,
    pub ram: Ram,
    pub calls: Calls,
    pub seats: Seats,
    pub leases: Leases,
    pub fetches: Fetches,
    pub chores: Chores,
    pub moves: Moves,
    pub device: Device,
    /// A granted lease can get no further until others end, so no more are granted.
    pub is_stalled: bool,
    /// The driver has failed, so nothing is evicted unasked before this.
    pub trims_resume: Time,
    pub idle_since: Option<Time>,
}

impl State {
    pub fn new(settings: Settings) -> Self {
        let (history, calls, leases, chores, moves, device, is_stalled, trims_resume, idle_since) = Default::default();
        Self {
            settings,
            table: Table::new(settings.is_unified),
            room: Room::new(settings.budget, settings.allowances),
            ram: Ram::new(settings.host_budget),
            seats: Seats::new(settings.time_slice),
            history,
            calls,
            leases,
            fetches: Fetches::new(settings.freeing_waits),
            chores,
            moves,
            device,
            is_stalled,
            trims_resume,
            idle_since,
        }
    }

    /// What pages may take now.
    pub fn limit(&self) -> u64 {
        let user = self.seats.users().next().or(self.room.lingering_user());
        let limit = self.room.limit(self.table.demand(user.into_iter()));
        let before_spilling = user.and_then(|user| spill::limit(self, user)).unwrap_or(u64::MAX);
        limit.min(before_spilling)
    }

    pub fn victims(&self) -> Victims<'_> {
        Victims { table: &self.table, history: &self.history, seats: &self.seats }
    }

    /// Whether nothing is under way that could make room.
    pub fn is_still(&self) -> bool {
        self.moves.flights().is_empty() && self.table.sum(Sum::Leaving) == 0 && !self.device.host.is_pending()
    }

    /// Whether someone holds pages and is waiting for nothing, and so will let go of them.
    pub fn has_running_holder(&self) -> bool {
        self.leases.holders().any(|caller| !self.is_blocked(caller))
    }

    fn is_blocked(&self, caller: Caller) -> bool {
        self.leases.all().any(|(_, lease)| lease.asker.caller == caller && lease.is_waiting())
            || self.is_trimming(caller)
    }

    fn is_trimming(&self, caller: Caller) -> bool {
        self.chores.iter().any(|(_, chore)| chore.caller == Some(caller) && matches!(chore.job, Job::Trim))
    }

    pub fn refuse(&mut self, id: LeaseId, refusal: Refusal) {
        self.seats.withdraw(id);
        self.leases.refuse(id, refusal);
    }

    /// Refuses the chosen leases, of those that are waiting.
    pub fn refuse_waiting(&mut self, refusal: Refusal, is_chosen: impl Fn(&Lease) -> bool) {
        while let Some(id) = self.first_waiting(&is_chosen) {
            self.refuse(id, refusal);
        }
    }

    pub fn first_waiting(&self, is_chosen: impl Fn(&Lease) -> bool) -> Option<LeaseId> {
        self.leases.all().find(|(_, lease)| lease.is_waiting() && is_chosen(lease)).map(|(id, _)| id)
    }
}
