//! Decides which conversations run together, where they cannot all.

use std::thread::ThreadId;
use std::time::{Duration, Instant};

use super::MemberId;
use super::queue::Request;

/// For how long one runs while others wait. It is longer if it was slow to start.
const SHORTEST_SLICE: Duration = Duration::from_secs(1);
const LONGEST_SLICE: Duration = Duration::from_secs(10);
/// One that has not asked for its next token after this long gives up its place.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
struct Place {
    member: MemberId,
    thread: ThreadId,
    length: usize,
    last_step: Instant,
    /// `None` before its first step.
    slice_ends: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Rota(Vec<Place>);

impl Rota {
    /// The requests to serve now, of at most `lanes` conversations with at most `cells` tokens, or else of one.
    /// They are given in the order in which they should start.
    pub fn admit<'a>(&mut self, now: Instant, requests: &'a [Request], lanes: usize, cells: usize) -> Vec<&'a Request> {
        let request_of = |member| requests.iter().find(|request| request.member == member);
        // A thread that is waiting here cannot also be reading another reply.
        let is_blocked = |place: &Place| requests.iter().any(|request| request.thread == place.thread);
        self.0
            .retain(|place| request_of(place.member).is_some() || now < place.last_step + PAUSE && !is_blocked(place));

        let (within, beyond): (Vec<_>, Vec<_>) =
            self.0.iter().copied().partition(|place| place.slice_ends.is_none_or(|end| now < end));
        let waiting = requests.iter().filter(|request| self.0.iter().all(|place| place.member != request.member));
        let waiting = waiting.map(|&Request { member, thread, .. }| Place {
            member,
            thread,
            length: 0,
            last_step: now,
            slice_ends: None,
        });
        let (mut admitted, mut total, mut has_refused) = (Vec::new(), 0, false);
        for mut place in within.into_iter().chain(waiting).chain(beyond) {
            if let Some(request) = request_of(place.member) {
                (place.length, place.thread) = (request.tokens.len(), request.thread);
            }
            let fits = admitted.is_empty() || admitted.len() < lanes && total + place.length <= cells;
            // A newcomer never passes an earlier one, which could otherwise starve.
            if fits && !(has_refused && place.slice_ends.is_none()) {
                total += place.length;
                admitted.push(place);
            }
            has_refused |= !fits;
        }
        self.0 = admitted;
        self.0.iter().filter_map(|place| request_of(place.member)).collect()
    }

    pub fn record_step(&mut self, started: Instant, now: Instant, served: &[&Request]) {
        for place in self.0.iter_mut().filter(|place| served.iter().any(|request| request.member == place.member)) {
            place.last_step = now;
            place.slice_ends.get_or_insert(now + (10 * (now - started)).clamp(SHORTEST_SLICE, LONGEST_SLICE));
        }
    }

    pub fn has_place(&self, member: MemberId) -> bool {
        self.0.iter().any(|place| place.member == member)
    }

    pub fn leave(&mut self, member: MemberId) {
        self.0.retain(|place| place.member != member);
    }
}
