//! Sharing the card with other programs, and telling models apart.

use ggml_safe::{Context, GIB, Gpu, Llama, MIB, Resident};

use crate::support::card::Hog;
use crate::support::{self, bits, builder, cpu, gpu, resident_bytes, sized, synthetic, tokens, wait_until};

fn run(context: &mut Context) -> Vec<u32> {
    context.truncate(0);
    bits(context.evaluate(&tokens(4)).unwrap())
}

fn load(gpu: &Gpu) -> Context {
    support::load_llama(gpu, synthetic("llama-toy")).context(sized(64)).unwrap()
}

#[test]
fn the_default_budget_leaves_headroom_and_follows_other_programs() {
    let gpu = gpu();
    let (mut whisper, word) = (support::load_whisper(&gpu, synthetic("whisper-toy")), support::recording("word"));
    let (expected, roomy) = (whisper.transcribe(&word).unwrap(), gpu.status().budget);
    assert!(roomy + GIB / 2 <= gpu.info().memory.total);

    let mut hog = Hog::leaving(&gpu, 450 * MIB);
    wait_until(|| whisper.footprint().resident == 0);
    assert!(whisper.transcribe(&word).unwrap() == expected, "a running call may take the headroom");
    std::thread::sleep(std::time::Duration::from_millis(100));
    assert!(whisper.footprint().resident > 0, "a short pause keeps it");
    assert!(hog.grow(128 * MIB));
    wait_until(|| whisper.footprint().resident == 0);
    Llama::fit(&gpu, synthetic("llama-toy"), &Default::default(), &sized(64)).unwrap();

    drop(hog);
    wait_until(|| gpu.status().budget + 256 * MIB >= roomy);
    whisper.prefetch();
    wait_until(|| whisper.footprint().resident > 0);
}

#[test]
fn an_explicit_budget_is_kept_whatever_other_programs_do() {
    let gpu = builder().budget(2 * GIB).build().unwrap();
    let mut context = load(&gpu);
    run(&mut context);
    let (before, _hog) = (resident_bytes(&context), Hog::leaving(&gpu, 4 * MIB));
    assert_eq!((gpu.status().budget, resident_bytes(&context)), (2 * GIB, before));
}

#[test]
fn a_budget_that_cannot_apply_says_so() {
    let gpu = gpu();
    let total = gpu.info().memory.total;
    assert_eq!(gpu.budget_caveat(total), None);
    assert!(gpu.budget_caveat(total + GIB).is_some_and(|caveat| caveat.contains("more than")));
    assert!(cpu().budget_caveat(GIB).is_some_and(|caveat| caveat.contains("no effect")));
}

#[test]
fn sim_a_librarys_memory_is_made_room_for_and_no_longer_reserved_after_a_release() {
    let gpu = gpu();
    let (mut contexts, simulator) = ([(); 2].map(|()| load(&gpu)), gpu.simulator().unwrap());
    let (expected, reserved) = (contexts.each_mut().map(run), gpu.status().reserved);
    let budget = simulator.stats().peak;
    gpu.set_budget(budget).unwrap();

    simulator.set_library_size(3 * MIB);
    assert!(contexts.each_mut().map(run) == expected);
    assert_eq!((simulator.stats().peak, gpu.status().reserved), (budget, reserved + 6 * MIB));
    gpu.release().unwrap();
    assert_eq!(gpu.status().reserved, reserved);
}

#[test]
fn each_model_and_context_has_a_name_of_its_own() {
    let (gpu, path) = (gpu(), synthetic("llama-toy"));
    let stem = path.file_stem().unwrap().to_str().unwrap();
    let (first, second) = (load(&gpu), load(&gpu));
    let third = first.model().context(sized(64)).unwrap();
    let names = || gpu.status().residents.into_iter().map(|(name, _)| name.replace(stem, "M")).collect::<Vec<_>>();
    assert_eq!(names(), ["M", "M context", "M (2)", "M (2) context", "M context (2)"]);
    drop(second);
    third.set_name("notes");
    assert_eq!((names(), third.name()), (vec!["M".to_owned(), "M context".into(), "notes".into()], "notes".into()));
}
