//! Chooses the page that is cheapest to lose.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::ControlFlow;

use crate::history::History;
use crate::page::{Buffer, OwnerId, Page, PageId, Place};
use crate::seats::Seats;
use crate::sums::Sum;
use crate::table::Table;

/// How much may be given up for a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Only what a running call has finished with.
    Spent,
    /// Also what belongs to anyone without a seat.
    Idle,
    /// Anything that is not leased or pinned.
    Anything,
}

#[derive(Clone, Copy)]
pub struct Victims<'a> {
    pub table: &'a Table,
    pub history: &'a History,
    pub seats: &'a Seats,
}

/// Some of one owner's pages.
#[derive(Clone, Copy)]
struct Group {
    owner: OwnerId,
    sum: Sum,
    is_chosen: fn(Victims<'_>, &Buffer, &Page) -> bool,
}

impl<'a> Victims<'a> {
    /// The page to give up for `user`, of those that take at most `host_room` more RAM.
    pub fn first(self, user: Option<OwnerId>, reach: Reach, host_room: u64) -> Option<PageId> {
        let best = |group| {
            let pages = self.pages(group).filter(|(_, buffer, page)| self.table.host_cost(buffer, page) <= host_room);
            // Of equals this takes the last.
            pages
                .max_by_key(|(_, _, page)| rank(page))
                .map_or(ControlFlow::Continue(()), |(id, _, _)| ControlFlow::Break(id))
        };
        self.each_group(user, reach, best).break_value()
    }

    /// The first `bytes` of the pages that would be given up for `user`.
    pub fn first_bytes(self, user: Option<OwnerId>, reach: Reach, bytes: u64) -> Vec<PageId> {
        let (mut chosen, mut left) = (Vec::new(), bytes);
        let _ = self.each_group(user, reach, |group| {
            let mut pages: Vec<_> = self.pages(group).filter(|(id, _, _)| !chosen.contains(id)).collect();
            pages.reverse();
            pages.sort_by_key(|(_, _, page)| Reverse(rank(page)));
            for (id, _, page) in pages {
                if left == 0 {
                    break;
                }
                chosen.push(id);
                left = left.saturating_sub(page.size);
            }
            if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        chosen
    }

    pub fn blank_page(self, owner: OwnerId) -> Option<PageId> {
        self.pages(Group { owner, sum: Sum::EvictableBlank, is_chosen: |_, _, _| true }).next().map(|(id, _, _)| id)
    }

    fn pages(self, group: Group) -> impl Iterator<Item = (PageId, &'a Buffer, &'a Page)> {
        let may_have_any =
            move |kind| [false, true].iter().any(|&is_blank| Sum::evictable(kind, is_blank) == group.sum);
        self.table.pages_in(group.owner, may_have_any).filter(move |(_, buffer, page)| {
            page.place == Place::Resident
                && Sum::evictable(buffer.kind, buffer.is_blank(page)) == group.sum
                && page.leases == 0
                && !page.is_spilled
                && !self.table.is_kept_by_pin(buffer, page)
                && (group.is_chosen)(self, buffer, page)
        })
    }

    /// Visits groups of pages from the cheapest to lose. Apart from a bounded number, each has a page to give.
    fn each_group<T>(
        self,
        user: Option<OwnerId>,
        reach: Reach,
        mut visit: impl FnMut(Group) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        let Self { table, history, seats } = self;
        let mut take = |owners: &mut dyn Iterator<Item = OwnerId>, sum, is_chosen| {
            let mut owners = owners.filter(|&owner| table.sum_of(owner, sum) > 0);
            owners.try_for_each(|owner| visit(Group { owner, sum, is_chosen }))
        };
        let all: fn(Victims<'_>, &Buffer, &Page) -> bool = |_, _, _| true;
        let is_own = |owner| user.is_some_and(|user| table.uses(user, owner));
        let is_idle = |&owner: &OwnerId| !is_own(owner) && !seats.users().any(|seated| table.uses(seated, owner));

        take(&mut table.owners_with(Sum::EvictableBlank), Sum::EvictableBlank, all)?;
        if reach >= Reach::Idle {
            let mut owners = table.owners_with(Sum::EvictableScratch).filter(is_idle);
            take(&mut owners, Sum::EvictableScratch, |victims, buffer, _| victims.table.is_disposable(buffer))?;
        }
        let mut handing_over = seats.users().filter(|&seated| history.is_handing_over(seated));
        take(&mut handing_over, Sum::EvictableWeights, |victims, buffer, page| victims.history.is_spent(buffer, page))?;
        if reach == Reach::Spent {
            return ControlFlow::Continue(());
        }

        // State would be copied out at every switch and weights only once, so `EVICTABLE` has weights first.
        let mut rotation = Vec::new();
        for owner in history.rotation_after(user).into_iter().flat_map(|other| table.family(other)).filter(is_idle) {
            rotation.extend((!rotation.contains(&owner)).then_some(owner));
        }
        for sum in Sum::EVICTABLE {
            take(&mut table.owners_with(sum).filter(|owner| is_idle(owner) && !rotation.contains(owner)), sum, all)?;
        }
        // The furthest in the future goes first: least recently used is the worst choice in a rotation.
        for sum in Sum::EVICTABLE {
            take(&mut rotation.iter().rev().copied(), sum, all)?;
        }
        if reach == Reach::Anything {
            for sum in Sum::EVICTABLE {
                take(
                    &mut seats.users().flat_map(|seated| table.family(seated)).filter(|&owner| !is_own(owner)),
                    sum,
                    all,
                )?;
            }
            for sum in Sum::EVICTABLE {
                take(&mut user.into_iter().flat_map(|user| table.family(user)), sum, all)?;
            }
        }
        ControlFlow::Continue(())
    }
}

/// The greatest goes first. What is needed first stays, so that computing starts while the rest arrives.
fn rank(page: &Page) -> (bool, u64) {
    (!page.contents.is_dirty || page.contents.is_backed, page.history.rank())
}
