//! Who owns which page, where it is, and who is using it.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::thread::ThreadId;
use std::time::Duration;

/// A ggml buffer, by its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BufferId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnerId(pub u64);

/// Owns whatever is allocated outside a turn, which only calls through ggml-sys can do.
pub const OUTSIDER: OwnerId = OwnerId(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageId {
    pub buffer: BufferId,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Weights,
    State,
    /// State that is rebuilt by each call, as whisper's caches are.
    Cache,
    Compute,
    /// A backend's own scratch.
    Pool,
}

impl Kind {
    /// Whether the contents mean nothing between the owner's turns.
    pub fn is_scratch(self) -> bool {
        matches!(self, Self::Cache | Self::Compute | Self::Pool)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    #[default]
    Absent,
    Arriving,
    Resident,
    /// Resident, and being copied out.
    Saving,
    Leaving,
}

/// ggml's view of a page's contents, as of the latest refresh.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    pub dirty: bool,
    pub saved: bool,
    pub has_host: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Page {
    pub size: u64,
    pub place: Place,
    pub contents: Contents,
    pub leases: u32,
    /// Orders pages as their owner's calls first needed them.
    pub first_use: Option<u64>,
    pub last_use: u64,
}

#[derive(Debug)]
pub struct Buffer {
    pub owner: OwnerId,
    pub kind: Kind,
    /// As asked for, before rounding to pages.
    pub size: u64,
    pub pages: Vec<Page>,
}

/// What was moved so that an owner could run, since it was last reported.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub bytes_evicted: u64,
    pub waited: Duration,
}

#[derive(Debug, Default)]
pub struct Owner {
    pub name: String,
    /// The model whose weights this context uses.
    pub parent: Option<OwnerId>,
    /// Whether each call stands alone: its state is only a cache, and it gives up weights as it finishes with them.
    pub is_one_shot: bool,
    pub pinned: bool,
    pub turns: u32,
    /// How many of its turns have run a graph.
    pub graph_turns: u64,
    pub last_turn: u64,
    pub last_graph: u64,
    /// From when the running call uses each weight for the last time.
    pub last_pass_since: Option<u64>,
    /// Who ran next, the last time that someone else did.
    pub next: Option<OwnerId>,
    /// Whether its latest call came straight after another of its own.
    pub repeats: bool,
    /// Whether its latest graph gave way to another thread's, when both grew and did not fit together.
    pub gave_way: bool,
    pub traffic: Traffic,
}

/// Keeps pages resident for a backend until it is synchronized, or for one write.
#[derive(Debug)]
pub struct Lease {
    pub holder: Holder,
    pub thread: ThreadId,
    pub user: OwnerId,
    pub pages: Vec<PageId>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Backend(usize),
    Thread(ThreadId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    NoRoom,
    HostMemory { needed: u64 },
    Driver,
}

#[derive(Debug, Default)]
pub struct Table {
    pub buffers: BTreeMap<BufferId, Buffer>,
    pub owners: BTreeMap<OwnerId, Owner>,
    /// Oldest first.
    pub leases: Vec<Lease>,
    clock: u64,
}

impl Table {
    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub fn pages(&self) -> impl Iterator<Item = (PageId, &Buffer, &Page)> {
        self.buffers.iter().flat_map(|(&id, buffer)| {
            buffer.pages.iter().enumerate().map(move |(index, page)| (PageId { buffer: id, index }, buffer, page))
        })
    }

    pub fn bytes(&self, counts: impl Fn(&Buffer, &Page) -> bool) -> u64 {
        self.pages().filter(|(_, buffer, page)| counts(buffer, page)).map(|(_, _, page)| page.size).sum()
    }

    pub fn size_of(&self, pages: &[PageId]) -> u64 {
        pages.iter().map(|&id| self[id].size).sum()
    }

    /// All that holds device memory, or is about to.
    pub fn charged(&self) -> u64 {
        self.bytes(|_, page| page.place != Place::Absent)
    }

    pub fn is_moving(&self) -> bool {
        self.pages().any(|(_, _, page)| !matches!(page.place, Place::Absent | Place::Resident))
    }

    /// Whether `user`'s calls use `owner`'s buffers.
    pub fn uses(&self, user: OwnerId, owner: OwnerId) -> bool {
        user == owner || self.owners.get(&user).is_some_and(|user| user.parent == Some(owner))
    }

    /// The owners that run graphs: not the models behind contexts.
    pub fn users(&self) -> impl Iterator<Item = OwnerId> {
        let is_parent = |id| self.owners.values().any(|owner| owner.parent == Some(id));
        self.owners.keys().copied().filter(move |&id| id != OUTSIDER && !is_parent(id))
    }

    pub fn is_pinned(&self, owner: OwnerId) -> bool {
        self.owners.iter().any(|(&id, user)| user.pinned && self.uses(id, owner))
    }

    pub fn is_disposable(&self, buffer: &Buffer) -> bool {
        buffer.kind.is_scratch() && buffer.owner != OUTSIDER && self[buffer.owner].turns == 0
    }

    /// The pages that `user` cannot run without, in the order in which it will want them.
    pub fn kept_pages(&self, user: OwnerId) -> Vec<PageId> {
        let mut pages: Vec<_> = self
            .pages()
            .filter(|(_, buffer, _)| !buffer.kind.is_scratch() && self.uses(user, buffer.owner))
            .map(|(id, _, page)| (page.first_use.unwrap_or(u64::MAX), id))
            .collect();
        pages.sort_unstable();
        pages.into_iter().map(|(_, id)| id).collect()
    }

    pub fn lease(&mut self, holder: Holder, user: OwnerId, pages: &[PageId]) {
        for &id in pages {
            self[id].leases += 1;
        }
        match self.leases.iter_mut().find(|lease| lease.holder == holder) {
            Some(lease) => lease.pages.extend(pages),
            None => {
                let thread = std::thread::current().id();
                self.leases.push(Lease { holder, thread, user, pages: pages.to_vec(), failure: None });
            }
        }
    }

    pub fn end_lease(&mut self, holder: Holder) -> Option<Lease> {
        let lease = self.leases.remove(self.leases.iter().position(|lease| lease.holder == holder)?);
        for &id in &lease.pages {
            self[id].leases -= 1;
        }
        Some(lease)
    }

    pub fn are_resident(&self, pages: &[PageId]) -> bool {
        pages.iter().all(|&id| self[id].place == Place::Resident)
    }

    pub fn record_graph(&mut self, user: OwnerId, pages: &[PageId]) {
        let now = self.tick();
        self[user].last_graph = now;
        for &id in pages {
            if self[id].first_use.is_none() {
                self[id].first_use = Some(self.tick());
            }
            self[id].last_use = now;
        }
    }
}

impl Index<PageId> for Table {
    type Output = Page;

    fn index(&self, id: PageId) -> &Page {
        &self.buffers[&id.buffer].pages[id.index]
    }
}

impl IndexMut<PageId> for Table {
    fn index_mut(&mut self, id: PageId) -> &mut Page {
        &mut self.buffers.get_mut(&id.buffer).expect("a buffer is withdrawn before it is removed").pages[id.index]
    }
}

impl Index<OwnerId> for Table {
    type Output = Owner;

    fn index(&self, id: OwnerId) -> &Owner {
        &self.owners[&id]
    }
}

impl IndexMut<OwnerId> for Table {
    fn index_mut(&mut self, id: OwnerId) -> &mut Owner {
        self.owners.get_mut(&id).expect("an owner outlives its buffers and turns")
    }
}
