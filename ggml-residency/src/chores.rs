//! Work that the application asks for outright.

use alloc::vec::Vec;
use core::task::Poll;
use core::time::Duration;

use slotmap::SlotMap;

use crate::Time;
use crate::calls::Caller;
use crate::moves::{Move, Reason, Step};
use crate::page::{BufferId, OwnerId, PageId, Place};
use crate::refusal::Refusal;
use crate::table::Table;

slotmap::new_key_type! {
    /// A chore that has begun.
    pub struct ChoreId;
}

/// Work that the application waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    /// Reads the free RAM, and the free memory of a shared device. Chores that check for RAM
    /// before they evict go by the latest reading.
    Survey,
    /// Creates the device's context.
    Wake,
    /// Evicts an owner's pages, pinned or not, apart from those that are leased.
    Park(OwnerId),
    /// Evicts all that is not pinned, leased or used by this owner.
    ClearFor(OwnerId),
    /// Frees copies of weights until this much more RAM may be taken.
    FreeHost(u64),
    /// Waits until no call is running, evicts everything, and ends the context if that is allowed.
    Release,
    /// Fixes the budget for all leases from now on, and waits until the pages keep to it.
    SetBudget(u64),
    /// Sets aside this much for a library to take on an owner's behalf, and waits until there is room.
    Announce(OwnerId, u64),
    /// Stops all use of a buffer, and waits for its moves. Then free it, and call `Policy::remove_buffer`.
    Close(BufferId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    Nothing,
    /// The context ends if no page is left. Leased pages are an error unless nobody is waiting for the result.
    Reset,
}

#[derive(Debug)]
pub enum Job {
    /// Waits for the readings with these numbers.
    Survey {
        device: u64,
        host: u64,
    },
    Wake,
    /// Takes pages from the end of the list.
    Move {
        is_snapshot: bool,
        pages: Vec<PageId>,
        sequel: Sequel,
    },
    /// Waits for a moment with no running call, before a release. First it lets the calls up to
    /// `last_call` end. Then it holds back later ones while the rest end, but only for `patience`,
    /// after which it starts over with twice as much.
    Drain {
        last_call: u64,
        patience: Duration,
        holds_until: Option<Time>,
    },
    Reset,
    Trim,
    FreeHost(u64),
    Close(BufferId),
    Done(Result<(), Refusal>),
}

#[derive(Debug)]
pub struct Entry {
    /// `None` for one that nobody polls, such as the release of an idle device.
    pub caller: Option<Caller>,
    pub job: Job,
}

#[derive(Debug, Default)]
pub struct Chores {
    chores: SlotMap<ChoreId, Entry>,
    /// Oldest first.
    order: Vec<ChoreId>,
}

impl Job {
    pub fn is_release(&self) -> bool {
        matches!(self, Self::Drain { .. } | Self::Move { sequel: Sequel::Reset, .. } | Self::Reset)
    }

    /// Whether it keeps the call with this serial number from starting.
    pub fn holds_back(&self, call: u64) -> bool {
        match self {
            Self::Drain { last_call, holds_until, .. } => holds_until.is_some() && call > *last_call,
            _ => self.is_release(),
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        if let Self::Drain { holds_until, .. } = self { *holds_until } else { None }
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }

    /// Strikes off the pages that need no move, and returns the move for the next that is not moving already.
    pub fn next_move(&mut self, table: &Table) -> Option<Move> {
        let Self::Move { is_snapshot, pages, .. } = self else {
            return None;
        };
        let mut index = pages.len();
        while index > 0 {
            index -= 1;
            match table.page(pages[index]) {
                Some((_, page)) if page.place.is_moving() => {}
                Some((buffer, page))
                    if page.place == Place::Resident
                        && page.leases == 0
                        && (page.contents.is_dirty || !*is_snapshot)
                        && (table.is_disposable(buffer) || !table.is_unified()) =>
                {
                    let (page, last) = (pages[index], pages.len() - 1);
                    pages.swap(index, last);
                    return Some(if *is_snapshot {
                        Move { step: Step::Snapshot, page }
                    } else {
                        Move::removing(table, page)
                    });
                }
                _ => _ = pages.swap_remove(index),
            }
        }
        None
    }

    /// Strikes off the page of the latest [`Self::next_move`].
    pub fn strike(&mut self) {
        if let Self::Move { pages, .. } = self {
            pages.pop();
        }
    }
}

impl Chores {
    pub fn begin(&mut self, caller: Option<Caller>, job: Job) -> ChoreId {
        let id = self.chores.insert(Entry { caller, job });
        self.order.push(id);
        id
    }

    pub fn end(&mut self, id: ChoreId) {
        self.chores.remove(id);
        self.order.retain(|&other| other != id);
    }

    pub fn poll(&self, id: ChoreId) -> Poll<Result<(), Refusal>> {
        match self.chores.get(id).map(|entry| &entry.job) {
            None => Poll::Ready(Err(Refusal::Cancelled)),
            Some(Job::Done(result)) => Poll::Ready(*result),
            Some(_) => Poll::Pending,
        }
    }

    /// The chore at this position, from the oldest.
    pub fn nth(&mut self, index: usize) -> Option<(ChoreId, &mut Entry)> {
        self.order.get(index).map(|&id| (id, &mut self.chores[id]))
    }

    pub fn set_job(&mut self, id: ChoreId, job: Job) {
        if let Some(entry) = self.chores.get_mut(id) {
            entry.job = job;
        }
    }

    /// Ends those that `is_chosen` picks with this result.
    pub fn finish(&mut self, result: Result<(), Refusal>, is_chosen: impl Fn(ChoreId, &Entry) -> bool) {
        for (id, entry) in &mut self.chores {
            if !entry.job.is_done() && is_chosen(id, entry) {
                entry.job = Job::Done(result);
            }
        }
    }

    /// Has the chore that a failed move was for try that page again.
    pub fn put_back(&mut self, reason: Reason, page: PageId) {
        if let Reason::Chore(id) = reason
            && let Some(Entry { job: Job::Move { pages, .. }, .. }) = self.chores.get_mut(id)
        {
            pages.push(page);
        }
    }

    pub fn forget_unattended(&mut self) {
        self.chores.retain(|_, entry| entry.caller.is_some() || !entry.job.is_done());
        self.order.retain(|&id| self.chores.contains_key(id));
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (ChoreId, &Entry)> {
        self.order.iter().map(|&id| (id, &self.chores[id]))
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}
