//! Who may start a graph now.
//!
//! Users whose working sets fit together each have a seat, and keep it between graphs, so that
//! two busy models do not swap at every token. Everyone else waits in one queue.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::iter;
use core::time::Duration;

use crate::Time;
use crate::calls::{Caller, Priority};
use crate::leases::LeaseId;
use crate::page::OwnerId;
use crate::table::Table;

/// A user that pauses for longer than this between calls, as between tokens, loses its seat.
const PAUSE_BETWEEN_CALLS: Duration = Duration::from_millis(20);
/// The same inside a call, which may do its own work on the CPU or be held up in a callback.
const PAUSE_IN_CALL: Duration = Duration::from_millis(250);
/// For how many time slices a waiter yields to higher priorities before it is owed one.
const SLICES_OF_PATIENCE: u32 = 4;

/// Who is asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Asker {
    pub user: OwnerId,
    pub caller: Caller,
    pub priority: Priority,
    pub runs_alone: bool,
}

#[derive(Debug)]
struct Seat {
    holder: Asker,
    slice_ends: Time,
    last_active: Time,
    /// It has been granted a lease. Until then its slice cannot be over.
    is_served: bool,
    /// No higher priority takes it before its slice is over.
    is_owed: bool,
    /// Its slice starts again once its pages have arrived, since a slow link could use it all up.
    may_restart: bool,
}

#[derive(Debug)]
struct Waiter {
    lease: LeaseId,
    asker: Asker,
    patience: Duration,
    yielding_since: Option<Time>,
    is_owed: bool,
}

#[derive(Debug)]
pub struct Seats {
    slice: Duration,
    /// Oldest first.
    seats: Vec<Seat>,
    /// In the order in which they will be served.
    queue: Vec<Waiter>,
}

impl Seat {
    fn is_over(&self, now: Time) -> bool {
        self.is_served && now >= self.slice_ends
    }

    fn expires(&self, table: &Table) -> Time {
        self.last_active + if table.has_open_call(self.holder.user) { PAUSE_IN_CALL } else { PAUSE_BETWEEN_CALLS }
    }
}

impl Waiter {
    fn rank(&self) -> Reverse<Priority> {
        Reverse(if self.is_owed { Priority::Urgent } else { self.asker.priority })
    }

    fn is_owed_at(&self) -> Option<Time> {
        self.yielding_since.map(|since| since.saturating_add(self.patience))
    }
}

impl Seats {
    pub fn new(slice: Duration) -> Self {
        Self { slice, seats: Vec::new(), queue: Vec::new() }
    }

    pub fn enqueue(&mut self, lease: LeaseId, asker: Asker) {
        self.vacate_for(asker.caller, asker.user);
        for seat in self.seats.iter_mut().filter(|seat| seat.holder.user == asker.user) {
            seat.holder = asker;
        }
        let patience = self.slice.saturating_mul(SLICES_OF_PATIENCE);
        self.insert(Waiter { lease, asker, patience, yielding_since: None, is_owed: false });
    }

    fn insert(&mut self, waiter: Waiter) {
        self.queue.insert(self.queue.partition_point(|other| other.rank() <= waiter.rank()), waiter);
    }

    pub fn withdraw(&mut self, lease: LeaseId) {
        self.queue.retain(|waiter| waiter.lease != lease);
    }

    /// A caller that has turned to `user` is not about to run any other.
    pub fn vacate_for(&mut self, caller: Caller, user: OwnerId) {
        self.seats.retain(|seat| seat.holder.caller != caller || seat.holder.user == user);
    }

    pub fn vacate(&mut self, user: OwnerId) {
        self.seats.retain(|seat| seat.holder.user != user);
    }

    /// Takes a lease out of the queue because it has been granted.
    pub fn serve(&mut self, now: Time, lease: LeaseId, user: OwnerId) {
        self.withdraw(lease);
        if let Some(seat) = self.seat_mut(user) {
            (seat.is_served, seat.last_active) = (true, now);
        }
    }

    pub fn touch(&mut self, now: Time, user: OwnerId) {
        if let Some(seat) = self.seat_mut(user) {
            seat.last_active = now;
        }
    }

    pub fn record_arrival(&mut self, now: Time, user: OwnerId) {
        let slice_ends = now.saturating_add(self.slice);
        if let Some(seat) = self.seat_mut(user).filter(|seat| seat.may_restart) {
            (seat.slice_ends, seat.may_restart) = (slice_ends, false);
        }
    }

    fn seat_mut(&mut self, user: OwnerId) -> Option<&mut Seat> {
        self.seats.iter_mut().find(|seat| seat.holder.user == user)
    }

    pub fn is_seated(&self, user: OwnerId) -> bool {
        self.users().any(|seated| seated == user)
    }

    /// Oldest first.
    pub fn users(&self) -> impl Iterator<Item = OwnerId> + Clone {
        self.seats.iter().map(|seat| seat.holder.user)
    }

    /// The users of other callers that have a seat or are waiting for one.
    pub fn rivals(&self, caller: Caller) -> impl Iterator<Item = OwnerId> + Clone {
        self.askers().filter(move |asker| asker.caller != caller).map(|asker| asker.user)
    }

    fn askers(&self) -> impl Iterator<Item = Asker> + Clone {
        self.seats.iter().map(|seat| seat.holder).chain(self.queue.iter().map(|waiter| waiter.asker))
    }

    /// Whether this asker has a seat that nobody else wants.
    pub fn is_undisputed(&self, asker: Asker) -> bool {
        self.queue.is_empty() && self.seats.iter().any(|seat| seat.holder == asker)
    }

    pub fn has_waiters(&self) -> bool {
        !self.queue.is_empty()
    }

    /// The first waiter that has a seat, and so waits only for earlier leases to end.
    pub fn next_to_serve(&self) -> Option<LeaseId> {
        let waiter = self.queue.iter().find(|waiter| self.is_seated(waiter.asker.user))?;
        Some(waiter.lease)
    }

    /// Takes seats away and gives them out. Those that remain fit within `limit` together.
    pub fn update(&mut self, now: Time, table: &Table, limit: u64, is_computing: impl Fn(OwnerId) -> bool) {
        for seat in &mut self.seats {
            let user = seat.holder.user;
            if is_computing(user) || self.queue.iter().any(|waiter| waiter.asker.user == user) {
                seat.last_active = now;
            }
            seat.is_owed &= !seat.is_over(now);
        }
        self.seats.retain(|seat| now < seat.expires(table));

        let highest = self.askers().map(|asker| asker.priority).max().unwrap_or_default();
        self.seats.retain(|seat| seat.is_owed || seat.holder.priority == highest);
        // Working sets grow and limits shrink. The latest to come is the first to go.
        while !fit(table, limit, self.seats.iter().map(|seat| seat.holder)) {
            self.seats.pop();
        }
        self.spend_patience(now);
        self.fill(now, table, limit, highest);

        // Only time in which a higher priority really runs counts. Otherwise enough waiters of a
        // low priority would always be owed a slice, and keep a higher one from running at all.
        let running = self.seats.iter().map(|seat| seat.holder.priority).max();
        for waiter in self.queue.iter_mut().filter(|waiter| !waiter.is_owed) {
            let has_seat = self.seats.iter().any(|seat| seat.holder.user == waiter.asker.user);
            waiter.yielding_since = (!has_seat && Some(waiter.asker.priority) < running).then_some(now);
        }
    }

    fn spend_patience(&mut self, now: Time) {
        for index in 0..self.queue.len() {
            let waiter = &mut self.queue[index];
            let Some(since) = waiter.yielding_since.take() else {
                continue;
            };
            waiter.patience = waiter.patience.saturating_sub(now.saturating_sub(since));
            if waiter.patience.is_zero() {
                // It moves towards the front, so the waiters after `index` keep their positions.
                let waiter = self.queue.remove(index);
                self.insert(Waiter { is_owed: true, ..waiter });
            }
        }
    }

    fn fill(&mut self, now: Time, table: &Table, limit: u64, highest: Priority) {
        let mut is_first = true;
        for index in 0..self.queue.len() {
            let Waiter { asker, is_owed, .. } = self.queue[index];
            if self.is_seated(asker.user) || !(is_owed || asker.priority == highest) {
                continue;
            }
            let fits_beside = |seats: &[Seat], is_counted: &dyn Fn(&Seat) -> bool| {
                let holders = seats.iter().filter(|seat| is_counted(seat)).map(|seat| seat.holder);
                fit(table, limit, holders.chain(iter::once(asker)))
            };
            let slice_ends = if is_first {
                is_first = fits_beside(&self.seats, &|seat| !seat.is_over(now));
                while is_first
                    && !fits_beside(&self.seats, &|_| true)
                    && let Some(oldest) = self.seats.iter().position(|seat| seat.is_over(now))
                {
                    self.seats.remove(oldest);
                }
                is_first.then(|| now.saturating_add(self.slice))
            } else {
                // It may pass the first waiter only for as long as that one has to wait anyway.
                let soonest = self.seats.iter().map(|seat| seat.slice_ends).filter(|&ends| ends > now).min();
                soonest.filter(|_| fits_beside(&self.seats, &|_| true))
            };
            if let Some(slice_ends) = slice_ends {
                let (is_served, may_restart) = (false, is_first);
                self.seats.push(Seat { holder: asker, slice_ends, last_active: now, is_served, is_owed, may_restart });
            }
        }
    }

    /// When `update` could next decide differently.
    pub fn deadline(&self, now: Time, table: &Table) -> Option<Time> {
        let seats = self.seats.iter().flat_map(|seat| [seat.expires(table), seat.slice_ends]);
        seats.chain(self.queue.iter().filter_map(Waiter::is_owed_at)).filter(|&time| time > now).min()
    }
}

/// One user always fits: whether it can run at all is for its leases to find out.
fn fit(table: &Table, limit: u64, askers: impl Iterator<Item = Asker> + Clone) -> bool {
    askers.clone().nth(1).is_none()
        || !askers.clone().any(|asker| asker.runs_alone) && table.demand(askers.map(|asker| asker.user)) <= limit
}
