//! Shares time between threads whose models do not fit together.

use std::collections::VecDeque;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::table::{OwnerId, Table};

/// A user that pauses for longer than this, between tokens for example, loses its place.
pub const GRACE: Duration = Duration::from_millis(20);

#[derive(Debug)]
struct Slot {
    user: OwnerId,
    thread: ThreadId,
    since: Instant,
    last_active: Instant,
}

#[derive(Debug)]
pub struct Slices {
    length: Duration,
    running: Vec<Slot>,
    queue: VecDeque<OwnerId>,
}

impl Slices {
    pub fn new(length: Duration) -> Self {
        Self { length, running: Vec::new(), queue: VecDeque::new() }
    }

    /// Whether `user` may run now. If not it is queued, and must ask again within [`GRACE`].
    pub fn enter(&mut self, table: &Table, usable: u64, user: OwnerId) -> bool {
        let (now, thread) = (Instant::now(), thread::current().id());
        let is_contended = !self.queue.is_empty();
        self.running.retain(|slot| {
            let is_computing = table.leases.iter().any(|lease| lease.user == slot.user);
            let is_over = is_contended && now - slot.since > self.length;
            let has_left = slot.user != user && (slot.thread == thread || now - slot.last_active > GRACE);
            is_computing || !(is_over || has_left)
        });

        let fits_with = |others: &[OwnerId]| {
            let is_used = |owner| others.iter().chain([&user]).any(|&other| table.uses(other, owner));
            others.is_empty() || table.bytes(|buffer, _| is_used(buffer.owner)) <= usable
        };
        let mut running: Vec<_> = self.running.iter().map(|slot| slot.user).collect();
        if let Some(place) = running.iter().position(|&other| other == user) {
            // Pools grow, so those that fitted together at first may no longer. The later one gives way.
            if fits_with(&running[..place]) {
                (self.running[place].thread, self.running[place].last_active) = (thread, now);
                return true;
            }
            self.running.remove(place);
            running.remove(place);
        }
        // Passing the queue is fair only if it cannot delay whoever is first.
        let is_next = self.queue.front().is_none_or(|&first| first == user || fits_with(&[first]));
        if is_next && fits_with(&running) {
            self.queue.retain(|&queued| queued != user);
            self.running.push(Slot { user, thread, since: now, last_active: now });
            return true;
        }
        if !self.queue.contains(&user) {
            self.queue.push_back(user);
        }
        false
    }

    pub fn touch(&mut self, user: OwnerId) {
        for slot in self.running.iter_mut().filter(|slot| slot.user == user) {
            slot.last_active = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::table::{Buffer, BufferId, Holder, Kind, Page};
    use super::*;

    #[test]
    fn the_later_user_gives_way_when_two_have_grown_too_large_to_run_together() {
        let (mut table, mut slices, [first, second]) =
            (Table::default(), Slices::new(Duration::MAX), [1, 2].map(OwnerId));
        let grow = |table: &mut Table, owner| {
            let pages = vec![Page { size: 10, ..Page::default() }];
            table.buffers.insert(BufferId(table.buffers.len()), Buffer { owner, kind: Kind::Pool, size: 10, pages });
        };
        grow(&mut table, first);
        grow(&mut table, second);
        // A lease keeps its place however slowly this test runs.
        table.lease(Holder::Backend(0), first, &[]);
        assert!(slices.enter(&table, 25, first) && slices.enter(&table, 25, second));
        grow(&mut table, second);
        assert!(!slices.enter(&table, 25, second) && slices.enter(&table, 25, first));
    }
}
