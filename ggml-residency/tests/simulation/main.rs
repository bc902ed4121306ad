//! Drives the policy through seeded schedules, against a model of a device and of its callers.
//!
//! `SEEDS=7..8` runs other schedules than the usual 100,000, and a single one prints its events.

mod callers;
mod card;
mod errors;
mod faults;
mod models;
mod waits;
mod work;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use world::{Tally, World};

fn seeds() -> Range<u64> {
    let parse = |text: String| text.split_once("..").map(|(first, end)| first.parse().unwrap()..end.parse().unwrap());
    env::var("SEEDS").ok().and_then(parse).unwrap_or(0..100_000)
}

#[test]
fn every_schedule_keeps_the_invariants() {
    let (seeds, has_failed) = (seeds(), AtomicBool::new(false));
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let run_share = |share| {
        let mut tally = Tally::default();
        for seed in seeds.clone().skip(share).step_by(threads).take_while(|_| !has_failed.load(Ordering::Relaxed)) {
            let is_traced = seeds.end - seeds.start == 1;
            if catch_unwind(AssertUnwindSafe(|| World::new(seed, is_traced).run(&mut tally))).is_err() {
                eprintln!("to see it again, set SEEDS={seed}..{}", seed + 1);
                has_failed.store(true, Ordering::Relaxed);
            }
        }
        tally
    };
    let mut tally = Tally::default();
    thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|share| scope.spawn(move || run_share(share))).collect();
        for (what, count) in shares.into_iter().flat_map(|share| share.join().unwrap()) {
            *tally.entry(what).or_default() += count;
        }
    });
    assert!(!has_failed.into_inner());

    println!("{} schedules: {tally:#?}", seeds.end - seeds.start);
    let rare_cases = [
        "OverBudget",
        "GaveWay",
        "DeviceFull",
        "HostFull",
        "Busy",
        "Cancelled",
        "Driver",
        "Source",
        "discard",
        "reset",
        "spill",
        "drop",
        "free a copy",
        "stock",
        "copy on the way",
        "forget",
    ];
    for what in rare_cases.into_iter().filter(|_| seeds.end - seeds.start >= 10_000) {
        assert!(tally.contains_key(what), "no schedule met {what}");
    }
}
