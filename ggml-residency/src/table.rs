//! Who owns which page, and where it is. Every change goes through here, which keeps the sums right.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use slotmap::SlotMap;

use crate::page::{Buffer, BufferId, Kind, OwnerId, Page, PageId, Place};
use crate::spill::Spilling;
use crate::sums::{Sum, Sums, counts_alike};

/// More than the kinds of page that one layer of a graph has.
const RECENT_CHANGES: usize = 8;

#[derive(Debug, Default)]
struct Owner {
    /// The model whose buffers this one's graphs use too.
    parent: Option<OwnerId>,
    buffers: Vec<BufferId>,
    sums: Sums,
    open_calls: u32,
    is_pinned: bool,
    /// Its own pin and its children's.
    pins: u32,
    /// Orders owners by their latest call.
    last_call: u64,
    /// Its last call before someone else's.
    previous_turn: u64,
    spilling: Spilling,
}

#[derive(Debug)]
pub struct Table {
    owners: SlotMap<OwnerId, Owner>,
    buffers: SlotMap<BufferId, Buffer>,
    sums: Sums,
    /// For each of `Sum::INDEXED`, the owners that have any, least recently called first.
    indices: [BTreeSet<(u64, OwnerId)>; Sum::INDEXED.len()],
    outsider: OwnerId,
    is_unified: bool,
    calls: u64,
}

impl Table {
    pub fn new(is_unified: bool) -> Self {
        let mut owners = SlotMap::with_key();
        // Nobody says when its calls end, so its scratch is never dropped.
        let outsider = owners.insert(Owner { open_calls: 1, ..Owner::default() });
        let (buffers, sums, indices) = Default::default();
        Self { owners, buffers, sums, indices, outsider, is_unified, calls: 0 }
    }

    pub fn outsider(&self) -> OwnerId {
        self.outsider
    }

    pub fn is_unified(&self) -> bool {
        self.is_unified
    }

    pub fn add_owner(&mut self, parent: Option<OwnerId>) -> OwnerId {
        self.owners.insert(Owner { parent, ..Owner::default() })
    }

    /// Any buffers that it still has go to the outsider.
    pub fn remove_owner(&mut self, id: OwnerId) {
        if id == self.outsider {
            return;
        }
        self.set_pinned(id, false);
        for buffer in self.buffers_of(id).map(|(buffer, _)| buffer).collect::<Vec<_>>() {
            self.recount(buffer, |sums| (sums, Sums::default()));
            self.buffers[buffer].owner = self.outsider;
            self.owners[self.outsider].buffers.push(buffer);
            self.recount(buffer, |sums| (Sums::default(), sums));
        }
        self.owners.remove(id);
    }

    pub fn has_parent(&self, id: OwnerId) -> bool {
        self.family(id).count() > 1
    }

    pub fn has_owner(&self, id: OwnerId) -> bool {
        self.owners.contains_key(id)
    }

    pub fn add_buffer(&mut self, owner: OwnerId, kind: Kind, size: u64, pages: Vec<Page>) -> BufferId {
        let owner = if self.has_owner(owner) { owner } else { self.outsider };
        let id = self.buffers.insert(Buffer { owner, kind, size, pages, is_closed: false, has_lost_source: false });
        self.owners[owner].buffers.push(id);
        self.recount(id, |sums| (Sums::default(), sums));
        id
    }

    pub fn remove_buffer(&mut self, id: BufferId) {
        self.recount(id, |sums| (sums, Sums::default()));
        if let Some(buffer) = self.buffers.remove(id) {
            self.owners[buffer.owner].buffers.retain(|&other| other != id);
        }
    }

    pub fn edit_buffer(&mut self, id: BufferId, edit: impl FnOnce(&mut Buffer)) {
        self.recount(id, |sums| (sums, Sums::default()));
        self.buffers.get_mut(id).map(edit);
        self.recount(id, |sums| (Sums::default(), sums));
    }

    pub fn edit_page(&mut self, id: PageId, edit: impl FnMut(&mut Page)) {
        self.edit_pages(&[id], edit);
    }

    /// Each graph edits all of its pages twice. Most count as their neighbours do, so their sums are found once.
    pub fn edit_pages(&mut self, ids: &[PageId], mut edit: impl FnMut(&mut Page)) {
        let mut changes = Vec::<(BufferId, Page, Page, u64)>::new();
        for id in ids {
            let Some(page) = self.buffers.get_mut(id.buffer).and_then(|buffer| buffer.pages.get_mut(id.index)) else {
                continue;
            };
            let before = *page;
            edit(page);
            let mut recent = changes.iter_mut().rev().take(RECENT_CHANGES);
            match recent.find(|(buffer, old, new, _)| {
                *buffer == id.buffer && counts_alike(old, &before) && counts_alike(new, page)
            }) {
                Some((_, _, _, count)) => *count += 1,
                None => changes.push((id.buffer, before, *page, 1)),
            }
        }
        for (id, before, after, count) in changes {
            let buffer = &self.buffers[id];
            let [before, after] = [before, after]
                .map(|page| Sums::of_page(buffer, &Page { size: page.size * count, ..page }, self.is_pinned(buffer)));
            self.replace_sums(buffer.owner, &before, &after);
        }
    }

    /// Pins or unpins an owner together with its parent.
    pub fn set_pinned(&mut self, id: OwnerId, is_pinned: bool) {
        if self.owners.get(id).is_none_or(|owner| owner.is_pinned == is_pinned) {
            return;
        }
        self.owners[id].is_pinned = is_pinned;
        for member in self.family(id) {
            self.edit_owner(member, |owner| owner.pins = if is_pinned { owner.pins + 1 } else { owner.pins - 1 });
        }
    }

    pub fn open_call(&mut self, id: OwnerId) {
        self.calls += 1;
        for member in self.family(id) {
            let owner = &mut self.owners[member];
            for (index, sum) in self.indices.iter_mut().zip(Sum::INDEXED) {
                if owner.sums[sum] > 0 {
                    index.remove(&(owner.last_call, member));
                    index.insert((self.calls, member));
                }
            }
            if owner.last_call + 1 < self.calls {
                owner.previous_turn = owner.last_call;
            }
            owner.last_call = self.calls;
        }
        self.count_calls(id, 1);
    }

    /// Whether `user` has had two turns since `other` was last called.
    pub fn has_overtaken(&self, user: OwnerId, other: OwnerId) -> bool {
        self.owners[other].last_call < self.owners[user].previous_turn
    }

    pub fn spilling(&self, id: OwnerId) -> Spilling {
        self.owners.get(id).map_or(Spilling::Never, |owner| owner.spilling)
    }

    pub fn set_spilling(&mut self, id: OwnerId, spilling: Spilling) {
        self.owners.get_mut(id).into_iter().for_each(|owner| owner.spilling = spilling);
    }

    pub fn close_call(&mut self, id: OwnerId) {
        self.count_calls(id, -1);
    }

    fn count_calls(&mut self, id: OwnerId, change: i32) {
        let count = |owner: &mut Owner| owner.open_calls = owner.open_calls.saturating_add_signed(change);
        // Only in unified memory does an open call change which pages are pinned.
        if self.is_unified { self.edit_owner(id, count) } else { self.owners.get_mut(id).map_or((), count) }
    }

    fn edit_owner(&mut self, id: OwnerId, edit: impl FnOnce(&mut Owner)) {
        let Some(owner) = self.owners.get_mut(id) else {
            return;
        };
        edit(owner);
        let (before, mut after) = (owner.sums, Sums::default());
        for (_, buffer) in self.buffers_of(id) {
            after.replace(&Sums::default(), &Sums::of_buffer(buffer, self.is_pinned(buffer)));
        }
        self.replace_sums(id, &before, &after);
    }

    /// `change` gets a buffer's sums, and returns what to take from the totals and what to add.
    fn recount(&mut self, id: BufferId, change: impl FnOnce(Sums) -> (Sums, Sums)) {
        if let Some(buffer) = self.buffers.get(id) {
            let (before, after) = change(Sums::of_buffer(buffer, self.is_pinned(buffer)));
            self.replace_sums(buffer.owner, &before, &after);
        }
    }

    fn replace_sums(&mut self, id: OwnerId, before: &Sums, after: &Sums) {
        let owner = &mut self.owners[id];
        let had_any = Sum::INDEXED.map(|sum| owner.sums[sum] > 0);
        owner.sums.replace(before, after);
        self.sums.replace(before, after);
        for ((index, sum), had_any) in self.indices.iter_mut().zip(Sum::INDEXED).zip(had_any) {
            match (had_any, owner.sums[sum] > 0) {
                (false, true) => _ = index.insert((owner.last_call, id)),
                (true, false) => _ = index.remove(&(owner.last_call, id)),
                _ => {}
            }
        }
    }

    pub fn sum(&self, sum: Sum) -> u64 {
        self.sums[sum]
    }

    pub fn sum_of(&self, owner: OwnerId, sum: Sum) -> u64 {
        self.owners.get(owner).map_or(0, |owner| owner.sums[sum])
    }

    pub fn family_sum(&self, user: OwnerId, sum: Sum) -> u64 {
        self.family(user).map(|owner| self.sum_of(owner, sum)).sum()
    }

    /// The bytes that will hold device memory once the moves under way have ended.
    pub fn staying(&self) -> u64 {
        self.sum(Sum::Charged) - self.sum(Sum::Leaving)
    }

    /// What these users need in order to run side by side, with whatever is pinned.
    pub fn demand(&self, users: impl Iterator<Item = OwnerId> + Clone) -> u64 {
        let owners = users.flat_map(|user| self.family(user));
        let distinct =
            owners.clone().enumerate().filter(|&(at, owner)| !owners.clone().take(at).any(|seen| seen == owner));
        let unpinned = |owner| self.sum_of(owner, Sum::Working).saturating_sub(self.sum_of(owner, Sum::Pinned));
        self.sum(Sum::Pinned) + distinct.map(|(_, owner)| unpinned(owner)).sum::<u64>()
    }

    /// The owners whose buffers `user`'s graphs use: its parent, and itself.
    pub fn family(&self, user: OwnerId) -> impl Iterator<Item = OwnerId> + Clone + use<> {
        let parent = self.owners.get(user).and_then(|owner| owner.parent);
        [parent, Some(user)].map(|id| id.filter(|&id| self.has_owner(id))).into_iter().flatten()
    }

    pub fn uses(&self, user: OwnerId, owner: OwnerId) -> bool {
        user == owner || self.owners.get(user).is_some_and(|user| user.parent == Some(owner))
    }

    pub fn has_open_call(&self, id: OwnerId) -> bool {
        id != self.outsider && self.owners.get(id).is_some_and(|owner| owner.open_calls > 0)
    }

    pub fn is_disposable(&self, buffer: &Buffer) -> bool {
        buffer.kind.is_scratch() && self.owners[buffer.owner].open_calls == 0
    }

    /// In unified memory a copy would free nothing, so only what can be dropped ever leaves.
    pub fn is_pinned(&self, buffer: &Buffer) -> bool {
        self.owners[buffer.owner].pins > 0 || self.is_unified && !self.is_disposable(buffer)
    }

    /// Whether the page counts in `Sum::Pinned`.
    pub fn is_kept_by_pin(&self, buffer: &Buffer, page: &Page) -> bool {
        self.is_pinned(buffer) && page.stays_on_device() && !buffer.is_blank(page)
    }

    /// The pinned bytes that are not `user`'s or its parent's.
    pub fn pinned_by_others(&self, user: OwnerId) -> u64 {
        self.sum(Sum::Pinned) - self.family_sum(user, Sum::Pinned)
    }

    /// The RAM that evicting a page would newly take.
    pub fn host_cost(&self, buffer: &Buffer, page: &Page) -> u64 {
        let needs_copy = page.contents.is_dirty && !buffer.backs(page) && !self.is_disposable(buffer);
        if needs_copy && !page.contents.has_host { page.size } else { 0 }
    }

    /// The owners that have pages in one of `Sum::INDEXED`, least recently called first.
    pub fn owners_with(&self, sum: Sum) -> impl DoubleEndedIterator<Item = OwnerId> {
        let indices = self.indices.iter().zip(Sum::INDEXED).filter(move |&(_, other)| other == sum);
        indices.flat_map(|(index, _)| index).map(|&(_, owner)| owner)
    }

    pub fn all_owners(&self) -> impl Iterator<Item = OwnerId> {
        self.owners.keys()
    }

    /// Also one that is closed.
    pub fn buffer(&self, id: BufferId) -> Option<&Buffer> {
        self.buffers.get(id)
    }

    pub fn buffers_of(&self, owner: OwnerId) -> impl Iterator<Item = (BufferId, &Buffer)> {
        self.owners.get(owner).into_iter().flat_map(|owner| &owner.buffers).map(|&id| (id, &self.buffers[id]))
    }

    /// `None` once its buffer is closed.
    pub fn page(&self, id: PageId) -> Option<(&Buffer, &Page)> {
        let buffer = self.buffers.get(id.buffer).filter(|buffer| !buffer.is_closed)?;
        Some((buffer, buffer.pages.get(id.index)?))
    }

    pub fn place(&self, id: PageId) -> Option<Place> {
        self.page(id).map(|(_, page)| page.place)
    }

    pub fn pages_of(&self, owner: OwnerId) -> impl Iterator<Item = (PageId, &Buffer, &Page)> {
        self.pages_in(owner, |_| true)
    }

    /// Those in the chosen buffers. A cache has thousands, so leave it out where it does not matter.
    pub fn pages_in(
        &self,
        owner: OwnerId,
        is_chosen: impl Fn(Kind) -> bool,
    ) -> impl Iterator<Item = (PageId, &Buffer, &Page)> {
        self.buffers_of(owner).filter(move |(_, buffer)| !buffer.is_closed && is_chosen(buffer.kind)).flat_map(
            |(id, buffer)| {
                buffer.pages.iter().enumerate().map(move |(index, page)| (PageId { buffer: id, index }, buffer, page))
            },
        )
    }

    pub fn bytes(&self, pages: &[PageId], counts: impl Fn(&Buffer, &Page) -> bool) -> u64 {
        let pages = pages.iter().filter_map(|&id| self.page(id));
        pages.filter(|(buffer, page)| counts(buffer, page)).map(|(_, page)| page.size).sum()
    }

    /// The chosen pages of `user`'s family, in the order in which its calls first needed them. None is blank.
    pub fn in_order_of_use(&self, user: OwnerId, is_chosen: impl Fn(&Buffer, &Page) -> bool) -> Vec<PageId> {
        let pages = self.family(user).flat_map(|owner| self.pages_of(owner));
        let mut pages: Vec<_> =
            pages.filter(|(_, buffer, page)| !buffer.is_blank(page) && is_chosen(buffer, page)).collect();
        pages.sort_by_key(|(_, _, page)| page.history.rank());
        pages.into_iter().map(|(id, _, _)| id).collect()
    }
}
