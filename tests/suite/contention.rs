//! Threads that want the same memory neither hang, starve nor get false errors.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use ggml_safe::graph::{Network, Tensor};
use ggml_safe::sim::{CAPACITY, Faults};
use ggml_safe::{Context, ContextOptions, DType, Error, Gpu, MIB, Priority, Resident, Result};

use crate::assert_fails;
use crate::support::raw::RunningGraph;
use crate::support::{
    self, Models, StopOnDrop, bits, builder, recording, resident_bytes, sized, synthetic, tokens, wait_until,
};

const FOREVER: Duration = Duration::MAX;

/// A context on a model of its own, with all that it uses resident.
fn warm(gpu: &Gpu, name: &str) -> Context {
    let options = ContextOptions { threads: 1.try_into().ok(), ..sized(64) };
    let mut context = support::load_llama(gpu, synthetic(name)).context(options).unwrap();
    context.evaluate(&tokens(8)).unwrap();
    step(&mut context).unwrap();
    context
}

fn step(context: &mut Context) -> Result<Vec<u32>> {
    context.truncate(0);
    context.evaluate(&tokens(1)).map(bits)
}

/// Runs `body` while each context generates on a thread of its own. It sees how many steps of each have succeeded.
fn while_generating<T>(
    contexts: &mut [Context],
    may_fail: fn(&Error) -> bool,
    body: impl FnOnce(&[AtomicU64]) -> T,
) -> T {
    let (stops, counts) = (AtomicBool::new(false), Vec::from_iter(contexts.iter().map(|_| AtomicU64::new(0))));
    thread::scope(|scope| {
        for (context, count) in contexts.iter_mut().zip(&counts) {
            let (stops, mut expected) = (&stops, None);
            scope.spawn(move || {
                while !stops.load(Ordering::Relaxed) {
                    match step(context) {
                        Ok(logits) => assert!(logits == *expected.get_or_insert_with(|| logits.clone())),
                        Err(error) if may_fail(&error) => continue,
                        Err(error) => panic!("{error}"),
                    }
                    count.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        (StopOnDrop(&stops), body(&counts)).1
    })
}

#[track_caller]
fn wait_for_a_step_of_each(counts: &[AtomicU64]) {
    let before: Vec<_> = counts.iter().map(|count| count.load(Ordering::Relaxed)).collect();
    wait_until(|| counts.iter().zip(&before).all(|(count, &before)| count.load(Ordering::Relaxed) > before));
}

#[test]
fn sim_every_thread_goes_on_after_a_shortage() {
    let (gpu, mut random) =
        (builder().time_slice(Duration::from_millis(10)).build().unwrap(), fastrand::Rng::with_seed(1));
    let mut contexts: Vec<_> =
        ["llama-toy", "moe-toy", "window-toy"].iter().cycle().take(8).map(|name| warm(&gpu, name)).collect();
    let simulator = gpu.simulator().unwrap();
    while_generating(
        &mut contexts,
        |error| matches!(error, Error::OutOfDeviceMemory { .. }),
        |counts| {
            for round in 0..8 {
                gpu.release().unwrap();
                let next = simulator.stats().allocations + random.u64(..12);
                simulator.set_faults(match round % 2 {
                    0 => Faults { failing_allocations: next..next + 1, ..Faults::default() },
                    _ => Faults {
                        foreign_bytes: CAPACITY - gpu.status().reserved - random.u64(2..24) * MIB,
                        ..Faults::default()
                    },
                });
                thread::sleep(Duration::from_millis(100));
                simulator.set_faults(Faults::default());
                wait_for_a_step_of_each(counts);
            }
        },
    );
}

#[test]
fn a_large_model_gets_its_turns_among_small_busy_ones() {
    let gpu = builder().time_slice(Duration::from_millis(10)).build().unwrap();
    let (large, mut contexts) = (warm(&gpu, "moe-toy"), Vec::from([(); 6].map(|()| warm(&gpu, "recurrent-toy"))));
    gpu.set_budget(gpu.status().reserved + resident_bytes(&large) + resident_bytes(&contexts[0]) * 3 / 2).unwrap();
    contexts.push(large);
    while_generating(&mut contexts, |_| false, |counts| (0..10).for_each(|_| wait_for_a_step_of_each(counts)));
}

#[test]
fn pinning_and_restoring_wait_for_room_and_do_not_fail() {
    let gpu = builder().time_slice(Duration::from_millis(2)).build().unwrap();
    let (large, mut small) = (warm(&gpu, "moe-toy"), [(); 4].map(|()| warm(&gpu, "recurrent-toy")));
    gpu.set_budget(gpu.status().reserved + resident_bytes(&large).max(resident_bytes(&small[0])) + 2 * MIB).unwrap();
    while_generating(&mut small, |_| false, |_| (0..50).for_each(|_| large.restore().unwrap()));
    // While it is pinned, the others rightly do not fit.
    while_generating(
        &mut small,
        |error| matches!(error, Error::OverBudget { .. }),
        |_| {
            for _ in 0..50 {
                large.pin().unwrap();
                large.unpin();
            }
        },
    );
}

#[test]
fn a_buffer_can_be_dropped_while_its_network_is_moved() {
    let (gpu, mut random) = (support::gpu(), fastrand::Rng::with_seed(2));
    let (network, values) = (Network::new(&gpu, "net"), Vec::from_iter((0..1 << 21).map(|index| index as f32)));
    let buffer = || network.buffer(&[("w", DType::F32, &[values.len()])]).unwrap();
    let kept: Tensor<f32> = buffer().tensor("w").unwrap();
    kept.write(&values).unwrap();
    for round in 0..120 {
        let (victim, delay) = (buffer(), Duration::from_micros(random.u64(..2000)));
        network.park().unwrap();
        thread::scope(|scope| {
            scope.spawn(move || {
                thread::sleep(delay);
                drop(victim);
            });
            match round % 3 {
                0 => network.restore().unwrap(),
                1 => network.pin().map(|()| network.unpin()).unwrap(),
                _ => network.prefetch(),
            }
        });
    }
    gpu.release().unwrap();
    assert!(gpu.status().held == 0 && kept.read() == values);
}

#[test]
fn a_graph_runs_while_another_that_fits_beside_it_is_running() {
    let gpu = builder().time_slice(FOREVER).build().unwrap();
    let mut context = warm(&gpu, "llama-toy");
    thread::scope(|scope| {
        let running = RunningGraph::launch(&gpu, 4 * MIB);
        let other = scope.spawn(|| step(&mut context).unwrap());
        wait_until(|| other.is_finished());
        drop(running);
    });
}

#[test]
fn a_waiting_call_is_cancelled_by_its_progress_or_from_another_thread() {
    let gpu = builder().time_slice(FOREVER).build().unwrap();
    let mut context = warm(&gpu, "llama-toy");
    let (expected, room, canceller) = (step(&mut context).unwrap(), resident_bytes(&context), context.canceller());
    gpu.set_budget(gpu.status().reserved + room + 4 * MIB).unwrap();
    thread::scope(|scope| {
        let running = RunningGraph::launch(&gpu, room);
        let waiter = scope.spawn(|| {
            let mut calls = 0..3;
            let give_up = |_| calls.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()));
            assert_fails!(context.evaluate_with(&tokens(1), give_up), Error::Cancelled);
        });
        wait_until(|| waiter.is_finished());
        drop(running);
    });
    thread::scope(|scope| {
        let running = RunningGraph::launch(&gpu, room);
        let context = &mut context;
        let waiter = scope.spawn(move || assert_fails!(context.restore(), Error::Cancelled));
        wait_until(|| {
            canceller.cancel();
            waiter.is_finished()
        });
        drop(running);
    });
    assert!(step(&mut context).unwrap() == expected);
}

#[test]
fn a_short_transcription_does_not_wait_for_the_end_of_a_slice() {
    let (models, speech) = (Models::toys(), recording("turn-1"));
    let (expected, budget) = models.reference(true);
    let gpu = builder().budget(budget).time_slice(FOREVER).build().unwrap();
    let mut whisper = support::load_whisper(&gpu, &models.whisper);
    let mut contexts = [support::load_llama(&gpu, &models.llm).context(sized(models.context)).unwrap()];
    while_generating(
        &mut contexts,
        |_| false,
        |counts| {
            wait_for_a_step_of_each(counts);
            assert_eq!(whisper.transcribe(&speech).unwrap().text(), expected[0].transcript);
            wait_for_a_step_of_each(counts);
        },
    );
}

#[test]
fn background_work_progresses_beside_busy_normal_work() {
    let gpu = builder().time_slice(Duration::from_millis(10)).build().unwrap();
    let mut contexts = [(); 2].map(|()| warm(&gpu, "llama-toy"));
    contexts[0].model().set_priority(Some(Priority::Background));
    while_generating(&mut contexts, |_| false, |counts| (0..5).for_each(|_| wait_for_a_step_of_each(counts)));
}

#[test]
fn the_budget_can_change_in_the_middle_of_a_call() {
    let gpu = support::gpu();
    let (idle, mut context) = (warm(&gpu, "moe-toy"), warm(&gpu, "llama-toy"));
    let (expected, budget) = (step(&mut context).unwrap(), gpu.status().reserved + resident_bytes(&context) + 2 * MIB);
    let shrink = |_| {
        thread::scope(|scope| scope.spawn(|| gpu.set_budget(budget).unwrap()).join().unwrap());
        assert!(gpu.status().held <= budget && resident_bytes(&idle) <= 2 * MIB);
        ControlFlow::Continue(())
    };
    context.truncate(0);
    assert!(bits(context.evaluate_with(&tokens(1), shrink).unwrap()) == expected);
}

#[test]
fn a_callback_can_run_a_model_that_does_not_fit_beside_its_own() {
    let gpu = builder().time_slice(FOREVER).build().unwrap();
    let [mut outer, mut inner] = [(); 2].map(|()| warm(&gpu, "llama-toy"));
    let expected = step(&mut outer).unwrap();
    gpu.set_budget(gpu.status().reserved + resident_bytes(&outer) + 2 * MIB).unwrap();
    let nested = |_| {
        assert!(step(&mut inner).unwrap() == expected);
        assert_fails!(gpu.release(), Error::InvalidArgument(_));
        ControlFlow::Continue(())
    };
    outer.truncate(0);
    assert!(bits(outer.evaluate_with(&tokens(1), nested).unwrap()) == expected);
}

#[test]
fn sim_the_two_hundredth_context_takes_about_as_much_work_as_the_twentieth() {
    // This thread's own processor time, which other tests do not change. Work that grew as the
    // square of the count would be a hundred times as much.
    let work_so_far = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is valid.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let gpu = builder().budget(76 * MIB).build().unwrap();
    let llama = support::load_llama(&gpu, synthetic("llama-toy"));
    let create = |_| {
        let (before, context) = (work_so_far(), llama.context(sized(64)).unwrap());
        (work_so_far() - before, context)
    };
    let contexts: Vec<_> = (0..200).map(create).collect();
    let [early, late] = [10..20, 190..200].map(|range| contexts[range].iter().map(|(work, _)| *work).min().unwrap());
    assert!(late < 5 * early, "{late:?} against {early:?}");
}

#[test]
fn cancelling_a_model_ends_the_reply_of_its_chat_on_any_device() {
    for gpu in [support::gpu(), support::cpu()] {
        let mut chat = Models { context: 256, ..Models::toys() }.load_chat(&gpu).unwrap();
        let canceller = chat.context().model().canceller();
        let mut reply = chat.reply("Hello").unwrap();
        reply.step().unwrap().unwrap();
        canceller.cancel();
        assert_fails!(reply.text(), Error::Cancelled);
        assert!(!chat.reply("Again").unwrap().text().unwrap().is_empty());
    }
}

#[test]
fn a_release_that_waits_for_a_long_call_holds_up_no_other() {
    let gpu = support::gpu();
    let [mut long, mut other] = [(); 2].map(|()| warm(&gpu, "llama-toy"));
    thread::scope(|scope| {
        let mut other = Some(&mut other);
        let meanwhile = |_| {
            if let Some(other) = other.take() {
                scope.spawn(|| gpu.release().unwrap());
                let steps = scope.spawn(|| {
                    for _ in 0..20 {
                        thread::sleep(Duration::from_millis(2));
                        step(other).unwrap();
                    }
                });
                wait_until(|| steps.is_finished());
            }
            ControlFlow::Continue(())
        };
        long.evaluate_with(&tokens(1), meanwhile).unwrap();
    });
    assert!(!gpu.status().awake);
}
