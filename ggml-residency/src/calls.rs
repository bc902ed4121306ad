//! The calls that have begun and not ended.

use alloc::vec::Vec;
use core::task::Poll;

use slotmap::SlotMap;

use crate::page::OwnerId;
use crate::refusal::Refusal;

slotmap::new_key_type! {
    /// One use of an owner, during which its scratch is kept.
    pub struct CallId;
}

/// Whoever makes calls one after another, or one inside another, as a thread does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller(pub u64);

/// Who goes first. A lower priority pauses at its next graph while a higher one runs, but after
/// four time slices of that it gets one of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Work that nobody is waiting for.
    Background,
    /// Most work.
    #[default]
    Normal,
    /// Short work that someone is waiting for.
    Urgent,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub caller: Caller,
    pub user: OwnerId,
    pub priority: Priority,
    pub serial: u64,
    pub has_started: bool,
    pub is_cancelled: bool,
    /// It has given way once, so nobody runs beside it.
    pub runs_alone: bool,
    /// Its latest refusal was only for the sake of an earlier graph.
    pub gave_way: bool,
    pub has_run_graph: bool,
    /// It is waiting for its turn and has computed nothing, so its scratch may be dropped as if it had not begun.
    pub is_dormant: bool,
}

#[derive(Debug, Default)]
pub struct Calls {
    calls: SlotMap<CallId, Call>,
    waiting: Vec<CallId>,
    begun: u64,
}

impl Calls {
    pub fn begin(&mut self, caller: Caller, user: OwnerId, priority: Priority) -> CallId {
        let serial = self.take_serial();
        let (has_started, is_cancelled, runs_alone, gave_way, has_run_graph, is_dormant) = Default::default();
        let call = Call {
            caller,
            user,
            priority,
            serial,
            has_started,
            is_cancelled,
            runs_alone,
            gave_way,
            has_run_graph,
            is_dormant,
        };
        let id = self.calls.insert(call);
        self.waiting.push(id);
        id
    }

    /// The serial number of the latest call.
    pub fn latest(&self) -> u64 {
        self.begun
    }

    /// A serial number for a graph that is part of no call.
    pub fn take_serial(&mut self) -> u64 {
        self.begun += 1;
        self.begun
    }

    pub fn end(&mut self, id: CallId) -> Option<Call> {
        self.waiting.retain(|&other| other != id);
        self.calls.remove(id)
    }

    pub fn get(&self, id: CallId) -> Option<&Call> {
        self.calls.get(id)
    }

    pub fn get_mut(&mut self, id: CallId) -> Option<&mut Call> {
        self.calls.get_mut(id)
    }

    pub fn poll(&self, id: CallId) -> Poll<Result<(), Refusal>> {
        match self.calls.get(id) {
            Some(call) if call.has_started => Poll::Ready(Ok(())),
            Some(call) if !call.is_cancelled => Poll::Pending,
            _ => Poll::Ready(Err(Refusal::Cancelled)),
        }
    }

    pub fn cancel(&mut self, is_chosen: impl Fn(OwnerId) -> bool) {
        self.calls.values_mut().filter(|call| is_chosen(call.user)).for_each(|call| call.is_cancelled = true);
    }

    /// Starts the waiting calls that `may_start` allows. It is told whether each is inside another.
    pub fn start(&mut self, may_start: impl Fn(&Call, bool) -> bool) {
        let mut waiting = core::mem::take(&mut self.waiting);
        waiting.retain(|&id| {
            let has_started = may_start(&self.calls[id], self.is_inside_call(self.calls[id].caller));
            self.calls[id].has_started = has_started;
            !has_started
        });
        self.waiting = waiting;
    }

    pub fn is_inside_call(&self, caller: Caller) -> bool {
        self.calls.values().any(|call| call.has_started && call.caller == caller)
    }

    pub fn any_running_up_to(&self, serial: u64) -> bool {
        self.calls.values().any(|call| call.has_started && call.serial <= serial)
    }

    pub fn any_running(&self) -> bool {
        self.calls.len() > self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }
}
