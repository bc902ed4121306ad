//! What the policy asks of the device, and what it learns from that.

use alloc::collections::VecDeque;
use core::time::Duration;

use crate::Time;
use crate::moves::{Move, MoveFailure};
use crate::page::Contents;
use crate::ram::Ram;
use crate::refusal::Refusal;
use crate::room::Room;
use crate::sums::Sum;
use crate::table::Table;

/// How often a shared device's free memory is read while we hold pages or run calls.
const DEVICE_INTERVAL: Duration = Duration::from_millis(50);
/// How long a reading of free RAM or of the process's device memory is trusted.
const READING_LASTS: Duration = Duration::from_secs(1);

/// Work for whoever holds the policy. Actions may run at the same time, and end in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Move a page.
    Move(Move),
    /// Create the device's context.
    Wake {
        /// Whether the policy wants to know its size.
        measure: bool,
    },
    /// End the device's context.
    Reset,
    /// Read the device's free memory.
    MeasureDevice,
    /// Read the free RAM.
    MeasureHost,
    /// Read what this process holds on the device.
    MeasureProcess,
}

/// The result of each kind of [`Action`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// How a move went, and where its page's contents are now.
    Moved(Move, Result<(), MoveFailure>, Contents),
    /// The context's size, if it was measured.
    Woke(Result<Option<u64>, Refusal>),
    /// Whether the context has ended.
    Reset(bool),
    /// The free bytes.
    DeviceFree(u64),
    /// The free bytes.
    HostFree(u64),
    /// The bytes, if the driver can tell.
    ProcessHolds(Option<u64>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    #[default]
    Asleep,
    Waking,
    Awake,
    Resetting,
}

/// One thing that is measured, once at a time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauge {
    wanted: u64,
    started: u64,
    finished: u64,
    read_at: Option<Time>,
    stale_from: Time,
    /// The least and the most that we may have held during the running measurement.
    span: (u64, u64),
}

impl Gauge {
    /// Asks for a reading that starts from now on, and returns its number.
    pub fn want(&mut self) -> u64 {
        self.wanted = self.started + 1;
        self.wanted
    }

    pub fn has_reading(&self, number: u64) -> bool {
        self.finished >= number
    }

    pub fn is_pending(&self) -> bool {
        self.wanted > self.finished
    }

    pub fn is_stale(&self, now: Time) -> bool {
        now >= self.stale_from
    }

    pub fn stale_from(&self) -> Time {
        self.stale_from
    }

    /// Trusts what is known now until then, and no longer.
    pub fn trust_until(&mut self, time: Time) {
        self.stale_from = time;
    }

    /// Asks for a reading unless one is coming.
    pub fn refresh(&mut self) {
        self.wanted = self.wanted.max(self.finished + 1);
    }

    /// Notes what we may be holding, and returns whether a measurement should start.
    fn advance(&mut self, may_start: bool, (least, most): (u64, u64)) -> bool {
        let starts = may_start && self.started == self.finished && self.wanted > self.started;
        self.started += u64::from(starts);
        self.span = if starts { (least, most) } else { (self.span.0.min(least), self.span.1.max(most)) };
        starts
    }

    fn finish(&mut self, now: Time) -> (u64, u64) {
        (self.finished, self.read_at, self.stale_from) = (self.started, Some(now), now + READING_LASTS);
        self.span
    }
}

#[derive(Debug, Default)]
pub struct Device {
    power: Power,
    actions: VecDeque<Action>,
    pub free: Gauge,
    pub host: Gauge,
    pub process: Gauge,
    peak: u64,
    /// The most in pages since the process was last measured.
    peak_pages: u64,
}

impl Device {
    pub fn power(&self) -> Power {
        self.power
    }

    pub fn peak(&self) -> u64 {
        self.peak
    }

    pub fn push(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn has_action(&self) -> bool {
        !self.actions.is_empty()
    }

    pub fn wake(&mut self, room: &Room) {
        if self.power == Power::Asleep {
            self.power = Power::Waking;
            self.push(Action::Wake { measure: !room.overhead.is_context_measured() });
        }
    }

    pub fn record_wake(&mut self, room: &mut Room, result: Result<Option<u64>, Refusal>) {
        self.power = if result.is_ok() { Power::Awake } else { Power::Asleep };
        if let Ok(context) = result {
            room.overhead.record_wake(context);
        }
    }

    pub fn reset(&mut self) {
        self.power = Power::Resetting;
        self.push(Action::Reset);
    }

    pub fn record_reset(&mut self, room: &mut Room, has_ended: bool) {
        self.power = if has_ended { Power::Asleep } else { Power::Awake };
        if has_ended {
            self.peak_pages = 0;
            room.overhead.record_sleep();
        }
    }

    /// When the free memory of a shared device is next read.
    pub fn next_reading(&self) -> Option<Time> {
        (!self.free.is_pending()).then(|| self.free.read_at.map_or(Time::ZERO, |at| at + DEVICE_INTERVAL))
    }

    /// Starts the measurements that are wanted. Call it after every change to what we hold.
    pub fn measure(&mut self, table: &Table, room: &Room) {
        let (most, overhead) = (table.sum(Sum::Charged), room.overhead.current());
        let least = most - table.sum(Sum::InTransit);
        self.peak_pages = self.peak_pages.max(least);
        self.peak = self.peak.max(self.peak_pages + overhead);

        let (is_awake, is_changing) =
            (self.power == Power::Awake, matches!(self.power, Power::Waking | Power::Resetting));
        let held =
            if is_changing { (least, most + room.overhead.reserved()) } else { (least + overhead, most + overhead) };
        let starts = [
            (self.free.advance(true, held), Action::MeasureDevice),
            (self.host.advance(true, held), Action::MeasureHost),
            (self.process.advance(is_awake && least == most, held), Action::MeasureProcess),
        ];
        self.actions.extend(starts.into_iter().filter(|&(starts, _)| starts).map(|(_, action)| action));
    }

    pub fn record_free(&mut self, now: Time, room: &mut Room, free: u64) {
        let (least, most) = self.free.finish(now);
        room.record_device(free.saturating_add(least)..=free.saturating_add(most));
    }

    pub fn record_host(&mut self, now: Time, table: &Table, ram: &mut Ram, free: u64) {
        self.host.finish(now);
        ram.record_free(table, free);
    }

    /// A reading during which anything changed is dropped.
    pub fn record_process(&mut self, now: Time, table: &Table, room: &mut Room, used: Option<u64>) {
        let ((least, most), pages) = (self.process.finish(now), table.sum(Sum::Charged));
        if least == most && self.power == Power::Awake {
            // Pages that made way for an announced allocation never stood beside it.
            let highest_pages = self.peak_pages.min(room.most()).max(pages);
            room.overhead.record(used.map(|used| used.saturating_sub(pages)));
            self.peak = self.peak.max(highest_pages + room.overhead.current());
            self.peak_pages = pages;
        }
    }
}
