//! Pages that are fetched before anyone waits for them. Each is tried once.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::page::{OwnerId, PageId, Place};
use crate::sums::Sum;
use crate::table::Table;
use crate::victims::Reach;

#[derive(Debug)]
pub struct Fetch {
    pub user: OwnerId,
    pub reach: Reach,
    pub pages: VecDeque<PageId>,
}

/// At most one for each user, the most pressing first.
#[derive(Debug)]
pub struct Fetches {
    list: Vec<Fetch>,
    /// Whether a turn fetches the scratch that earlier calls used too, so that no room has to be made for it later.
    includes_scratch: bool,
}

impl Fetches {
    pub fn new(includes_scratch: bool) -> Self {
        Self { list: Vec::new(), includes_scratch }
    }

    /// Fetches what `user` keeps between calls. That outdates what was being fetched for those without a seat.
    pub fn start(&mut self, table: &Table, user: OwnerId, is_seated: impl Fn(OwnerId) -> bool) {
        if table.family_sum(user, Sum::Missing) > 0
            && !self.list.iter().any(|fetch| fetch.user == user && fetch.reach == Reach::Idle)
        {
            let pages = table.in_order_of_use(user, |buffer, page| {
                !buffer.kind.is_scratch() || self.includes_scratch && page.history.was_used()
            });
            self.replace(user, pages, is_seated);
        }
    }

    /// The same, and then the scratch that its earlier calls used, if that fits too.
    pub fn start_with_scratch(
        &mut self,
        table: &Table,
        user: OwnerId,
        limit: u64,
        is_seated: impl Fn(OwnerId) -> bool,
    ) {
        let mut pages = table.in_order_of_use(user, |buffer, _| !buffer.kind.is_scratch());
        if table.demand([user].into_iter()) <= limit {
            pages.extend(
                table.in_order_of_use(user, |buffer, page| buffer.kind.is_scratch() && page.history.was_used()),
            );
        }
        self.replace(user, pages, is_seated);
    }

    fn replace(&mut self, user: OwnerId, pages: Vec<PageId>, is_seated: impl Fn(OwnerId) -> bool) {
        self.list.retain(|fetch| fetch.user != user && fetch.reach == Reach::Idle && is_seated(fetch.user));
        self.list.push(Fetch { user, reach: Reach::Idle, pages: pages.into() });
    }

    /// Fetches for the user that will probably run next, into the room that the running call has finished with.
    pub fn start_handover(&mut self, table: &Table, user: OwnerId) {
        if table.family_sum(user, Sum::Missing) > 0 && !self.list.iter().any(|fetch| fetch.user == user) {
            self.list.retain(|fetch| fetch.reach != Reach::Spent);
            let pages = table.in_order_of_use(user, |buffer, _| !buffer.kind.is_scratch()).into();
            self.list.push(Fetch { user, reach: Reach::Spent, pages });
        }
    }

    pub fn stop(&mut self, user: OwnerId) {
        self.list.retain(|fetch| fetch.user != user);
    }

    pub fn stop_using(&mut self, table: &Table, owner: OwnerId) {
        self.list.retain(|fetch| !table.uses(fetch.user, owner));
    }

    pub fn clear(&mut self) {
        self.list.clear();
    }

    /// Strikes off the pages that are there or on their way.
    pub fn update(&mut self, table: &Table) {
        self.list.retain_mut(|fetch| {
            let is_done = |id: &mut PageId| table.place(*id).is_none_or(Place::is_staying);
            while fetch.pages.pop_front_if(is_done).is_some() {}
            !fetch.pages.is_empty()
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = &Fetch> {
        self.list.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }
}
