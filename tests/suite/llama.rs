//! The rest of what a language model offers.

use std::path::Path;

use ggml_safe::gguf::GgufWriter;
use ggml_safe::{CacheType, ContextOptions, DType, Error, Resident, Sampler, Sampling, sys};

use crate::assert_fails;
use crate::support::{batched, bits, difference, gpu, load_llama, sized, synthetic, tokens};

#[test]
fn a_seed_repeats_its_choices() {
    let llama = load_llama(&gpu(), synthetic("llama-toy"));
    let logits = llama.context(sized(64)).unwrap().evaluate(&tokens(8)).unwrap().to_vec();
    let draw = |seed| {
        let mut sampler =
            Sampler::new(&llama, &Sampling { seed: Some(seed), repeat_penalty: 1.2, ..Sampling::default() }).unwrap();
        (0..16).map(|_| sampler.sample(&logits).unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(draw(u32::MAX), draw(u32::MAX));
    assert_ne!(draw(1), draw(2));
    let greedy = Sampler::new(&llama, &Sampling::greedy()).unwrap().sample(&logits).unwrap();
    assert!(logits.iter().all(|&logit| logit <= logits[greedy as usize]));
}

#[test]
fn contexts_on_one_model_are_independent_whatever_their_cache() {
    let llama = load_llama(&gpu(), synthetic("llama-toy"));
    let expected = llama.context(sized(64)).unwrap().evaluate(&tokens(20)).unwrap().to_vec();
    let settings = [(CacheType::F16, false), (CacheType::Q8_0, true), (CacheType::Q4_0, true)];
    let mut contexts = settings.map(|(cache_type, on)| {
        llama.context(ContextOptions { cache_type, flash_attention: Some(on), ..sized(64) }).unwrap()
    });
    for half in tokens(20).chunks(10) {
        contexts.iter_mut().for_each(|context| _ = context.evaluate(half).unwrap());
    }
    for context in &contexts {
        assert!(difference(&expected, context.logits().unwrap()) < 0.3);
    }
}

#[test]
fn going_back_gives_what_a_fresh_context_gives_in_every_kind_of_model() {
    for family in ["llama", "window", "recurrent", "hybrid"] {
        let llama = load_llama(&gpu(), synthetic(&format!("{family}-toy")));
        let options = batched(1024, 64);
        let (mut fresh, mut reused) = (llama.context(options.clone()).unwrap(), llama.context(options).unwrap());
        reused.evaluate(&tokens(700)).unwrap();
        reused.truncate(100);
        let expected = fresh.evaluate(&tokens(101)).unwrap();
        assert!(difference(expected, reused.evaluate(&tokens(101)[100..]).unwrap()) < 0.1, "{family}");
    }
}

#[test]
fn an_embedding_depends_on_its_text_alone() {
    let mut embedder = load_llama(&gpu(), synthetic("llama-toy")).embedder(64).unwrap();
    let first = bits(&embedder.embed(&tokens(10)).unwrap());
    assert_eq!(first.len(), 256);
    assert_ne!(bits(&embedder.embed(&tokens(30)).unwrap()), first);
    assert_eq!(bits(&embedder.embed(&tokens(10)).unwrap()), first);
    assert_fails!(embedder.embed(&tokens(65)), Error::ContextFull { needed: 65, available: 64 });
}

#[test]
fn a_long_text_is_embedded_in_parts_with_the_result_of_one_batch() {
    let (llama, text) = (load_llama(&gpu(), synthetic("llama-toy")), tokens(600));
    let [mut small, large] = [600, 8192].map(|size| llama.embedder(size).unwrap());
    assert!(large.footprint().allocated.compute < 8192 * 1024 * 4, "it has room for all logits");
    // SAFETY: the model is alive, the tokens are its own, and an embedding has its width.
    let expected = unsafe {
        let (embeddings, pooling_type) = (true, sys::LLAMA_POOLING_TYPE_MEAN);
        let params = sys::llama_context_params {
            embeddings,
            pooling_type,
            n_ctx: 600,
            n_ubatch: 600,
            ..sys::llama_context_default_params()
        };
        let context = sys::try_llama_init_from_model(llama.as_ptr(), params);
        assert_eq!(sys::try_llama_decode(context, sys::llama_batch_get_one(text.as_ptr().cast_mut().cast(), 600)), 0);
        let embedding = std::slice::from_raw_parts(sys::llama_get_embeddings_seq(context, 0), 256).to_vec();
        sys::llama_free(context);
        embedding
    };
    assert!(crate::support::difference(&expected, &small.embed(&text).unwrap()) < 0.02);
}

fn write_adapter(path: &Path, width: usize) {
    let mut file = GgufWriter::new();
    for (key, value) in [("general.architecture", "llama"), ("general.type", "adapter"), ("adapter.type", "lora")] {
        file.set(key, value).unwrap();
    }
    file.add_tensor("blk.0.attn_output.weight.lora_a", DType::F32, &[width, 4]).unwrap();
    file.add_tensor("blk.0.attn_output.weight.lora_b", DType::F32, &[4, width]).unwrap();
    let values: Vec<_> = (0..4 * width).map(|index| (index as f32).sin()).collect();
    file.write(path, |_| DType::F32.quantize(&values)).unwrap();
}

#[test]
fn an_adapter_changes_the_logits_by_its_strength_and_survives_release() {
    let (gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    let (llama, path) = (load_llama(&gpu, synthetic("llama-toy")), folder.path().join("lora.gguf"));
    write_adapter(&path, 256);
    let adapter = llama.adapter(&path).unwrap();
    let run = |adapters| {
        llama.context(ContextOptions { adapters, ..sized(64) }).unwrap().evaluate(&tokens(8)).unwrap().to_vec()
    };
    let (plain, adapted) = (run(Vec::new()), run(vec![(adapter.clone(), 1.0)]));
    assert!(difference(&plain, &adapted) > 0.1);
    assert!(difference(&plain, &run(vec![(adapter.clone(), 0.0)])) < 1e-3);
    gpu.release().unwrap();
    assert_eq!(run(vec![(adapter.clone(), 1.0)]), adapted);

    let other = load_llama(&gpu, synthetic("llama-toy"));
    assert_fails!(
        other.context(ContextOptions { adapters: vec![(adapter, 1.0)], ..sized(64) }),
        Error::InvalidArgument(_)
    );
    write_adapter(&path, 128);
    assert_fails!(llama.adapter(&path), Error::InvalidFile { .. });
}
