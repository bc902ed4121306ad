//! Predicts from the past who runs next, and which pages a running call has finished with.

use alloc::vec::Vec;

use slotmap::SecondaryMap;

use crate::page::{Buffer, Kind, OwnerId, Page, PageId};
use crate::sums::Sum;
use crate::table::Table;

/// How many turns ahead the order is predicted. Whoever comes later is as good a victim as any.
const HORIZON: usize = 16;

/// One graph of one call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Position {
    call: u64,
    graph: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PageHistory {
    first_use: Option<u64>,
    last_use: Position,
    /// The last graph that used it in the call before, if that call went on without it.
    spent_after: Option<u32>,
}

impl PageHistory {
    pub fn was_used(self) -> bool {
        self.first_use.is_some()
    }

    /// Orders pages as their owner's calls first needed them.
    pub fn rank(self) -> u64 {
        self.first_use.unwrap_or(u64::MAX)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct OwnerHistory {
    /// Who ran next, the last time that someone else did.
    next: Option<OwnerId>,
    calls: u32,
    /// How many calls it has made in a row, and how many it made the time before.
    streak: u32,
    last_streak: u32,
    /// The latest graph on its pages, and the last graph of the call before that.
    latest: Position,
    previous: Position,
    handover: Handover,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Handover {
    #[default]
    Undecided,
    UnderWay,
    /// The call has ended, or has gone back to a page that it seemed to have finished with.
    Over,
}

#[derive(Debug, Default)]
pub struct History {
    owners: SecondaryMap<OwnerId, OwnerHistory>,
    last_user: Option<OwnerId>,
    pages_seen: u64,
}

impl History {
    pub fn add_owner(&mut self, id: OwnerId) {
        self.owners.insert(id, OwnerHistory::default());
    }

    pub fn remove_owner(&mut self, id: OwnerId) {
        self.owners.remove(id);
    }

    /// Counts pages in their owner's working set from now on.
    pub fn record_need(&mut self, table: &mut Table, pages: &[PageId]) {
        for &id in pages {
            if table.page(id).is_some_and(|(_, page)| !page.history.was_used()) {
                self.pages_seen += 1;
                table.edit_page(id, |page| page.history.first_use = Some(self.pages_seen));
            }
        }
    }

    /// Notes that a graph of the call with this serial number is about to run, and returns how to mark its pages.
    pub fn record_graph(&mut self, user: OwnerId, call: u64) -> impl FnMut(&mut Page) {
        if let Some(last) = self.last_user.replace(user).filter(|&last| last != user)
            && let Some(history) = self.owners.get_mut(last)
        {
            (history.next, history.last_streak, history.streak) = (Some(user), history.streak, 0);
        }
        let mut history = self.owners.get_mut(user);
        if let Some(history) = &mut history {
            if history.latest.call == call {
                history.latest.graph = history.latest.graph.saturating_add(1);
            } else {
                (history.previous, history.latest) = (history.latest, Position { call, graph: 0 });
                history.calls = history.calls.saturating_add(1);
                (history.streak, history.handover) = (history.streak.saturating_add(1), Handover::Undecided);
            }
        }
        move |page| history.iter_mut().for_each(|history| history.mark(&mut page.history))
    }

    /// How many of its calls have run a graph.
    pub fn calls_of(&self, user: OwnerId) -> u32 {
        self.owners.get(user).map_or(0, |history| history.calls)
    }

    pub fn record_call_end(&mut self, user: OwnerId) {
        if let Some(history) = self.owners.get_mut(user) {
            history.handover = Handover::Over;
        }
    }

    /// Decides, at each of `user`'s graphs, whether the weights that it has finished with may go
    /// to others before its call ends. Returns who should then be fetched.
    ///
    /// That pays when someone else will run next, and does not fit beside those weights anyway.
    pub fn consider_handover(&mut self, table: &Table, user: OwnerId, limit: u64) -> Option<OwnerId> {
        let history = *self.owners.get(user)?;
        let next = history.next.filter(|&next| table.has_owner(next))?;
        if history.handover == Handover::Undecided
            && history.latest.graph > 0
            && history.streak == history.last_streak
            && table.sum(Sum::Working) > limit
        {
            let spent = table
                .pages_in(user, |kind| kind == Kind::Weights)
                .filter(|(_, buffer, page)| history.is_spent(buffer, page));
            let spent: u64 = spent.map(|(_, _, page)| page.size).sum();
            if spent > 0 && table.demand([next].into_iter()) + spent > limit {
                self.owners[user].handover = Handover::UnderWay;
            }
        }
        self.is_handing_over(user).then_some(next)
    }

    pub fn is_handing_over(&self, user: OwnerId) -> bool {
        self.owners.get(user).is_some_and(|history| history.handover == Handover::UnderWay)
    }

    pub fn is_spent(&self, buffer: &Buffer, page: &Page) -> bool {
        self.owners.get(buffer.owner).is_some_and(|history| history.is_spent(buffer, page))
    }

    /// The others in the order in which they will probably run. Those missing have left the rotation.
    pub fn rotation_after(&self, user: Option<OwnerId>) -> Vec<OwnerId> {
        let next = |id| self.owners.get(id)?.next;
        let mut order = Vec::new();
        let mut current = user.map_or(self.last_user, next);
        while let Some(id) = current.filter(|&id| Some(id) != user && !order.contains(&id) && order.len() < HORIZON) {
            order.push(id);
            current = next(id);
        }
        order
    }
}

impl OwnerHistory {
    fn mark(&mut self, page: &mut PageHistory) {
        let last_use = core::mem::replace(&mut page.last_use, self.latest);
        if last_use.call != self.latest.call {
            let went_on = last_use.call == self.previous.call && last_use.graph < self.previous.graph;
            page.spent_after = went_on.then_some(last_use.graph);
        } else if page.spent_after.is_some_and(|last| self.latest.graph > last) {
            self.handover = Handover::Over;
        }
    }

    /// Whether the running call has used these weights for the last time, going by the call before.
    fn is_spent(&self, buffer: &Buffer, page: &Page) -> bool {
        buffer.kind == Kind::Weights
            && page.history.last_use.call == self.latest.call
            && page.history.spent_after.is_some_and(|last| self.latest.graph > last)
    }
}
