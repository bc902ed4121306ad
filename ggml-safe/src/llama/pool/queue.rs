//! Gathers the requests of several threads into steps.
//!
//! There is no thread for it. One of those that ask leads each step, and each samples its own token between steps.

// Unlike parking_lot's, this condition variable wakes its waiters all at once.
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::MemberId;
use crate::llama::Token;
use crate::llama::cache::Row;
use crate::{Error, Priority};

/// How often a waiting thread asks whether it should go on.
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(20);
/// A step waits for those in the step before for half as long as that took, within these limits.
const GRACE: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(20));

/// Asks for the logits that follow these tokens.
#[derive(Clone, Debug)]
pub(super) struct Request {
    pub member: MemberId,
    pub thread: ThreadId,
    pub tokens: Arc<Vec<Token>>,
    pub settled: usize,
    pub priority: Option<Priority>,
}

/// How far a request has come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Served {
    pub member: MemberId,
    /// How many of its tokens the cache holds.
    pub read: usize,
    pub evaluated: usize,
    /// No step starts until it has been taken.
    pub row: Option<Row>,
}

#[derive(Debug)]
struct Waiting {
    request: Request,
    served: Served,
    /// The error of a step that another thread ran for this request alone.
    failure: Option<Error>,
    /// It stays true after the error has been taken, so that no later step serves the request.
    has_failed: bool,
    is_in_step: bool,
}

#[derive(Debug, Default)]
struct State {
    /// Oldest first.
    waiting: Vec<Waiting>,
    /// Those that got their logits in the latest step, and will probably ask again at once.
    expected: Vec<(MemberId, ThreadId)>,
    expected_until: Option<Instant>,
    leader: Option<ThreadId>,
    latest_leader: Option<ThreadId>,
    is_leader_asleep: bool,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

/// A request's place in the queue.
pub(super) struct Ticket<'a> {
    queue: &'a Queue,
    member: MemberId,
}

pub(super) enum Wait<'a> {
    Done(Result<Row, Error>),
    Lead(Lead<'a>),
    /// Nothing has happened for a while.
    Interrupted,
}

/// The right to run steps.
pub(super) struct Lead<'a> {
    queue: &'a Queue,
    member: MemberId,
    /// This thread, if it is asking from a callback of its own earlier request.
    outer: Option<ThreadId>,
}

impl State {
    /// Those that the thread can serve for this member. Its other requests are waiting for this one to return.
    fn open(&mut self, member: MemberId) -> impl Iterator<Item = &mut Waiting> {
        let thread = thread::current().id();
        self.waiting
            .iter_mut()
            .filter(|waiting| !waiting.has_failed)
            .filter(move |waiting| waiting.request.member == member || waiting.request.thread != thread)
    }

    fn is_ready(&self) -> bool {
        let has_asked = |member| self.waiting.iter().any(|waiting| waiting.request.member == member);
        let is_blocked = |thread| self.waiting.iter().any(|waiting| waiting.request.thread == thread);
        self.waiting.iter().all(|waiting| waiting.served.row.is_none())
            && (self.expected.iter().all(|&(member, thread)| has_asked(member) || is_blocked(thread))
                || self.expected_until.is_none_or(|until| Instant::now() >= until))
    }

    fn find(&mut self, member: MemberId) -> Option<&mut Waiting> {
        self.waiting.iter_mut().find(|waiting| waiting.request.member == member)
    }

    fn served(&mut self, member: MemberId) -> Served {
        self.find(member).map(|waiting| waiting.served).unwrap_or_default()
    }
}

impl Queue {
    /// Nothing that can panic runs under the lock.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn submit(&self, request: Request) -> Ticket<'_> {
        let (member, mut state) = (request.member, self.lock());
        state.waiting.push(Waiting {
            request,
            served: Served::default(),
            failure: None,
            has_failed: false,
            is_in_step: false,
        });
        if state.is_leader_asleep && state.is_ready() {
            self.changed.notify_all();
        }
        Ticket { queue: self, member }
    }

    /// Says that a member will not ask again soon.
    pub fn stop_expecting(&self, member: MemberId) {
        self.lock().expected.retain(|&(other, _)| other != member);
        self.changed.notify_all();
    }

    /// Until something changes, the grace ends or `deadline` comes.
    fn sleep<'a>(&self, state: MutexGuard<'a, State>, deadline: Instant) -> MutexGuard<'a, State> {
        let now = Instant::now();
        let grace_ends = state.expected_until.filter(|&until| until > now).unwrap_or(deadline);
        let woken = self.changed.wait_timeout(state, grace_ends.min(deadline).saturating_duration_since(now));
        woken.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl<'a> Ticket<'a> {
    pub fn wait(&self) -> Wait<'a> {
        let (queue, member, this) = (self.queue, self.member, thread::current().id());
        let (mut state, deadline) = (queue.lock(), Instant::now() + INTERRUPT_INTERVAL);
        loop {
            // The latest leader has the engine in its processor's cache, and is awake before the others.
            let may_lead = state.leader.is_none_or(|leader| leader == this)
                && (state.latest_leader == Some(this) || state.is_ready());
            if let Some(row) = state.served(member).row {
                return Wait::Done(Ok(row));
            } else if let Some(error) = state.find(member).and_then(|waiting| waiting.failure.take()) {
                return Wait::Done(Err(error));
            } else if may_lead {
                state.latest_leader = Some(this);
                return Wait::Lead(Lead { queue, member, outer: state.leader.replace(this) });
            } else if Instant::now() >= deadline {
                return Wait::Interrupted;
            }
            state = queue.sleep(state, deadline);
        }
    }

    pub fn served(&self) -> Served {
        self.queue.lock().served(self.member)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let (queue, is_own) = (self.queue, |waiting: &Waiting| waiting.request.member == self.member);
        let is_in_step = |state: &mut State| state.waiting.iter().any(|waiting| is_own(waiting) && waiting.is_in_step);
        let mut state = queue.changed.wait_while(queue.lock(), is_in_step).unwrap_or_else(PoisonError::into_inner);
        state.waiting.retain(|waiting| !is_own(waiting));
        if !state.waiting.is_empty() && state.is_ready() {
            queue.changed.notify_all();
        }
    }
}

impl Lead<'_> {
    /// The highest that was set. Where one has none, that counts as normal.
    pub fn priority(&self) -> Option<Priority> {
        let mut state = self.queue.lock();
        state
            .open(self.member)
            .map(|waiting| waiting.request.priority)
            .max_by_key(|priority| priority.unwrap_or_default())?
    }

    /// Waits for a step to be ready, and has `serve` run it.
    pub fn step<E>(&self, serve: impl FnOnce(&[Request]) -> Result<Vec<Served>, E>) -> Result<(), E> {
        let (queue, mut state, mut requests) = (self.queue, self.gather(), Vec::new());
        for waiting in state.open(self.member) {
            waiting.is_in_step = true;
            requests.push(waiting.request.clone());
        }
        drop(state);
        requests.sort_by_key(|request| std::cmp::Reverse(request.priority.unwrap_or_default()));
        let (started, served) = (Instant::now(), serve(&requests));
        drop(requests);

        let (mut state, served_now) = (queue.lock(), served.as_deref().unwrap_or_default());
        let State { waiting, expected, expected_until, .. } = &mut *state;
        expected.clear();
        for waiting in &mut *waiting {
            waiting.is_in_step = false;
            if let Some(step) = served_now.iter().find(|step| step.member == waiting.request.member) {
                waiting.served = Served { evaluated: waiting.served.evaluated + step.evaluated, ..*step };
                expected.extend(step.row.map(|_| (step.member, waiting.request.thread)));
            }
        }
        *expected_until = Some(Instant::now() + (started.elapsed() / 2).clamp(GRACE.0, GRACE.1));
        let has_company = waiting.len() > 1;
        drop(state);
        if has_company {
            queue.changed.notify_all();
        }
        if served.as_ref().is_ok_and(Vec::is_empty) {
            drop(self.sleep(queue.lock()));
        }
        served.map(drop)
    }

    /// Ends another thread's request with the error of a step that was for it alone.
    pub fn fail(&self, member: MemberId, error: Error) {
        if let Some(waiting) = self.queue.lock().find(member) {
            (waiting.failure, waiting.has_failed) = (Some(error), true);
        }
        self.queue.changed.notify_all();
    }

    /// The others are usually moments away, and waking from a sleep would take as long again.
    fn gather(&self) -> MutexGuard<'_, State> {
        let (mut state, started) = (self.queue.lock(), Instant::now());
        while !state.is_ready() {
            state = if started.elapsed() < GRACE.0 {
                drop(state);
                thread::yield_now();
                self.queue.lock()
            } else {
                self.sleep(state)
            };
        }
        state
    }

    fn sleep<'a>(&self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        state.is_leader_asleep = true;
        state = self.queue.sleep(state, Instant::now() + INTERRUPT_INTERVAL);
        state.is_leader_asleep = false;
        state
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        let mut state = self.queue.lock();
        state.leader = self.outer;
        // A panic may have ended a step halfway.
        let was_in_step =
            state.waiting.iter_mut().fold(false, |any, waiting| any | std::mem::take(&mut waiting.is_in_step));
        if was_in_step || state.is_ready() {
            self.queue.changed.notify_all();
        }
    }
}
