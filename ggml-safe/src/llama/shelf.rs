//! The conversations that wait in RAM, for all the models of one device.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use ggml_residency::{Chore, HostBudget};
use parking_lot::Mutex;

use super::Token;
use super::checkpoints::Checkpoints;
use super::pool::Pool;
use crate::staging::Staging;
use crate::{Error, Gpu, host};

/// Some of llama.cpp's state, in RAM that counts against the budget.
#[derive(Debug)]
pub(super) struct Blob {
    pub memory: Staging,
}

/// The tokens from the end of the piece before.
#[derive(Clone, Debug)]
pub(super) struct Piece<T = Arc<Blob>> {
    pub state: T,
    pub end: usize,
    /// Where its state ends, which is later if it has been truncated since.
    pub saved_end: usize,
}

/// Conversations that begin alike share their first pieces.
#[derive(Debug)]
pub(super) struct Entry {
    pub tokens: Vec<Token>,
    /// A conversation that has this many of them is a later turn of this one.
    pub settled: usize,
    pub pieces: Vec<Piece>,
    /// `None` if it can be cut anywhere.
    pub checkpoints: Option<Checkpoints<Arc<Blob>>>,
}

#[derive(Debug)]
pub(crate) struct Shelf {
    budget: HostBudget,
    bytes: AtomicU64,
    /// Each with the pool that it belongs to, least recently used first.
    entries: Mutex<VecDeque<(u64, Arc<Entry>)>>,
    /// The latest conversation of each can be idle in its cache.
    pools: Mutex<Vec<Weak<Pool>>>,
}

pub(super) fn common_length(one: &[Token], other: &[Token]) -> usize {
    // Comparing slices is many times faster, and usually one begins with the other.
    let length = one.len().min(other.len());
    if one[..length] == other[..length] {
        length
    } else {
        one.iter().zip(other).take_while(|(one, other)| one == other).count()
    }
}

impl Entry {
    /// How many of these tokens it can give.
    pub fn reusable(&self, tokens: &[Token]) -> usize {
        let common = common_length(&self.tokens, tokens);
        match &self.checkpoints {
            Some(checkpoints) if common < self.tokens.len() => {
                checkpoints.up_to(common).map_or(0, |(length, _)| *length)
            }
            _ => common,
        }
    }
}

impl Blob {
    /// Drops the oldest conversations to make room. `None` if even that is not enough.
    pub fn new(gpu: &Gpu, size: usize) -> Option<Self> {
        let (shelf, needed) = (gpu.shelf(), size as u64);
        // The rest is for pages, which cannot be dropped.
        let limit = shelf.budget.most.min(shelf.budget.spare) / 4 * 3;
        let take = |bytes: u64| (bytes + needed <= limit).then_some(bytes + needed);
        loop {
            let is_free = needed + shelf.budget.left_free <= host::memory().free;
            if is_free && shelf.bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok() {
                report(gpu);
                // It is counted already, so this only asks that the budget is not used up.
                if gpu.residency().is_none_or(|residency| residency.do_chore(Chore::FreeHost(1)).is_ok()) {
                    break;
                }
                give_back(gpu, size);
            }
            if needed > limit || !shelf.drop_oldest() {
                return None;
            }
        }
        let memory = Staging::new(gpu, size).inspect_err(|_| give_back(gpu, size)).ok();
        memory.map(|memory| Self { memory })
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        give_back(self.memory.gpu(), self.memory.as_slice().len());
    }
}

fn give_back(gpu: &Gpu, size: usize) {
    gpu.shelf().bytes.fetch_sub(size as u64, Ordering::Relaxed);
    report(gpu);
}

fn report(gpu: &Gpu) {
    if let Some(residency) = gpu.residency() {
        residency.tell(|books, _| books.policy.set_stored(gpu.shelf().bytes.load(Ordering::Relaxed)));
    }
}

impl Shelf {
    pub(crate) fn new(budget: HostBudget) -> Self {
        Self { budget, bytes: AtomicU64::new(0), entries: Mutex::default(), pools: Mutex::default() }
    }

    pub(super) fn budget(&self) -> HostBudget {
        self.budget
    }

    pub(super) fn watch(&self, pool: &Arc<Pool>) {
        let mut pools = self.pools.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(pool));
    }

    /// Drops one idle conversation, if dropping them all could mend this error. Returns whether it has.
    pub(crate) fn make_room_for(&self, error: &Error) -> bool {
        let Error::OutOfHostMemory { needed, available } = *error else {
            return false;
        };
        let pools = Vec::from_iter(self.pools.lock().iter().filter_map(Weak::upgrade));
        let idle = self.bytes.load(Ordering::Relaxed) + pools.iter().map(|pool| pool.idle_bytes()).sum::<u64>();
        needed <= available + idle && (self.drop_oldest() || pools.iter().any(|pool| pool.drop_idle()))
    }

    /// Returns whether there was one.
    fn drop_oldest(&self) -> bool {
        let oldest = self.entries.lock().pop_front();
        oldest.is_some()
    }

    /// It takes the place of the earlier turns of the same conversation.
    pub(super) fn put(&self, pool: u64, entry: Entry) {
        self.remove(|owner, old| owner == pool && common_length(&old.tokens, &entry.tokens) >= old.settled);
        self.entries.lock().push_back((pool, Arc::new(entry)));
    }

    /// The entry that can give the most of these tokens, and the most that any has in common with them.
    pub(super) fn best_for(&self, pool: u64, tokens: &[Token]) -> Option<(Arc<Entry>, usize)> {
        let entries = self.entries.lock();
        let own = entries.iter().filter(|(owner, _)| *owner == pool).map(|(_, entry)| entry);
        let common = own.clone().map(|entry| common_length(&entry.tokens, tokens)).max()?;
        Some((Arc::clone(own.max_by_key(|entry| entry.reusable(tokens))?), common))
    }

    pub(super) fn holds_any(&self, pool: u64) -> bool {
        self.entries.lock().iter().any(|(owner, _)| *owner == pool)
    }

    pub(super) fn remove(&self, is_chosen: impl Fn(u64, &Entry) -> bool) {
        let mut entries = self.entries.lock();
        let (removed, kept): (VecDeque<_>, _) = entries.drain(..).partition(|(pool, entry)| is_chosen(*pool, entry));
        *entries = kept;
        // Freeing pinned memory is slow.
        drop(entries);
        drop(removed);
    }
}
