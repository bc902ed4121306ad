//! Bad files, settings and tokens for a language model.

use std::fs;
use std::num::NonZero;

use ggml_safe::{CacheType, ContextOptions, Error, Llama, LlamaOptions, Sampler, Sampling};

use crate::assert_fails;
use crate::support::{batched, bits, gpu, load_llama, sized, synthetic, tokens};

#[test]
fn changing_the_file_of_a_loaded_model_changes_nothing() {
    let (gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    let path = folder.path().join("model.gguf");
    let length = fs::copy(synthetic("llama-toy"), &path).unwrap();
    let llama = Llama::load(&gpu, &path, LlamaOptions { gpu_layers: Some(3) }).unwrap();
    let run = || bits(llama.context(sized(64)).unwrap().evaluate(&tokens(8)).unwrap());
    let expected = run();
    for contents in [vec![1; length as usize], Vec::new()] {
        fs::write(&path, contents).unwrap();
        gpu.release().unwrap();
        assert!(run() == expected);
    }
}

#[test]
fn an_unfinished_download_is_refused() {
    let (gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    let (whole, path) = (fs::read(synthetic("llama-toy")).unwrap(), folder.path().join("model.gguf"));
    let cut = [0, 3, 100, 5000, whole.len() / 2, whole.len() - 40].map(|length| whole[..length].to_vec());
    let zeroed = [2, 10].map(|share| {
        let mut bytes = whole.clone();
        bytes[whole.len() - whole.len() / share..].fill(0);
        bytes
    });
    for damaged in cut.iter().chain(&zeroed) {
        fs::write(&path, damaged).unwrap();
        assert_fails!(Llama::load(&gpu, &path, LlamaOptions::default()), Error::InvalidFile { .. });
    }
}

#[test]
fn sizes_batches_and_threads_are_checked() {
    let llama = load_llama(&gpu(), synthetic("llama-toy"));
    let unflashed = ContextOptions { cache_type: CacheType::Q8_0, flash_attention: Some(false), ..sized(64) };
    for refused in [sized(0), sized(200_000), sized(u32::MAX), batched(64, 0), unflashed] {
        assert_fails!(llama.context(refused), Error::InvalidArgument(_));
    }
    for (size, batch) in [(1, u32::MAX), (40, 1), (40, 7), (40, 4096)] {
        let mut context =
            llama.context(ContextOptions { batch: Some(batch), threads: NonZero::new(1000), ..sized(size) }).unwrap();
        context.evaluate(&tokens(size as usize)).unwrap();
        assert_fails!(context.evaluate(&[1]), Error::ContextFull { .. });
    }
}

#[test]
fn logits_exist_only_after_an_evaluation() {
    let llama = load_llama(&gpu(), synthetic("llama-toy"));
    let mut context = llama.context(sized(64)).unwrap();
    assert_fails!(context.evaluate(&[]), Error::InvalidArgument(_));
    assert!(context.logits().is_none());
    context.evaluate(&tokens(4)).unwrap();
    context.truncate(3);
    assert!(context.logits().is_none());
}

#[test]
fn tokens_outside_the_vocabulary_are_refused() {
    let llama = load_llama(&gpu(), synthetic("llama-toy"));
    for token in [1024, 1 << 31, u32::MAX] {
        assert_fails!(llama.vocabulary().bytes(token), Error::InvalidArgument(_));
        assert_fails!(llama.context(sized(64)).unwrap().evaluate(&[1, token]), Error::InvalidArgument(_));
        assert!(!llama.vocabulary().is_end(token));
    }
}

#[test]
fn sampling_settings_grammars_and_logits_are_checked() {
    let llama = load_llama(&gpu(), synthetic("llama-toy"));
    let grammar = |text: &str| Sampling { grammar: Some(text.to_owned()), ..Sampling::default() };
    let nested = format!("root ::= {}\"a\"{}", "(".repeat(100_000), ")".repeat(100_000));
    let grammars =
        ["", "root ::= (", "other ::= \"a\"", "root ::= root \"a\"", "root ::= missing", "root ::= \"\0\"", &nested];
    let settings =
        [Sampling { temperature: f32::NAN, ..Sampling::default() }, Sampling { top_p: -1.0, ..Sampling::default() }];
    for refused in grammars.map(grammar).iter().chain(&settings) {
        assert_fails!(Sampler::new(&llama, refused), Error::InvalidArgument(_));
    }
    for sampling in [Sampling::default(), Sampling::greedy(), grammar("root ::= \"a\"")] {
        let mut sampler = Sampler::new(&llama, &sampling).unwrap();
        for logits in [&[][..], &[0.0; 5], &[f32::NAN; 1024], &[f32::INFINITY; 1024], &[f32::NEG_INFINITY; 1024]] {
            assert_fails!(sampler.sample(logits), Error::InvalidArgument(_));
        }
    }
}
