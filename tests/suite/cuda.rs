//! Full-size synthetic models, which only a real GPU runs in reasonable time. The GPU bundle runs these.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use ggml_safe::{
    CacheType, Context, ContextOptions, GIB, Gpu, Llama, LlamaOptions, MIB, Resident, Whisper, WhisperOptions,
};

use crate::estimates::{Totals, llama_totals, whisper_totals};
use crate::release::run_cycles;
use crate::support::events::Recording;
use crate::support::{
    self, Models, bits, builder, card, gpu, load_llama, load_whisper, recording, sized, synthetic, tokens,
};

/// A prompt and some generation after `history` tokens.
fn llama_turn(context: &mut Context, history: usize, generated: usize) -> Vec<u32> {
    context.truncate(history);
    context.evaluate(&tokens(32)).unwrap();
    tokens(generated).into_iter().for_each(|token| _ = context.evaluate(&[token]).unwrap());
    bits(context.logits().unwrap())
}

fn with_history(gpu: &Gpu, name: &str) -> Context {
    let mut context = load_llama(gpu, synthetic(name)).context(sized(4096)).unwrap();
    context.evaluate(&tokens(1024)).unwrap();
    context
}

/// This process's resident memory.
fn ram() -> u64 {
    fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse::<u64>().unwrap() * 4096
}

/// Calls `check` with each round's logits, and returns the RAM in use after the last.
fn reference_rounds(gpu: &Gpu, count: usize, mut check: impl FnMut([Vec<u32>; 2])) -> u64 {
    let (mut whisper, mut context) = (load_whisper(gpu, synthetic("whisper-large")), with_history(gpu, "llama-8b"));
    let mut window = whisper.window(&recording("turn-1")).unwrap();
    for _ in 0..count {
        check([bits(window.logits_after(&tokens(24)).unwrap()), llama_turn(&mut context, 1024, 64)]);
    }
    ram()
}

#[test]
#[ignore = "needs a GPU"]
fn the_reference_workload_keeps_to_6_gib_with_identical_logits_and_little_more_ram_than_it_evicts() {
    let mut expected = Default::default();
    let resident_ram = reference_rounds(&gpu(), 1, |logits| expected = logits);
    let (gpu, events) = (builder().budget(6 * GIB).build().unwrap(), Recording::start());
    let (ram, peak) = card::peak_during(&gpu, || reference_rounds(&gpu, 20, |logits| assert!(logits == expected)));

    let moves = events.take("moved a page");
    let evictions = moves.iter().filter(|event| event["step"] == "Evict");
    let sizes: HashMap<_, u64> = evictions.map(|event| (&event["page"], event["size"].parse().unwrap())).collect();
    let (evicted, more_ram) = (sizes.values().sum::<u64>() / MIB, ram.saturating_sub(resident_ram) / MIB);
    println!("the driver's peak was {} MiB; {evicted} MiB were ever evicted, for {more_ram} MiB more RAM", peak / MIB);
    assert!(peak <= 6 * GIB && more_ram <= evicted * 11 / 10 + 256);
}

#[test]
#[ignore = "needs a GPU"]
fn logits_repeat_over_500_rounds_of_three_models_with_random_budgets_and_orders() {
    let (gpu, mut random) = (gpu(), fastrand::Rng::with_seed(7));
    let mut whisper = load_whisper(&gpu, synthetic("whisper-medium"));
    let mut contexts = ["llama-1b", "moe-1b"].map(|name| with_history(&gpu, name));
    let mut window = whisper.window(&recording("turn-1")).unwrap();
    let mut run = |model: usize| match contexts.get_mut(model) {
        Some(context) => llama_turn(context, 1024, 3),
        None => bits(window.logits_after(&tokens(3)).unwrap()),
    };
    let (expected, mut order) = ([0, 1, 2].map(&mut run), [0, 1, 2]);
    for round in 0..500 {
        gpu.set_budget(random.u64(2800..5500) * MIB).unwrap();
        random.shuffle(&mut order);
        for model in order {
            assert!(run(model) == expected[model], "round {round}, model {model}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn fifty_cycles_of_release_leak_nothing_and_set_each_attribute_again() {
    let events = Recording::start();
    let models = Models { whisper: synthetic("whisper-tiny"), llm: synthetic("llama-1b"), context: 1024 };
    for flash_attention in [true, false] {
        let mut cycles = Vec::new();
        run_cycles(&gpu(), &models, flash_attention, 50, |_| {
            let [descriptors, threads] =
                ["fd", "task"].map(|folder| fs::read_dir(format!("/proc/self/{folder}")).unwrap().count());
            cycles.push((events.take("kernel attributes again").len(), descriptors, threads, ram() / MIB));
        });
        let (early, last) = (cycles[9], cycles[49]);
        println!(
            "restorings of attributes, descriptors, threads and MiB of RAM: {early:?} after 10 cycles, {last:?} after 50"
        );
        assert!(cycles[1..].iter().all(|cycle| cycle.0 == 1), "{cycles:?}");
        assert!(last.1 <= early.1 && last.2 <= early.2 + 1 && last.3 <= early.3 + 8, "{cycles:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn estimates_bound_the_drivers_peak() {
    use CacheType::{F16, Q8_0};
    let mut misses = Vec::new();
    let mut check = |case: String, totals: Totals| {
        let [buffers, estimated, measured] =
            [totals.buffers, totals.estimated, totals.measured].map(|bytes| bytes / MIB);
        println!("| {case} | {buffers} | {estimated} | {measured} |");
        misses.extend((!totals.is_within((totals.measured / 20).max(256 * MIB))).then_some(case));
    };
    let cases = [
        ("llama-8b", None, 4096, F16, true),
        ("llama-8b", None, 32_768, Q8_0, true),
        ("llama-8b", None, 8192, F16, false),
        ("llama-8b", Some(16), 512, F16, true),
        ("llama-8b", Some(0), 512, F16, true),
        ("llama-1b", None, 512, F16, true),
        ("window-1b", None, 32_768, F16, true),
        ("window-1b", Some(8), 2048, Q8_0, true),
        ("moe-1b", None, 4096, F16, false),
        ("moe-1b", Some(0), 2048, Q8_0, true),
        ("recurrent-1b", None, 4096, F16, true),
        ("recurrent-1b", Some(8), 512, F16, false),
    ];
    for (name, gpu_layers, size, cache_type, flash) in cases {
        let context = ContextOptions { cache_type, flash_attention: Some(flash), ..sized(size) };
        let totals = llama_totals(&synthetic(name), &LlamaOptions { gpu_layers }, &context, size as usize);
        check(
            format!(
                "{name} | {} | {size} | {cache_type:?} | {flash}",
                gpu_layers.map_or("all".to_owned(), |count| count.to_string())
            ),
            totals,
        );
    }
    for (size, flash_attention) in
        [("tiny", true), ("base", false), ("small", true), ("medium", true), ("large", true), ("large", false)]
    {
        let totals =
            whisper_totals(&synthetic(&format!("whisper-{size}")), &WhisperOptions { flash_attention, threads: None });
        check(format!("whisper-{size} | all | | F16 | {flash_attention}"), totals);
    }
    assert!(misses.is_empty(), "{misses:?}");
}

fn fitted(gpu: &Gpu) -> ggml_safe::Plan {
    Llama::fit(gpu, synthetic("llama-8b"), &LlamaOptions::default(), &ContextOptions::default()).unwrap()
}

/// Reads a long prompt and generates, after a transcription if there is a whisper.
fn assert_plan_runs(gpu: &Gpu, whisper: Option<&str>) -> ggml_safe::Plan {
    let (plan, budget) = (fitted(gpu), gpu.status().budget);
    let ((), peak) = card::peak_during(gpu, || {
        let mut whisper = whisper.map(|name| load_whisper(gpu, synthetic(name)));
        let llama = Llama::load(gpu, synthetic("llama-8b"), plan.model.clone()).unwrap();
        let mut context = llama.context(plan.context.clone()).unwrap();
        context.evaluate(&tokens(480)).unwrap();
        assert!(context.footprint().resident > 0, "the prompt did not visit the GPU");
        let [first, second] = [(); 2].map(|()| {
            whisper.iter_mut().for_each(|whisper| drop(whisper.transcribe(&recording("turn-1")).unwrap()));
            llama_turn(&mut context, 460, 2)
        });
        assert!(first == second);
    });
    println!("{} MiB: {} layers, batch {}, peak {} MiB", budget / MIB, plan.gpu_layers(), plan.batch(), peak / MIB);
    assert!(peak <= budget);
    plan
}

#[test]
#[ignore = "needs a GPU"]
fn fit_uses_all_of_6_gib_and_nearly_all_of_4() {
    let gpu = builder().budget(6 * GIB).build().unwrap();
    assert_eq!(fitted(&gpu).gpu_layers(), 33);
    let whisper = Whisper::estimate(&gpu, synthetic("whisper-large"), &WhisperOptions::default()).unwrap();
    assert!(whisper.device.total() + gpu.status().reserved <= 6 * GIB);
    drop(gpu);

    let gpu = builder().budget(4 * GIB).build().unwrap();
    let plan = assert_plan_runs(&gpu, None);
    let more = LlamaOptions { gpu_layers: Some(plan.gpu_layers() + 3) };
    let mut context = Llama::load(&gpu, synthetic("llama-8b"), more).unwrap().context(plan.context).unwrap();
    context.evaluate(&tokens(4096)).unwrap();
    assert!(context.footprint().spilled + context.model().footprint().spilled > 0, "three more layers fit");
}

#[test]
#[ignore = "needs a GPU"]
fn the_estimate_bounds_the_peak_with_the_batch_that_fit_enlarges() {
    let (path, partly) = (synthetic("llama-8b"), LlamaOptions { gpu_layers: Some(16) });
    let plan = Llama::fit(&gpu(), &path, &partly, &ContextOptions::default()).unwrap();
    let totals = llama_totals(&path, &plan.model, &plan.context, 4096);
    println!("{} MiB estimated for a peak of {}", totals.estimated / MIB, totals.measured / MIB);
    assert!(plan.batch() == 2048 && totals.is_within(256 * MIB));
}

#[test]
#[ignore = "needs a GPU"]
fn the_8b_model_answers_within_1_gib_and_takes_turns_within_2() {
    for is_paged in [true, false] {
        assert_plan_runs(&support::builder().budget(GIB).virtual_memory(is_paged).build().unwrap(), None);
    }
    assert_plan_runs(&builder().budget(2 * GIB).build().unwrap(), Some("whisper-small"));
}

#[test]
#[ignore = "needs a GPU"]
fn another_process_grows_into_the_room_of_idle_pages_without_a_failed_allocation() {
    const STEP: u64 = 256 * MIB;
    let gpu = gpu();
    let (idle, mut busy) = (with_history(&gpu, "llama-8b"), with_history(&gpu, "llama-1b"));
    let idle_bytes = || support::resident_bytes(&idle);
    let (expected, at_first) = (llama_turn(&mut busy, 1024, 4), idle_bytes());
    let (mut hog, mut steps) = (card::Hog::leaving(&gpu, 2 * GIB), 0);
    // It goes at its own pace, first while all is idle and then while a model runs.
    while idle_bytes() > 0 {
        assert!(hog.grow(STEP), "step {steps} failed while we held {} MiB of idle pages", idle_bytes() / MIB);
        let until = Instant::now() + Duration::from_millis(200);
        while idle_bytes() < at_first / 2 && Instant::now() < until {
            assert!(llama_turn(&mut busy, 1024, 4) == expected);
        }
        std::thread::sleep(until.saturating_duration_since(Instant::now()));
        steps += 1;
    }
    println!("{steps} steps of {} MiB took the place of {} MiB of idle pages", STEP / MIB, at_first / MIB);
    assert!(steps * STEP > at_first);
}
