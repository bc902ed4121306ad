//! What the policy can be asked.

use core::task::Poll;

use super::Policy;
use crate::calls::{Call, CallId};
use crate::chores::ChoreId;
use crate::device::Power;
use crate::leases::{Lease, LeaseId};
use crate::moves::Traffic;
use crate::page::{BufferId, Kind, OwnerId, PageId};
use crate::refusal::Refusal;
use crate::seats::Asker;
use crate::state::State;
use crate::sums::Sum;

/// The whole device at one moment, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// The budget as it stands.
    pub budget: u64,
    /// The part of it that is set aside.
    pub reserved: u64,
    /// The pages, and the rest as last measured.
    pub held: u64,
    /// The most that has been held.
    pub peak: u64,
    /// The RAM that counts against its budget.
    pub host: u64,
    /// Whether the budget follows what other programs leave.
    pub is_shared: bool,
    /// Whether the device is ready for work.
    pub is_awake: bool,
    /// Whether the device has a context. One that is being ended counts until it is gone.
    pub has_context: bool,
    /// Whether `reserved` goes by the context's real size, and not by an upper bound.
    pub is_context_measured: bool,
}

/// One owner's pages, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Holdings {
    /// Those on the device.
    pub resident: u64,
    /// Those with a copy in RAM.
    pub copied: u64,
    /// Those that graphs read from RAM.
    pub spilled: u64,
    /// Those that are only in their file.
    pub on_disk: u64,
}

/// Questions.
impl Policy {
    /// Whether the call may go ahead.
    pub fn poll_call(&self, id: CallId) -> Poll<Result<(), Refusal>> {
        self.0.calls.poll(id)
    }

    /// Whether a [turn](crate::Purpose::Turn) lease would be granted at once and would change nothing.
    pub fn has_turn(&self, id: CallId) -> bool {
        let State { calls, seats, table, .. } = &self.0;
        calls.get(id).is_some_and(|&Call { caller, user, priority, runs_alone, is_cancelled, is_dormant, .. }| {
            let is_seated = seats.is_undisputed(Asker { user, caller, priority, runs_alone });
            is_seated && !is_cancelled && !is_dormant && table.family_sum(user, Sum::Missing) == 0
        })
    }

    /// Whether the lease is granted, and these of its pages have arrived. With none, whether it is granted.
    pub fn poll_pages(&self, id: LeaseId, pages: &[PageId]) -> Poll<Result<(), Refusal>> {
        self.0.leases.poll(id, &self.0.table, |_| pages)
    }

    /// Whether the lease is granted, and all its pages have arrived.
    pub fn poll_lease(&self, id: LeaseId) -> Poll<Result<(), Refusal>> {
        self.0.leases.poll(id, &self.0.table, Lease::awaited)
    }

    /// Whether another caller has pages, so that this lease could yet have to give way.
    pub fn has_company(&self, id: LeaseId) -> bool {
        self.0.leases.get(id).is_some_and(|lease| self.0.leases.has_company(lease.asker.caller))
    }

    /// Whether the chore has ended.
    pub fn poll_chore(&self, id: ChoreId) -> Poll<Result<(), Refusal>> {
        self.0.chores.poll(id)
    }

    /// The RAM that writing to these pages would newly take. [`Chore::FreeHost`](crate::Chore::FreeHost) finds it.
    pub fn host_write_cost(&self, pages: &[PageId]) -> u64 {
        self.0.table.bytes(pages, |_, page| !page.place.has_memory() && !page.contents.has_host)
    }

    /// What `user` can have if all others that can be evicted are, with or without a shared device's headroom.
    pub fn available_to(&self, user: OwnerId, takes_headroom: bool) -> u64 {
        let State { table, room, .. } = &self.0;
        let budget = if takes_headroom { room.with_headroom() } else { room.budget() };
        room.for_pages(budget).saturating_sub(table.pinned_by_others(user))
    }

    /// The whole device.
    pub fn summary(&self) -> Summary {
        let State { table, room, ram, device, .. } = &self.0;
        let held = table.sum(Sum::Charged) + room.overhead.current();
        Summary {
            budget: room.budget(),
            reserved: room.overhead.reserved(),
            held,
            peak: device.peak().max(held),
            host: ram.taken(table),
            is_shared: room.is_shared(),
            is_awake: device.power() == Power::Awake,
            has_context: matches!(device.power(), Power::Awake | Power::Resetting),
            is_context_measured: room.overhead.is_context_measured(),
        }
    }

    /// One owner's pages.
    pub fn holdings(&self, owner: OwnerId) -> Holdings {
        let [resident, copied, spilled, on_disk] =
            [Sum::Charged, Sum::Copied, Sum::Spilled, Sum::Uncopied].map(|sum| self.0.table.sum_of(owner, sum));
        Holdings { resident, copied, spilled, on_disk }
    }

    /// Each of an owner's buffers, with its kind and size. Of a cache, only the pages with contents count.
    pub fn buffers_of(&self, owner: OwnerId) -> impl Iterator<Item = (BufferId, Kind, u64)> {
        self.0.table.buffers_of(owner).map(|(id, buffer)| {
            let used = buffer.pages.iter().filter(|page| !buffer.is_blank(page)).map(|page| page.size);
            (id, buffer.kind, if buffer.kind == Kind::Cache { used.sum() } else { buffer.size })
        })
    }

    /// What a buffer holds.
    pub fn kind_of(&self, buffer: BufferId) -> Option<Kind> {
        self.0.table.buffer(buffer).map(|buffer| buffer.kind)
    }

    /// The part of what is reserved that would be freed with its owners.
    pub fn reserved_for_owners(&self) -> u64 {
        self.0.room.overhead.announced()
    }

    /// A buffer's owner.
    pub fn owner_of(&self, buffer: BufferId) -> Option<OwnerId> {
        self.0.table.buffer(buffer).map(|buffer| buffer.owner)
    }

    /// Whether no page is moving.
    pub fn is_still(&self) -> bool {
        self.0.is_still()
    }

    /// What has been moved for `user` since this was last called.
    pub fn take_traffic(&mut self, user: OwnerId) -> Traffic {
        self.0.moves.traffic(user).map(core::mem::take).unwrap_or_default()
    }
}
