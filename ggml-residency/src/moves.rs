//! The moves that are under way, and what they have carried.

use alloc::vec::Vec;

use slotmap::SecondaryMap;

use crate::chores::ChoreId;
use crate::page::{Contents, OwnerId, PageId, Place};
use crate::table::Table;

/// What to do with a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Give it device memory, and fill that from its copy or with zeros.
    Restore,
    /// Bring its copy in RAM up to date.
    Snapshot,
    /// Snapshot it, and free its device memory.
    Evict,
    /// Free its device memory, and forget its contents.
    Discard,
}

/// One step for one page. No lease is using the page meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    /// What to do.
    pub step: Step,
    /// With which page.
    pub page: PageId,
}

/// Why a move left its page as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveFailure {
    /// There was no device memory for a restore, or no RAM for a copy.
    NoMemory,
    /// The driver failed.
    Driver,
}

/// What was moved so that an owner could run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Bytes copied to the device.
    pub bytes_in: u64,
    /// Bytes copied to RAM.
    pub bytes_out: u64,
    /// Bytes that left the device, with or without a copy.
    pub bytes_evicted: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    User(OwnerId),
    Chore(ChoreId),
    Trim,
}

#[derive(Clone, Copy, Debug)]
pub struct Flight {
    pub what: Move,
    pub reason: Reason,
    pub size: u64,
    owner: OwnerId,
    before: Contents,
}

#[derive(Debug, Default)]
pub struct Moves {
    flights: Vec<Flight>,
    traffic: SecondaryMap<OwnerId, Traffic>,
}

impl Move {
    /// Takes a page off the device, with a copy only if its contents matter.
    pub fn removing(table: &Table, page: PageId) -> Self {
        let is_disposable = table.page(page).is_some_and(|(buffer, _)| table.is_disposable(buffer));
        Self { step: if is_disposable { Step::Discard } else { Step::Evict }, page }
    }
}

impl Step {
    /// A page's place before, during and after the step.
    fn places(self) -> [Place; 3] {
        match self {
            Self::Restore => [Place::Absent, Place::Arriving, Place::Resident],
            Self::Snapshot => [Place::Resident, Place::Saving, Place::Resident],
            Self::Evict | Self::Discard => [Place::Resident, Place::Leaving, Place::Absent],
        }
    }
}

impl Moves {
    pub fn start(&mut self, table: &mut Table, what: Move, reason: Reason) {
        let Some((buffer, page)) = table.page(what.page) else {
            return;
        };
        self.flights.push(Flight { what, reason, size: page.size, owner: buffer.owner, before: page.contents });
        table.edit_page(what.page, |page| {
            page.place = what.step.places()[1];
            // The RAM counts from now, so that the next move does not count on it too.
            page.contents.has_host |= page.contents.is_dirty && matches!(what.step, Step::Snapshot | Step::Evict);
        });
    }

    pub fn finish(&mut self, table: &mut Table, what: Move, has_succeeded: bool, contents: Contents) -> Option<Flight> {
        let flight = self.flights.swap_remove(self.flights.iter().position(|flight| flight.what == what)?);
        let [before, _, after] = what.step.places();
        table.edit_page(what.page, |page| {
            (page.place, page.contents) = (if has_succeeded { after } else { before }, contents)
        });
        if let (Reason::User(user), true) = (flight.reason, has_succeeded)
            && let Some(traffic) = self.traffic.get_mut(user)
        {
            let bytes_if = |is_counted| if is_counted { flight.size } else { 0 };
            traffic.bytes_in += bytes_if(what.step == Step::Restore && flight.before.is_saved);
            traffic.bytes_out += bytes_if(what.step == Step::Evict && flight.before.is_dirty);
            traffic.bytes_evicted += bytes_if(after == Place::Absent);
        }
        Some(flight)
    }

    pub fn flights(&self) -> &[Flight] {
        &self.flights
    }

    pub fn is_discarding(&self, owner: OwnerId) -> bool {
        self.flights.iter().any(|flight| flight.owner == owner && flight.what.step == Step::Discard)
    }

    pub fn add_owner(&mut self, id: OwnerId) {
        self.traffic.insert(id, Traffic::default());
    }

    pub fn traffic(&mut self, id: OwnerId) -> Option<&mut Traffic> {
        self.traffic.get_mut(id)
    }
}
