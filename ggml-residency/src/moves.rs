//! The moves that are under way, and what they have carried.

use alloc::vec::Vec;

use slotmap::SecondaryMap;

use crate::chores::ChoreId;
use crate::page::{Contents, OwnerId, PageId, Place};
use crate::table::Table;

/// What to do with a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Give it device memory, and fill that from its copy, from its file or with zeros.
    Restore,
    /// As `Restore`, but first read it from its file into a new copy in RAM, if there is RAM for one.
    CopyAndRestore,
    /// As `Restore`, with RAM in place of device memory.
    Spill,
    /// Bring its copy in RAM up to date, from its memory or its file.
    Snapshot,
    /// Snapshot it, and free its memory.
    Evict,
    /// The same, with no snapshot if its file still backs it.
    Drop,
    /// Free its memory, and forget its contents.
    Discard,
    /// Free its copy, if its file still backs it.
    FreeCopy,
}

/// One step for one page. No graph is using the page meanwhile, unless only its copy is freed.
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
    /// The page's file has changed, or cannot be read.
    Source,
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
    /// It only saves time or memory later.
    Upkeep,
}

#[derive(Clone, Copy, Debug)]
pub struct Flight {
    pub what: Move,
    pub reason: Reason,
    pub size: u64,
    owner: OwnerId,
    before: Contents,
    place_before: Place,
    was_blank: bool,
}

impl Flight {
    pub fn reads_file(&self) -> bool {
        self.what.step.makes_resident() && self.before.is_backed && !self.before.is_saved
    }
}

#[derive(Debug, Default)]
pub struct Moves {
    flights: Vec<Flight>,
    traffic: SecondaryMap<OwnerId, Traffic>,
}

impl Move {
    /// Takes a page off the device, with a copy only if its contents matter.
    pub fn removing(table: &Table, page: PageId) -> Self {
        let step = match table.page(page) {
            Some((buffer, _)) if table.is_disposable(buffer) => Step::Discard,
            Some((buffer, page)) if buffer.backs(page) && page.contents.is_dirty => Step::Drop,
            _ => Step::Evict,
        };
        Self { step, page }
    }
}

impl Step {
    /// A page's place during and after the step.
    fn places(self, before: Place) -> [Place; 2] {
        match self {
            Self::Restore | Self::CopyAndRestore | Self::Spill => [Place::Arriving, Place::Resident],
            Self::Snapshot | Self::FreeCopy if before == Place::Absent => [Place::Stocking, before],
            Self::Snapshot | Self::FreeCopy => [Place::Saving, before],
            Self::Evict | Self::Drop | Self::Discard => [Place::Leaving, Place::Absent],
        }
    }

    pub(crate) fn restores(self) -> bool {
        matches!(self, Self::Restore | Self::CopyAndRestore)
    }

    pub(crate) fn makes_resident(self) -> bool {
        self.restores() || self == Self::Spill
    }

    pub(crate) fn frees_memory(self) -> bool {
        matches!(self, Self::Evict | Self::Drop | Self::Discard)
    }
}

impl Moves {
    pub fn start(&mut self, table: &mut Table, what: Move, reason: Reason) {
        let Some((buffer, page)) = table.page(what.page) else {
            return;
        };
        self.flights.push(Flight {
            what,
            reason,
            size: page.size,
            owner: buffer.owner,
            before: page.contents,
            place_before: page.place,
            was_blank: buffer.is_blank(page),
        });
        table.edit_page(what.page, |page| {
            page.place = what.step.places(page.place)[0];
            if page.place == Place::Arriving {
                page.is_spilled = what.step == Step::Spill;
            }
            // The RAM counts from now, so that the next move does not count on it too.
            page.contents.has_host |= matches!(what.step, Step::Snapshot | Step::CopyAndRestore)
                || page.contents.is_dirty && what.step == Step::Evict;
        });
    }

    pub fn finish(&mut self, table: &mut Table, what: Move, has_succeeded: bool, contents: Contents) -> Option<Flight> {
        let flight = self.flights.swap_remove(self.flights.iter().position(|flight| flight.what == what)?);
        let (before, [_, after]) = (flight.place_before, what.step.places(flight.place_before));
        table.edit_page(what.page, |page| {
            (page.place, page.contents) = (if has_succeeded { after } else { before }, contents)
        });
        if let (Reason::User(user), true) = (flight.reason, has_succeeded)
            && let Some(traffic) = self.traffic.get_mut(user)
        {
            let bytes_if = |is_counted| if is_counted { flight.size } else { 0 };
            traffic.bytes_in += bytes_if(what.step.restores() && (flight.before.is_saved || flight.before.is_backed));
            traffic.bytes_out += bytes_if(what.step == Step::Evict && flight.before.is_dirty);
            traffic.bytes_evicted += bytes_if(what.step.frees_memory() && !flight.was_blank);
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
