//! Requests for pages to be resident, and to stay so.

use alloc::vec::Vec;
use core::task::Poll;

use slotmap::SlotMap;

use crate::calls::{CallId, Caller};
use crate::page::{OwnerId, Page, PageId};
use crate::refusal::Refusal;
use crate::seats::Asker;
use crate::sums::Sum;
use crate::table::Table;

slotmap::new_key_type! {
    /// A request for pages. Once it is granted, they stay on the device until it ends.
    pub struct LeaseId;
}

/// What a lease is for, which decides how it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Waits for the user's turn, and starts fetching what it will need. It has no pages.
    Turn,
    /// Waits for the user's turn, and for room.
    Graph,
    /// Memory that a running graph has added. It goes ahead of all that have not started.
    Growth,
    /// A read or write, which is refused rather than made to wait for others.
    Copy,
    /// Waits as a graph does, for the weights and state of the user and its parent. The policy lists the pages.
    Restore,
}

impl Purpose {
    pub(crate) fn takes_a_turn(self) -> bool {
        matches!(self, Self::Turn | Self::Graph | Self::Restore)
    }
}

#[derive(Debug)]
pub struct Lease {
    pub asker: Asker,
    pub call: Option<CallId>,
    pub purpose: Purpose,
    pub pages: Vec<PageId>,
    /// The budget when it was granted, which it may go on using if the budget shrinks.
    pub granted_under: Option<u64>,
    pub refusal: Option<Refusal>,
    /// Those of a restore's pages that were absent when it was granted.
    pub were_absent: Vec<PageId>,
    pub has_retried_device: bool,
    pub has_retried_host: bool,
    /// How many pages, from the first on, have arrived.
    arrived: usize,
}

impl Lease {
    pub fn new(asker: Asker, call: Option<CallId>, purpose: Purpose, pages: Vec<PageId>) -> Self {
        let (granted_under, refusal, were_absent, has_retried_device, has_retried_host, arrived) = Default::default();
        Self {
            asker,
            call,
            purpose,
            pages,
            granted_under,
            refusal,
            were_absent,
            has_retried_device,
            has_retried_host,
            arrived,
        }
    }

    pub fn is_granted(&self) -> bool {
        self.granted_under.is_some()
    }

    /// Whether its caller cannot go on yet.
    pub fn is_waiting(&self) -> bool {
        self.refusal.is_none() && !(self.is_granted() && self.awaited().is_empty())
    }

    /// The pages from the first that has not arrived.
    pub fn awaited(&self) -> &[PageId] {
        &self.pages[self.arrived..]
    }

    /// What granting it would add to the pages that cannot leave.
    pub fn added_bytes(&self, table: &Table) -> u64 {
        table.bytes(&self.pages, |buffer, page| {
            page.leases == 0 && !page.should_spill && !table.is_kept_by_pin(buffer, page)
        })
    }

    fn count_arrivals(&mut self, table: &Table) {
        self.arrived += self.awaited().iter().take_while(|&&id| has_arrived(table, id)).count();
    }
}

/// A page that has been freed is not waited for.
fn has_arrived(table: &Table, id: PageId) -> bool {
    table.page(id).is_none_or(|(_, page)| page.has_arrived())
}

/// Fails if `user` could not have these pages even with the device to itself.
pub fn check_alone(table: &Table, user: OwnerId, pages: &[PageId], most: u64) -> Result<(), Refusal> {
    let unpinned = table.bytes(pages, |buffer, page| !page.should_spill && !table.is_kept_by_pin(buffer, page));
    let needed = unpinned + table.family_sum(user, Sum::Pinned);
    let available = most.saturating_sub(table.pinned_by_others(user));
    if unpinned > 0 && needed > available { Err(Refusal::OverBudget { needed, available }) } else { Ok(()) }
}

#[derive(Debug, Default)]
pub struct Leases {
    leases: SlotMap<LeaseId, Lease>,
    /// Not yet looked at, oldest first.
    new: Vec<LeaseId>,
    /// Oldest first.
    granted: Vec<LeaseId>,
}

impl Leases {
    pub fn add(&mut self, lease: Lease) -> LeaseId {
        let id = self.leases.insert(lease);
        self.new.push(id);
        id
    }

    pub fn get(&self, id: LeaseId) -> Option<&Lease> {
        self.leases.get(id)
    }

    pub fn get_mut(&mut self, id: LeaseId) -> Option<&mut Lease> {
        self.leases.get_mut(id)
    }

    /// Takes the oldest new lease that `is_ready` accepts.
    pub fn take_new(&mut self, is_ready: impl Fn(&Lease) -> bool) -> Option<LeaseId> {
        Some(self.new.remove(self.new.iter().position(|&id| is_ready(&self.leases[id]))?))
    }

    pub fn grant(&mut self, id: LeaseId, table: &mut Table, budget: u64, mut mark: impl FnMut(&mut Page)) {
        let lease = &mut self.leases[id];
        table.edit_pages(&lease.pages, |page| {
            page.leases += 1;
            mark(page);
        });
        if lease.purpose == Purpose::Restore {
            lease.were_absent = lease.pages.iter().copied().filter(|&id| !has_arrived(table, id)).collect();
        }
        lease.granted_under = Some(budget);
        lease.count_arrivals(table);
        self.granted.push(id);
    }

    /// A granted lease keeps its pages until it ends, since its graph may have started.
    pub fn refuse(&mut self, id: LeaseId, refusal: Refusal) {
        self.new.retain(|&other| other != id);
        if let Some(lease) = self.leases.get_mut(id) {
            lease.refusal.get_or_insert(refusal);
        }
    }

    pub fn end(&mut self, id: LeaseId, table: &mut Table) -> Option<Lease> {
        let lease = self.leases.remove(id)?;
        self.new.retain(|&other| other != id);
        self.granted.retain(|&other| other != id);
        if lease.is_granted() {
            table.edit_pages(&lease.pages, |page| page.leases -= 1);
        }
        Some(lease)
    }

    /// Calls `on_complete` for each lease whose last page has now arrived.
    pub fn count_arrivals(&mut self, table: &Table, mut on_complete: impl FnMut(&Lease)) {
        for &id in &self.granted {
            let lease = &mut self.leases[id];
            if lease.is_waiting() {
                lease.count_arrivals(table);
                if !lease.is_waiting() {
                    on_complete(lease);
                }
            }
        }
    }

    /// Ready once it is granted and those of its pages that `pages` chooses have arrived.
    pub fn poll<'a>(
        &'a self,
        id: LeaseId,
        table: &Table,
        pages: impl FnOnce(&'a Lease) -> &'a [PageId],
    ) -> Poll<Result<(), Refusal>> {
        match self.leases.get(id) {
            None => Poll::Ready(Err(Refusal::Cancelled)),
            Some(Lease { refusal: Some(refusal), .. }) => Poll::Ready(Err(*refusal)),
            Some(lease) if lease.is_granted() && pages(lease).iter().all(|&id| has_arrived(table, id)) => {
                Poll::Ready(Ok(()))
            }
            Some(_) => Poll::Pending,
        }
    }

    /// Whether this caller has pages that others may be waiting for.
    pub fn is_holding(&self, caller: Caller) -> bool {
        self.holders().any(|holder| holder == caller)
    }

    /// Whether another caller has pages.
    pub fn has_company(&self, caller: Caller) -> bool {
        self.holders().any(|holder| holder != caller)
    }

    /// The caller of each granted lease that has pages, oldest first.
    pub fn holders(&self) -> impl Iterator<Item = Caller> {
        self.granted().filter(|(_, lease)| !lease.pages.is_empty()).map(|(_, lease)| lease.asker.caller)
    }

    pub fn all(&self) -> impl Iterator<Item = (LeaseId, &Lease)> {
        self.leases.iter()
    }

    /// Oldest first.
    pub fn granted(&self) -> impl DoubleEndedIterator<Item = (LeaseId, &Lease)> + Clone {
        self.granted.iter().map(|&id| (id, &self.leases[id]))
    }

    /// Those that are granted and still wait for pages, oldest first.
    pub fn fetching(&self) -> impl DoubleEndedIterator<Item = (LeaseId, &Lease)> + Clone {
        self.granted().filter(|(_, lease)| lease.is_waiting())
    }
}
