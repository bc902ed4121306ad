//! Caches that take memory only as far as tokens have reached, and conversations that outgrow the card.

use ggml_safe::{CacheType, Context, ContextOptions, Error, Gpu, Llama, LlamaOptions, MIB, Resident};

use crate::assert_fails;
use crate::support::card::{self, Hog};
use crate::support::{
    self, batched, bits, budget_with, builder, gpu, resident_bytes, sized, synthetic, tokens, wait_until,
};

/// A page of a real GPU holds many times more tokens.
fn model() -> std::path::PathBuf {
    synthetic(if support::device() == ggml_safe::Device::Sim { "llama-toy" } else { "llama-1b" })
}

fn stretch() -> usize {
    if support::device() == ggml_safe::Device::Sim { 512 } else { 4096 }
}

fn load(gpu: &Gpu, options: ContextOptions) -> Context {
    support::load_llama(gpu, model()).context(options).unwrap()
}

fn spilled(context: &Context) -> u64 {
    context.footprint().spilled + context.model().footprint().spilled
}

/// The logits after each further stretch, and after each of some single tokens.
fn grow(context: &mut Context, stretches: usize) -> Vec<Vec<u32>> {
    let steps = (0..stretches).flat_map(|_| [stretch() - 2, 1, 1]);
    steps.map(|count| bits(context.evaluate(&tokens(count)).unwrap())).collect()
}

#[test]
fn the_default_context_is_the_trained_one_and_takes_only_what_is_used() {
    let gpu = gpu();
    let mut context = load(&gpu, ContextOptions::default());
    let (llama, state) = (context.model().clone(), |context: &Context| context.footprint().allocated.state);
    assert_eq!((context.size() as u32, state(&context)), (llama.trained_context(), 0));

    let mut small = llama.context(sized(4 * stretch() as u32)).unwrap();
    assert!(grow(&mut context, 1) == grow(&mut small, 1));
    let (first, estimate) = (state(&context), llama.estimate_context(&ContextOptions::default()).unwrap());
    assert_eq!((first, context.footprint().resident < small.footprint().resident * 5 / 4), (state(&small), true));

    context.park().unwrap();
    grow(&mut context, 1);
    let (added, predicted) = (state(&context) - first, estimate.per_thousand_tokens * stretch() as u64 / 1000);
    assert!(added == first && (added..added * 2).contains(&predicted), "{added} for {predicted}");
    assert_eq!(context.footprint().host, first);

    let resident = context.footprint().resident;
    context.truncate(stretch());
    wait_until(|| context.footprint().resident == resident - added);
    context.truncate(0);
    assert_eq!((state(&context), context.footprint().host), (0, 0));
}

#[test]
fn sim_only_what_is_new_is_copied_out() {
    let gpu = gpu();
    let (mut context, copied) = (load(&gpu, ContextOptions::default()), || gpu.simulator().unwrap().stats().bytes_out);
    let mut cost_of = |count| {
        context.evaluate(&tokens(count)).unwrap();
        let before = copied();
        context.park().unwrap();
        copied() - before
    };
    let (whole, new) = (cost_of(2048), cost_of(1));
    assert_eq!(new * 8, whole, "llama.cpp writes in blocks of 256 tokens");
}

#[test]
fn a_conversation_outgrows_the_budget_with_the_same_bits_and_comes_back_when_there_is_room() {
    for cache_type in [CacheType::F16, CacheType::Q8_0] {
        let options = ContextOptions { cache_type, batch: Some(128), ..ContextOptions::default() };
        let mut resident = load(&gpu(), options.clone());
        let (mut expected, room) = (grow(&mut resident, 1), resident_bytes(&resident));
        expected.extend(grow(&mut resident, 5));
        drop(resident);

        let gpu = builder().budget(budget_with(room)).build().unwrap();
        let idle = support::load_whisper(&gpu, synthetic("whisper-toy"));
        let (mut context, peak) = card::peak_during(&gpu, || {
            let mut context = load(&gpu, options);
            assert!(grow(&mut context, 4) == expected[..12]);
            context
        });
        assert!(peak <= gpu.status().budget && spilled(&context) > 0 && idle.footprint().resident == 0);

        gpu.release().unwrap();
        assert!(spilled(&context) == 0 && !card::is_awake(&gpu) && grow(&mut context, 1) == expected[12..15]);
        gpu.set_budget(gpu.status().budget + 4 * room).unwrap();
        assert!(grow(&mut context, 1) == expected[15..] && spilled(&context) == 0);
    }
}

#[test]
fn sim_a_partly_offloaded_model_that_outgrows_the_budget_goes_on_too() {
    let load = |gpu: &Gpu| {
        let llama = Llama::load(gpu, model(), LlamaOptions { gpu_layers: Some(3) }).unwrap();
        llama.context(batched(12 * stretch() as u32, 128)).unwrap()
    };
    let mut resident = load(&gpu());
    let (mut expected, room) = (grow(&mut resident, 1), resident_bytes(&resident));
    expected.extend(grow(&mut resident, 11));
    drop(resident);

    let mut context = load(&builder().budget(budget_with(room)).build().unwrap());
    assert!(grow(&mut context, 12) == expected && spilled(&context) > 0);
}

#[test]
fn a_running_model_goes_on_when_another_program_takes_the_card() {
    let expected = grow(&mut load(&gpu(), batched(4 * stretch() as u32, 128)), 3);
    for is_shared in [true, false] {
        let gpu = if is_shared { gpu() } else { builder().budget(4096 * MIB).build().unwrap() };
        let mut context = load(&gpu, batched(4 * stretch() as u32, 128));
        assert!(grow(&mut context, 1) == expected[..3]);
        let hog = Hog::leaving(&gpu, 0);
        assert!(grow(&mut context, 1) == expected[3..6] && spilled(&context) > 0);
        drop(hog);
        wait_until(|| gpu.status().budget >= 1024 * MIB);
        assert!(grow(&mut context, 1) == expected[6..]);
    }
}

#[test]
fn a_conversation_that_outgrows_the_ram_too_gets_an_error_and_loses_nothing() {
    let mut resident = load(&gpu(), batched(32768, 128));
    let (expected, room) = (grow(&mut resident, 1), resident_bytes(&resident));
    drop(resident);

    let mut context = load(&builder().budget(budget_with(room)).host_budget(0).build().unwrap(), batched(32768, 128));
    context.evaluate(&tokens(stretch() - 2)).unwrap();
    assert_fails!(context.evaluate(&tokens(7 * stretch())), Error::OutOfHostMemory { needed, available } if needed > available);
    assert!(bits(context.evaluate(&tokens(1)).unwrap()) == expected[1]);
}

#[test]
fn fit_keeps_all_layers_whatever_the_context_and_says_how_far_it_goes_at_full_speed() {
    let (path, auto) = (model(), LlamaOptions::default());
    let room = Llama::estimate(&gpu(), &path, &auto, &sized(4096)).unwrap();
    let gpu = builder().budget(budget_with(room.device.total() + room.growth)).build().unwrap();
    let plan = Llama::fit(&gpu, &path, &auto, &batched(32768, 512)).unwrap();
    let full_speed = plan.full_speed_tokens.unwrap() as usize;
    assert!(plan.gpu_layers() == plan.facts.layers() && (1025..=4096).contains(&full_speed), "{plan:?}");

    let mut context = Llama::load(&gpu, &path, plan.model).unwrap().context(plan.context).unwrap();
    context.evaluate(&tokens(full_speed)).unwrap();
    assert_eq!(spilled(&context), 0);
}

#[test]
fn where_a_cache_cannot_grow_the_plan_says_so_and_the_default_stays_small() {
    let gpu = builder().virtual_memory(false).build().unwrap();
    let plan = Llama::fit(&gpu, model(), &LlamaOptions::default(), &ContextOptions::default()).unwrap();
    assert_eq!((plan.full_speed_tokens, plan.context_size(), plan.estimate.per_thousand_tokens), (None, 4096, 0));
    assert_eq!(load(&gpu, ContextOptions::default()).size(), 4096);
}
