//! One schedule: a clock, and the events that race on it.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use ggml_residency::{Action, Allowances, Budget, HostBudget, Kind, OwnerId, Policy, Priority, Settings, Time};

use crate::callers::Caller;
use crate::card::Card;
use crate::faults::Faults;
use crate::models::{Buffers, Page};

pub const CONTEXT: u64 = 10;
pub const HEADROOM: u64 = 8;
/// No move or graph takes longer.
pub const LONGEST_STEP: Duration = Duration::from_millis(4);

/// How often each notable thing has happened.
pub type Tally = BTreeMap<&'static str, u64>;

/// The budgets that may apply while one is being changed.
#[derive(Debug)]
pub struct Budgets {
    pub latest: u64,
    /// The highest since the device was last known to keep to the latest.
    pub enforced: u64,
    pub is_shared: bool,
    pub set_by: usize,
    pub has_seen_pins: bool,
}

pub struct World {
    pub random: Rng,
    pub now: Time,
    pub settings: Settings,
    pub policy: Policy,
    pub card: Card,
    pub buffers: Buffers,
    pub callers: Vec<Caller>,
    pub budget: Budgets,
    pub faults: Faults,
    /// Weights that several callers' models may share.
    pub shared: OwnerId,
    /// Until then the first caller's rivals never rest, which is what starves a large model.
    pub busy_until: Time,
    pub is_calm: bool,
    pub versions: u32,
    /// Writes find their room first, but take it only later.
    pub has_written_to_host: bool,
    running: Vec<(Time, Action)>,
    events: Vec<&'static str>,
    is_traced: bool,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let (room, is_shared) = (random.u64(12..50), random.u8(..4) == 0);
        let capacity = CONTEXT + room + if is_shared { HEADROOM } else { random.u64(..20) };
        let settings = Settings {
            budget: if is_shared {
                Budget::Shared { free: capacity, headroom: HEADROOM }
            } else {
                Budget::Fixed(CONTEXT + room)
            },
            host_budget: HostBudget {
                most: if random.u8(..12) == 0 { random.u64(..40) } else { u64::MAX },
                spare: random.u64(..40),
                left_free: 0,
            },
            allowances: Allowances { context: CONTEXT + random.u64(..3), first_use: 0, margin: 0 },
            time_slice: Duration::from_millis([0, 2, 10, 40][random.usize(..4)]),
            release_after: (random.u8(..4) == 0).then(|| Duration::from_millis(random.u64(..30))),
            may_reset: random.bool(),
            is_unified: random.u8(..25) == 0,
            freeing_waits: random.u8(..4) == 0,
            movers: random.usize(1..=3),
            readers: random.usize(3..=5),
        };
        let (mut policy, latest) = (Policy::new(settings), if is_shared { capacity } else { CONTEXT + room });
        let is_long = random.u8(..100) == 0;
        let most_callers = if is_long || random.u8(..8) == 0 { 12 } else { 4 };
        let mut world = Self {
            now: Time::ZERO,
            shared: policy.add_owner(None),
            card: Card { capacity, ..Card::default() },
            buffers: Buffers::default(),
            callers: (0..random.usize(1..=most_callers)).map(|_| Caller::new(&mut random)).collect(),
            budget: Budgets { latest, enforced: latest, is_shared, set_by: 0, has_seen_pins: false },
            faults: if is_long { Faults::default() } else { Faults::random(&mut random) },
            busy_until: Time::ZERO,
            is_calm: false,
            versions: 0,
            has_written_to_host: false,
            running: Vec::new(),
            events: Vec::new(),
            is_traced,
            settings,
            policy,
            random,
        };
        if world.random.bool() {
            world.callers.iter_mut().for_each(|caller| caller.priority = Priority::Normal);
        }
        world.busy_until = if is_long { world.longest_wait() * 3 / 2 } else { Time::ZERO };
        world.add_buffer(world.shared, Kind::Weights, 3);
        world.trace(format_args!("{settings:?} {:?} {:?}", world.faults, world.card));
        world
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        percent > 0 && self.random.u8(..100) < percent
    }

    pub fn is_short_of_ram(&self) -> bool {
        self.settings.host_budget.most < u64::MAX
    }

    pub fn count(&mut self, what: &'static str) {
        self.events.push(what);
    }

    pub fn trace(&self, message: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:>10?} {message}", self.now);
        }
    }

    /// A waiter yields for four slices. Then each caller ahead of it may have a slice, and needs
    /// time to bring its pages in and to finish a graph.
    pub fn longest_wait(&self) -> Duration {
        let turn = 2 * self.settings.time_slice + 20 * LONGEST_STEP;
        4 * self.settings.time_slice + turn * self.callers.len() as u32 + Duration::from_millis(300)
    }

    pub fn run(mut self, tally: &mut Tally) {
        self.run_until(|world| world.callers.iter().all(Caller::is_done));

        // With the faults over, everyone must get a whole call through.
        (self.faults, self.card.others, self.is_calm) = (Faults::default(), 0, true);
        self.callers.iter_mut().for_each(Caller::prove_progress);
        self.run_until(|world| world.callers.iter().all(Caller::is_done));
        self.check_sharing();
        self.check_upkeep();

        self.callers.iter_mut().for_each(Caller::clean_up);
        self.run_until(|world| world.callers.iter().all(Caller::is_done));
        self.callers[0].release();
        self.run_until(|world| world.callers[0].is_done() && world.running.is_empty());
        let summary = self.policy.summary();
        assert!(self.is_short_of_ram() || self.settings.is_unified || self.card.pages == 0, "a lease leaked");
        assert_eq!(summary.has_context, self.card.is_awake);
        assert_eq!(self.policy.holdings(self.shared).resident, self.card.pages, "the books are wrong");
        self.events.into_iter().for_each(|what| *tally.entry(what).or_default() += 1);
    }

    /// Left alone, caches give back what they do not use, and spare copies keep to their budget.
    fn check_upkeep(&mut self) {
        let is_tidy = |world: &Self| {
            let is_blank = |page: &Page| !page.is_dirty && page.saved.is_none() && page.device_bytes() > 0;
            let spare =
                world.buffers.bytes(|buffer, page| page.has_host && page.backed.is_some() && !buffer.has_file_changed);
            world.buffers.bytes(|buffer, page| buffer.kind == Kind::Cache && is_blank(page)) == 0
                && (spare <= world.settings.host_budget.spare || !world.card.is_awake)
        };
        self.run_until(is_tidy);
    }

    /// When another program grows, idle pages make way for it.
    fn check_sharing(&mut self) {
        if self.budget.is_shared && !self.is_short_of_ram() && !self.settings.is_unified {
            self.card.others = self.card.free();
            // A model that needs the headroom keeps it for a while, unless the other program is seen to grow.
            let until = self.now
                + Duration::from_millis(if self.policy.summary().held > self.policy.summary().budget {
                    5400
                } else {
                    400
                });
            self.run_until(|world| world.now >= until || world.card.pages == 0 || world.card.free() >= HEADROOM);
            let pinned = |owner| {
                self.callers
                    .iter()
                    .flat_map(|caller| caller.model)
                    .any(|model| model.is_pinned && model.includes(owner))
            };
            let idle = self.buffers.bytes(|buffer, page| page.device_bytes() > 0 && !pinned(buffer.owner));
            assert!(idle == 0 || self.card.free() >= HEADROOM, "idle pages crowded another program");
            self.card.others = 0;
        }
    }

    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        loop {
            self.policy.advance(self.now);
            while let Some(action) = self.policy.next_action() {
                self.trace(format_args!("start {action:?}"));
                self.start_action(action);
                self.running.push((self.now + Duration::from_micros(self.random.u64(..2000)), action));
            }
            if is_done(self) {
                return;
            }
            self.step();
        }
    }

    /// Lets the soonest event happen. A caller whose wait has ended is slow to notice by a random time.
    fn step(&mut self) {
        for index in 0..self.callers.len() {
            self.notice(index);
        }
        let action = self.running.iter().enumerate().map(|(index, &(time, _))| (time, index)).min();
        let caller = self.callers.iter().enumerate().filter_map(|(index, caller)| Some((caller.wakes?, index))).min();
        let deadline = self.policy.deadline(self.now);
        assert!(deadline.is_none_or(|deadline| deadline > self.now), "the policy asked to be woken in the past");
        let soonest =
            [action.map(|(time, _)| time), caller.map(|(time, _)| time), deadline].into_iter().flatten().min();
        self.now = soonest.expect("unbounded wait: callers are waiting, and nothing will happen").max(self.now);

        if self.chance(self.faults.other_program) {
            self.card.others = self.random.u64(..=self.card.others + self.card.free()) * u64::from(self.random.bool());
            self.trace(format_args!("others hold {}", self.card.others));
        }
        if let Some((_, index)) = action.filter(|&(time, _)| time <= self.now) {
            let (_, action) = self.running.swap_remove(index);
            let outcome = self.perform(action);
            self.trace(format_args!("finish {outcome:?}"));
            self.policy.finish(self.now, outcome);
        } else if let Some((_, index)) = caller.filter(|&(time, _)| time <= self.now) {
            self.resume(index);
        }
    }
}
