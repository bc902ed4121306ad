//! Models with some of their layers on the CPU.

use ggml_safe::{Llama, LlamaOptions, Resident};

use crate::support::{self, batched, bits, builder, difference, recording, sized, synthetic, tokens};

#[test]
fn any_number_of_layers_gives_the_same_answer_with_the_prompt_on_the_gpu() {
    for (family, is_paged) in [("llama", true), ("moe", true), ("llama", false)] {
        let gpu = builder().virtual_memory(is_paged).build().unwrap();
        let run = |gpu_layers| {
            let llama = Llama::load(&gpu, synthetic(&format!("{family}-toy")), LlamaOptions { gpu_layers }).unwrap();
            let mut context = llama.context(batched(256, 64)).unwrap();
            context.evaluate(&tokens(150)).unwrap();
            assert!(context.footprint().resident > 0, "the prompt did not visit the GPU");
            (context.evaluate(&[400]).unwrap().to_vec(), llama.footprint().allocated.weights)
        };
        let (whole, all_weights) = run(None);
        for layers in [0, 1, 4] {
            let (logits, weights) = run(Some(layers));
            assert!(weights < all_weights && (weights == 0) == (layers == 0));
            assert!(difference(&whole, &logits) < 0.15, "{family}, {layers} layers: {}", difference(&whole, &logits));
        }
    }
}

#[test]
fn sim_the_cache_of_layers_on_the_cpu_is_pinned_for_prompts_to_upload() {
    let gpu = support::gpu();
    let llama = Llama::load(&gpu, synthetic("llama-toy"), LlamaOptions { gpu_layers: Some(0) }).unwrap();
    let (options, pinned) = (batched(8192, 64), || gpu.simulator().unwrap().stats().pinned);
    let (host, before) = (llama.estimate_context(&options).unwrap().host, pinned());
    let _context = llama.context(options).unwrap();
    assert!(host.state > 0 && pinned() - before >= host.state + host.compute);
}

#[test]
fn a_partly_offloaded_model_takes_turns_and_survives_release() {
    let gpu = support::gpu();
    let mut whisper = support::load_whisper(&gpu, synthetic("whisper-toy"));
    let llama = Llama::load(&gpu, synthetic("llama-toy"), LlamaOptions { gpu_layers: Some(3) }).unwrap();
    let mut context = llama.context(sized(256)).unwrap();
    let mut round = |between: &dyn Fn()| {
        context.truncate(0);
        context.evaluate(&tokens(100)).unwrap();
        between();
        whisper.transcribe(&recording("word")).unwrap();
        bits(context.evaluate(&tokens(40)).unwrap())
    };
    let expected = round(&|| {});
    let largest = gpu.status().residents.iter().map(|(_, footprint)| footprint.resident).max().unwrap();
    gpu.set_budget(gpu.status().reserved + largest + 2 * ggml_safe::MIB).unwrap();
    assert!(round(&|| {}) == expected);
    assert!(round(&|| gpu.release().unwrap()) == expected);
}
