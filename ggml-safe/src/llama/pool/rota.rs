//! Decides which conversations run together, where they cannot all.

use std::cmp::Reverse;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use super::MemberId;
use super::queue::{Request, Served};
use crate::Priority;

/// For how long one runs while others wait. It is longer if it was slow to start.
const SHORTEST_SLICE: Duration = Duration::from_secs(1);
const LONGEST_SLICE: Duration = Duration::from_secs(10);
/// One that has not asked for its next token after this long gives up its place.
const PAUSE: Duration = Duration::from_millis(100);
/// One that has not been served for this long gets a slice at the highest priority.
const PATIENCE: Duration = Duration::from_secs(4);

/// A reply that is under way.
#[derive(Debug)]
struct Runner {
    member: MemberId,
    thread: ThreadId,
    priority: Priority,
    is_promoted: bool,
    /// The length of its latest request, and the most of that which the cache has ever held.
    length: usize,
    reached: usize,
    /// Since when it has had a place.
    placed: Option<Instant>,
    /// A slice begins only with a token that is new. One whose cache is lost whenever it is displaced still gets on.
    slice_ends: Option<Instant>,
    last_step: Instant,
}

/// Those without a place are in the order in which they get one.
#[derive(Debug, Default)]
pub(super) struct Rota(Vec<Runner>);

impl Rota {
    /// The requests to serve now, of at most `lanes` conversations with at most `cells` tokens, or else of one.
    /// They are given in the order in which they should start.
    pub fn admit<'a>(&mut self, now: Instant, requests: &'a [Request], lanes: usize, cells: usize) -> Vec<&'a Request> {
        requests.iter().for_each(|request| self.update(now, request));
        let request_of = |runner: &Runner| requests.iter().find(|request| request.member == runner.member);
        // A thread that is waiting here cannot also be reading another reply.
        let is_coming = |runner: &Runner| {
            let is_blocked = requests.iter().any(|request| request.thread == runner.thread);
            request_of(runner).is_some() || runner.placed.is_some() && now < runner.last_step + PAUSE && !is_blocked
        };
        let highest =
            self.0.iter().filter(|runner| is_coming(runner)).map(|runner| runner.priority).max().unwrap_or_default();
        let rank = |runner: &Runner| if runner.is_promoted { highest } else { runner.priority };
        let is_over = |runner: &Runner| runner.slice_ends.is_some_and(|end| now >= end);
        self.0.sort_by_key(|runner| {
            (
                Reverse(rank(runner)),
                is_over(runner),
                runner.placed.is_none(),
                runner.placed.is_none().then_some(runner.last_step),
            )
        });

        let (mut count, mut total, mut has_refused, mut served) = (0, 0, false, Vec::new());
        for runner in &mut self.0 {
            let (wants, fits) = (is_coming(runner), count == 0 || count < lanes && total + runner.length <= cells);
            // A newcomer never passes an earlier one, which could otherwise starve.
            if wants && fits && !(has_refused && runner.placed.is_none()) {
                (count, total) = (count + 1, total + runner.length);
                runner.placed.get_or_insert(now);
                // A further token in a batch costs the others next to nothing, and a prompt does not.
                served.extend(
                    request_of(runner).filter(|_| rank(runner) == highest || runner.reached + 1 >= runner.length),
                );
            } else {
                (runner.placed, runner.slice_ends) = (None, None);
            }
            has_refused |= wants && !fits;
        }
        served
    }

    fn update(&mut self, now: Instant, &Request { member, thread, priority, ref tokens, .. }: &Request) {
        let (priority, length) = (priority.unwrap_or_default(), tokens.len());
        let Some(runner) = self.0.iter_mut().find(|runner| runner.member == member) else {
            let (placed, slice_ends) = (None, None);
            return self.0.push(Runner {
                member,
                thread,
                priority,
                is_promoted: false,
                length,
                reached: 0,
                placed,
                slice_ends,
                last_step: now,
            });
        };
        (runner.thread, runner.priority, runner.length) = (thread, priority, length);
        if !runner.is_promoted && now > runner.last_step + PATIENCE {
            (runner.is_promoted, runner.slice_ends) = (true, None);
            runner.placed = runner.placed.map(|_| now);
        }
    }

    pub fn record_step(&mut self, now: Instant, served: &[Served]) {
        for runner in &mut self.0 {
            let Some(step) = served.iter().find(|step| step.member == runner.member) else {
                continue;
            };
            if step.read > runner.reached {
                let start = runner.placed.map_or(Duration::ZERO, |placed| now - placed);
                runner.slice_ends.get_or_insert(now + (10 * start).clamp(SHORTEST_SLICE, LONGEST_SLICE));
            }
            (runner.reached, runner.last_step) = (runner.reached.max(step.read), now);
            runner.is_promoted &= runner.slice_ends.is_none_or(|end| now < end);
        }
    }

    pub fn has_place(&self, member: MemberId) -> bool {
        self.0.iter().any(|runner| runner.member == member && runner.placed.is_some())
    }

    pub fn leave(&mut self, member: MemberId) {
        self.0.retain(|runner| runner.member != member);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    const STEP: Duration = Duration::from_millis(10);

    /// Prompts that are read a token at a step, and lost whenever they lose their place. Returns when each ends.
    fn ends(prompts: &[(Priority, usize)], lanes: usize) -> Vec<Duration> {
        let request = |(&(priority, length), member)| {
            let (thread, tokens) = (std::thread::current().id(), Arc::new(vec![0; length]));
            Request { member, thread, tokens, settled: 0, priority: Some(priority) }
        };
        let (mut rota, mut requests) = (Rota::default(), Vec::from_iter(prompts.iter().zip(0..).map(request)));
        let (start, mut read, mut ends) = (Instant::now(), vec![0; prompts.len()], vec![Duration::MAX; prompts.len()]);
        for time in (0..100_000).map(|step| step * STEP) {
            let served =
                Vec::from_iter(rota.admit(start + time, &requests, lanes, usize::MAX).into_iter().map(|request| {
                    read[request.member as usize] += 1;
                    Served { member: request.member, read: read[request.member as usize], ..Served::default() }
                }));
            rota.record_step(start + time + STEP, &served);
            requests.retain(|&Request { member, ref tokens, .. }| {
                let index = member as usize;
                read[index] *= usize::from(rota.has_place(member));
                if read[index] == tokens.len() {
                    (ends[index], ()) = (time + STEP, rota.leave(member));
                }
                read[index] < tokens.len()
            });
        }
        ends
    }

    #[test]
    fn prompts_that_lose_their_caches_when_they_are_displaced_all_end() {
        assert!(ends(&[(Priority::Normal, 1000); 6], 2).iter().all(|end| end.as_secs() < 120));
    }

    #[test]
    fn a_higher_priority_goes_first_and_a_lower_one_does_not_starve() {
        for lanes in [1, 4] {
            let [lower, higher] = ends(&[(Priority::Background, 50), (Priority::Urgent, 100)], lanes)[..] else {
                panic!()
            };
            assert!(higher == 100 * STEP && lower > higher, "{lower:?} {higher:?}");
            let [lower, higher] = ends(&[(Priority::Background, 50), (Priority::Urgent, 3000)], lanes)[..] else {
                panic!()
            };
            assert!(PATIENCE < lower && lower < 2 * PATIENCE && higher < Duration::MAX, "{lower:?} {higher:?}");
        }
    }
}
