//! The policy's choices in small cases, where every move succeeds at once. Pages are one byte.

use std::task::Poll;
use std::time::Duration;

use ggml_residency::{
    Action, Budget, Caller, Chore, Contents, HostBudget, Kind, LeaseId, Move, Outcome, OwnerId, PageId, Policy,
    Priority, Purpose, Refusal, Settings, Step, Time,
};

const SLICE: Duration = Duration::from_millis(100);
const READY: Poll<Result<(), Refusal>> = Poll::Ready(Ok(()));

struct Bench {
    policy: Policy,
    now: Time,
    moves: Vec<Move>,
}

fn settings(budget: u64) -> Settings {
    Settings {
        budget: Budget::Fixed(budget),
        host_budget: HostBudget { most: u64::MAX, spare: u64::MAX, left_free: 0 },
        readers: 3,
        allowances: Default::default(),
        time_slice: SLICE,
        release_after: None,
        may_reset: false,
        is_unified: false,
        freeing_waits: false,
        movers: 1,
    }
}

impl Bench {
    fn new(settings: Settings) -> Self {
        Self { policy: Policy::new(settings), now: Time::ZERO, moves: Vec::new() }
    }

    fn model<const N: usize>(&mut self, buffers: [(Kind, usize); N]) -> (OwnerId, [Vec<PageId>; N]) {
        let owner = self.policy.add_owner(None);
        let add = |(kind, count): (Kind, usize)| {
            let buffer = self.policy.add_buffer(owner, kind, count as u64, std::iter::repeat_n(1, count));
            (0..count).map(|index| PageId { buffer, index }).collect()
        };
        (owner, buffers.map(add))
    }

    fn settle(&mut self) {
        self.policy.advance(self.now);
        while let Some(action) = self.policy.next_action() {
            let outcome = match action {
                Action::Move(what) => {
                    self.moves.push(what);
                    Outcome::Moved(what, Ok(()), Contents::default())
                }
                Action::Wake { .. } => Outcome::Woke(Ok(Some(0))),
                Action::MeasureHost => Outcome::HostFree(u64::MAX),
                Action::MeasureProcess => Outcome::ProcessHolds(None),
                Action::Reset | Action::MeasureDevice => unreachable!("the settings allow neither"),
            };
            self.policy.finish(self.now, outcome);
            self.policy.advance(self.now);
        }
    }

    /// Runs a whole call on one thread, and returns the moves made during each graph.
    fn call(&mut self, user: OwnerId, graphs: &[&[PageId]]) -> Vec<Vec<Move>> {
        let call = self.policy.begin_call(Caller(0), user, Priority::Normal);
        let run = |pages: &&[PageId]| {
            let turn = self.policy.begin_lease(Caller(0), Some(call), Purpose::Turn, Vec::new());
            self.settle();
            self.policy.end_lease(self.now, turn);
            let lease = self.policy.begin_lease(Caller(0), Some(call), Purpose::Graph, pages.to_vec());
            self.settle();
            assert_eq!(self.policy.poll_lease(lease), READY);
            self.policy.end_lease(self.now, lease);
            std::mem::take(&mut self.moves)
        };
        let moves = graphs.iter().map(run).collect();
        self.policy.end_call(self.now, call, true);
        moves
    }

    /// Runs callers that each ask for one graph of a millisecond after another, and returns how many each got.
    fn compete<const N: usize>(&mut self, pages: usize, priorities: [Priority; N], millis: u32) -> [u32; N] {
        let mut callers =
            priorities.map(|priority| (priority, self.model([(Kind::Weights, pages)]), None::<LeaseId>, 0));
        let mut calls = Vec::new();
        for (index, (priority, (owner, _), _, _)) in callers.iter().enumerate() {
            calls.push(self.policy.begin_call(Caller(index as u64), *owner, *priority));
        }
        for _ in 0..millis {
            for (index, (_, (_, [pages]), lease, graphs)) in callers.iter_mut().enumerate() {
                if let Some(done) = lease.take_if(|&mut lease| self.policy.poll_lease(lease) == READY) {
                    self.policy.end_lease(self.now, done);
                    *graphs += 1;
                }
                lease.get_or_insert_with(|| {
                    self.policy.begin_lease(Caller(index as u64), Some(calls[index]), Purpose::Graph, pages.clone())
                });
            }
            self.settle();
            self.now += Duration::from_millis(1);
        }
        callers.map(|(_, _, _, graphs)| graphs)
    }
}

fn pages_with(step: Step, moves: &[Move]) -> Vec<PageId> {
    moves.iter().filter(|what| what.step == step).map(|what| what.page).collect()
}

#[test]
fn only_the_shortfall_goes_scratch_first_then_late_weights_then_state() {
    let mut bench = Bench::new(settings(5));
    let (first, [state, weights, scratch]) = bench.model([(Kind::State, 2), (Kind::Weights, 2), (Kind::Compute, 1)]);
    let (second, [other]) = bench.model([(Kind::Weights, 4)]);
    bench.call(first, &[&[&weights[..], &state, &scratch].concat()]);

    let moves = &bench.call(second, &[&other])[0];
    assert_eq!(moves[0], Move { step: Step::Discard, page: scratch[0] });
    assert_eq!(pages_with(Step::Evict, moves), [weights[1], weights[0], state[1]]);
}

#[test]
fn the_scratch_of_an_open_call_is_saved_and_not_dropped() {
    let mut bench = Bench::new(settings(1));
    let ((first, [scratch]), (second, [other])) =
        (bench.model([(Kind::Compute, 1)]), bench.model([(Kind::Weights, 1)]));
    bench.policy.begin_call(Caller(0), first, Priority::Normal);
    bench.call(first, &[&scratch]);
    assert_eq!(pages_with(Step::Evict, &bench.call(second, &[&other])[0]), scratch);
}

#[test]
fn the_scratch_of_a_call_that_waits_for_its_first_turn_is_dropped() {
    let mut bench = Bench::new(settings(1));
    let ((first, [scratch]), (second, [other])) =
        (bench.model([(Kind::Compute, 1)]), bench.model([(Kind::Weights, 1)]));
    bench.call(first, &[&scratch]);
    for (caller, user, priority, purpose, pages) in
        [(1, second, Priority::Urgent, Purpose::Graph, other), (0, first, Priority::Normal, Purpose::Turn, Vec::new())]
    {
        let call = bench.policy.begin_call(Caller(caller), user, priority);
        bench.policy.begin_lease(Caller(caller), Some(call), purpose, pages);
    }
    bench.settle();
    assert_eq!(pages_with(Step::Discard, &bench.moves), scratch);
}

#[test]
fn a_rotation_of_three_beats_least_recently_used() {
    let mut bench = Bench::new(settings(20));
    let models = [(); 3].map(|()| bench.model([(Kind::Weights, 10)]));
    let mut restores_in_round = || -> usize {
        models.iter().map(|(owner, [pages])| pages_with(Step::Restore, &bench.call(*owner, &[pages])[0]).len()).sum()
    };
    restores_in_round();
    restores_in_round();
    // Least recently used would restore all 30 pages in every round.
    assert_eq!(restores_in_round() + restores_in_round(), 30);
}

#[test]
fn weights_that_a_call_has_finished_with_go_to_the_next_model_if_they_would_leave_anyway() {
    for (budget, is_handed_over) in [(4, true), (6, false)] {
        let mut bench = Bench::new(settings(budget));
        let ((first, [weights]), (second, [next])) =
            (bench.model([(Kind::Weights, 4)]), bench.model([(Kind::Weights, 4)]));
        let (encoder, decoder) = weights.split_at(2);
        bench.call(first, &[encoder, decoder]);
        bench.call(second, &[&next]);

        let moves = bench.call(first, &[encoder, decoder]);
        let early: Vec<_> =
            pages_with(Step::Restore, &moves[1]).into_iter().filter(|page| next.contains(page)).collect();
        assert_eq!(early, if is_handed_over { &next[..2] } else { &[] });
    }
}

#[test]
fn a_call_hands_its_first_weights_over_once_even_if_it_goes_back_to_them() {
    let mut bench = Bench::new(settings(4));
    let ((first, [weights]), (second, [next])) = (bench.model([(Kind::Weights, 4)]), bench.model([(Kind::Weights, 4)]));
    let (encoder, decoder) = weights.split_at(2);
    bench.call(first, &[encoder, decoder]);
    bench.call(second, &[&next]);
    let moves = bench.call(first, &[encoder, decoder, decoder, decoder]);
    assert!(!moves[1].is_empty() && moves[2..].iter().all(Vec::is_empty), "{moves:?}");

    bench.call(second, &[&next]);
    let moves = bench.call(first, &[encoder, decoder].repeat(3));
    assert!(!moves[2].is_empty() && moves[3..].iter().all(Vec::is_empty), "{moves:?}");
}

#[test]
fn where_freeing_waits_for_graphs_all_the_room_is_made_first() {
    let mut bench = Bench::new(Settings { freeing_waits: true, ..settings(4) });
    let ((first, [weights]), (second, [next])) = (bench.model([(Kind::Weights, 4)]), bench.model([(Kind::Weights, 3)]));
    bench.call(first, &[&weights]);
    let steps: Vec<_> = bench.call(second, &[&next])[0].iter().map(|what| what.step).collect();
    assert_eq!(steps, [[Step::Evict; 3], [Step::Restore; 3]].concat());
}

#[test]
fn models_that_fit_together_run_at_once_and_others_take_equal_slices() {
    assert_eq!(Bench::new(settings(8)).compete(4, [Priority::Normal; 2], 1001), [1000; 2]);
    let mut bench = Bench::new(settings(4));
    let graphs = bench.compete(4, [Priority::Normal; 2], 1000);
    assert!(graphs.iter().all(|count| (490..=510).contains(count)), "{graphs:?}");
    assert!(pages_with(Step::Restore, &bench.moves).len() <= 4 * 10);
}

#[test]
fn a_lower_priority_gets_one_slice_in_five_and_takes_none_from_others_if_it_fits() {
    for (budget, least_for_higher) in [(4, 780), (8, 999)] {
        for priorities in [[Priority::Background, Priority::Normal], [Priority::Normal, Priority::Urgent]] {
            let [lower, higher] = Bench::new(settings(budget)).compete(4, priorities, 1000);
            assert!((180..=210).contains(&lower) && higher >= least_for_higher, "{lower} and {higher}");
        }
    }
}

#[test]
fn many_background_callers_do_not_starve_a_normal_one() {
    let mut priorities = [Priority::Background; 7];
    priorities[0] = Priority::Normal;
    let graphs = Bench::new(settings(4)).compete(4, priorities, 5000);
    assert!(graphs[0] >= 1900 && graphs[1..].iter().all(|&count| count >= 400), "{graphs:?}");
}

#[test]
fn urgent_work_starts_when_the_running_graph_ends() {
    let mut bench = Bench::new(settings(4));
    let leases = [Priority::Normal, Priority::Urgent].map(|priority| {
        let ((owner, [pages]), caller) = (bench.model([(Kind::Weights, 4)]), Caller(priority as u64));
        let call = bench.policy.begin_call(caller, owner, priority);
        let lease = bench.policy.begin_lease(caller, Some(call), Purpose::Graph, pages);
        bench.settle();
        lease
    });
    assert_eq!(leases.map(|lease| bench.policy.poll_lease(lease)), [READY, Poll::Pending]);
    bench.policy.end_lease(bench.now, leases[0]);
    bench.settle();
    assert_eq!(bench.policy.poll_lease(leases[1]), READY);
}

#[test]
fn in_unified_memory_only_scratch_ever_leaves() {
    let mut bench = Bench::new(Settings { is_unified: true, ..settings(4) });
    let (first, [weights, scratch]) = bench.model([(Kind::Weights, 2), (Kind::Compute, 2)]);
    let (second, [other]) = bench.model([(Kind::Weights, 3)]);
    bench.call(first, &[&[&weights[..], &scratch].concat()]);
    assert_eq!(bench.policy.claim_room(second), Err(Refusal::OverBudget { needed: 3, available: 2 }));
    assert_eq!(pages_with(Step::Discard, &bench.call(second, &[&other[..2]])[0]).len(), 2);

    let release = bench.policy.begin_chore(Caller(0), Chore::Release);
    bench.settle();
    assert_eq!((bench.policy.poll_chore(release), &bench.moves[..]), (READY, &[][..]));
}
