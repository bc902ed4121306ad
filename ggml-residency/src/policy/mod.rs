//! The policy's public face: its settings, and the owners and buffers that it is told of.

mod progress;
mod questions;
mod requests;

use core::time::Duration;

pub use questions::{Holdings, Summary};

use crate::Time;
use crate::overhead::Allowances;
use crate::page::{BufferId, Contents, Kind, OwnerId, Page, PageId};
use crate::ram::HostBudget;
use crate::room::Budget;
use crate::spill::Spilling;
use crate::state::State;

/// What is fixed for a device's life.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The budget at the start.
    pub budget: Budget,
    /// The RAM for copies, spilled pages and what the application stores.
    pub host_budget: HostBudget,
    /// What the budget sets aside.
    pub allowances: Allowances,
    /// How long a busy user runs while another waits for its memory.
    pub time_slice: Duration,
    /// After how long without a call the device is released.
    pub release_after: Option<Duration>,
    /// Whether a release may end the device's context.
    pub may_reset: bool,
    /// Whether the device's memory is the host's RAM.
    pub is_unified: bool,
    /// Whether freeing device memory waits for running graphs and copies. All the room for a turn is then made before it starts.
    pub freeing_waits: bool,
    /// The most moves at once.
    pub movers: usize,
    /// The same while pages are read from files. It is at least `movers`.
    pub readers: usize,
}

/// The residency of one device.
#[derive(Debug)]
pub struct Policy(State);

/// Owners and their buffers.
impl Policy {
    /// A sleeping device with nothing on it.
    pub fn new(settings: Settings) -> Self {
        Self(State::new(settings))
    }

    /// The owner of what has no other. Its scratch is never dropped.
    pub fn outsider(&self) -> OwnerId {
        self.0.table.outsider()
    }

    /// A new owner, whose graphs also use its parent's buffers.
    pub fn add_owner(&mut self, parent: Option<OwnerId>) -> OwnerId {
        let id = self.0.table.add_owner(parent);
        self.0.history.add_owner(id);
        self.0.moves.add_owner(id);
        id
    }

    /// Any buffers that it still has go to the outsider.
    pub fn remove_owner(&mut self, id: OwnerId) {
        self.0.table.remove_owner(id);
        self.0.history.remove_owner(id);
        self.0.room.overhead.forget(id);
        self.0.fetches.stop(id);
        self.0.seats.vacate(id);
    }

    /// Lets an owner's graphs use RAM for what does not fit on the device. Call it only if the device can.
    pub fn allow_spilling(&mut self, id: OwnerId) {
        if self.0.table.spilling(id) == Spilling::Never {
            self.0.table.set_spilling(id, Spilling::BeyondBudget);
        }
    }

    /// Counts this much RAM, which the application keeps outside pages, in place of what it last said.
    pub fn set_stored(&mut self, bytes: u64) {
        self.0.ram.stored = bytes;
    }

    /// A new buffer of `size` bytes, whose pages are absent and hold zeros.
    pub fn add_buffer(
        &mut self,
        owner: OwnerId,
        kind: Kind,
        size: u64,
        page_sizes: impl Iterator<Item = u64>,
    ) -> BufferId {
        self.0.table.add_buffer(owner, kind, size, page_sizes.map(|size| Page { size, ..Page::default() }).collect())
    }

    /// Call when [`Chore::Close`](crate::Chore::Close) has ended and the buffer's memory has been freed.
    pub fn remove_buffer(&mut self, id: BufferId) {
        self.0.table.remove_buffer(id);
    }

    /// Corrects what a buffer holds.
    pub fn set_kind(&mut self, id: BufferId, kind: Kind) {
        if self.kind_of(id) != Some(kind) {
            self.0.table.edit_buffer(id, |buffer| buffer.kind = kind);
        }
    }

    /// Call when anything but a move has changed where a page's contents are.
    pub fn set_contents(&mut self, id: PageId, contents: Contents) {
        self.0.table.edit_page(id, |page| page.contents = contents);
    }

    /// Keeps whatever an owner and its parent have on the device there, unless a chore names it.
    /// Pin it while a [restore](crate::Purpose::Restore) lease is ready.
    pub fn set_pinned(&mut self, now: Time, id: OwnerId, is_pinned: bool) {
        self.0.table.set_pinned(id, is_pinned);
        self.record_activity(now);
    }

    /// Starts the wait for an idle release again.
    pub fn record_activity(&mut self, now: Time) {
        self.0.idle_since = Some(now);
    }
}
