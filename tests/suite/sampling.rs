//! Biases, penalties, the model's own defaults, and grammars against llama.cpp's matcher.

use std::ffi::CString;

use ggml_safe::gguf::Value;
use ggml_safe::{ChatOptions, Llama, Sampler, Sampling, Token, sys};

use crate::support::scripted::{CONTROL, NORMAL, Scripted};

fn model() -> Scripted {
    Scripted::new("{{ messages[0].content }}")
}

/// The choices when tokens 10, 11 and 12 have logits of 3, 2.5 and 1.
fn choices(llama: &Llama, sampling: Sampling) -> [Token; 5] {
    let mut logits = vec![f32::NEG_INFINITY; llama.vocabulary().size()];
    logits[10..13].copy_from_slice(&[3.0, 2.5, 1.0]);
    let mut sampler = Sampler::new(llama, &sampling).unwrap();
    [(); 5].map(|()| sampler.sample(&logits).unwrap())
}

#[test]
fn biases_and_penalties_change_the_choice_as_documented() {
    let (llama, greedy) = (model().load(), Sampling::greedy);
    assert_eq!(choices(&llama, Sampling { logit_bias: [(12, 2.1)].into(), ..greedy() }), [12; 5]);
    assert_eq!(choices(&llama, Sampling { logit_bias: [(10, f32::NEG_INFINITY)].into(), ..greedy() }), [11; 5]);
    assert_eq!(choices(&llama, Sampling { presence_penalty: 1.0, ..greedy() }), [10, 11, 10, 10, 10]);
    assert_eq!(choices(&llama, Sampling { frequency_penalty: 1.1, ..greedy() }), [10, 11, 10, 11, 12]);
    assert_eq!(choices(&llama, Sampling { repeat_penalty: 4.0, ..greedy() }), [10, 11, 12, 10, 10]);
}

#[test]
fn the_models_file_gives_the_defaults_and_suppresses_tokens() {
    let recommended = [
        ("general.sampling.top_k", Value::from(1_i32)),
        ("general.sampling.temp", 9.0_f32.into()),
        ("general.sampling.top_p", 7.0_f32.into()),
        ("tokenizer.ggml.suppress_tokens", vec![10_i32].into()),
    ];
    let llama = recommended.into_iter().fold(model(), |model, (key, value)| model.with_metadata(key, value)).load();
    assert_eq!(llama.sampling(), Sampling { top_k: 1, temperature: 9.0, ..Sampling::default() });
    let seeded = |seed, sampling: &Sampling| choices(&llama, Sampling { seed: Some(seed), ..sampling.clone() });
    assert!((0..9).all(|seed| seeded(seed, &ChatOptions::default().sampling) == [11; 5]));
    assert!((0..9).any(|seed| seeded(seed, &Sampling::default()).contains(&12)));
}

/// The tokens that llama.cpp's own grammar sampler allows after these.
fn allowed_upstream(llama: &Llama, grammar: &str, chosen: &[Token]) -> Vec<Token> {
    let mut data: Vec<_> =
        (0..llama.vocabulary().size() as i32).map(|id| sys::llama_token_data { id, logit: 0.0, p: 0.0 }).collect();
    let mut array =
        sys::llama_token_data_array { data: data.as_mut_ptr(), size: data.len(), selected: -1, sorted: false };
    // SAFETY: the model is alive, the grammar is valid, and it has allowed each of these tokens.
    unsafe {
        let (vocabulary, grammar) = (sys::llama_model_get_vocab(llama.as_ptr()), CString::new(grammar).unwrap());
        let sampler = sys::try_llama_sampler_init_grammar(vocabulary, grammar.as_ptr(), c"root".as_ptr());
        chosen.iter().for_each(|&token| sys::try_llama_sampler_accept(sampler, token as i32));
        sys::try_llama_sampler_apply(sampler, &mut array);
        sys::llama_sampler_free(sampler);
    }
    data.iter().filter(|candidate| candidate.logit == 0.0).map(|candidate| candidate.id as Token).collect()
}

#[test]
fn a_grammar_gives_the_choices_that_llama_cpp_would() {
    let grammars = [
        "root ::= sum (\"=\" sum)? # why\r\nsum ::= term ([-+] \" \"? term)*\nterm ::= [0-9]{1,3} |\n  \"(\" sum \")\"",
        r#"root ::= ("ab" | "a" "bc"{2,}) [^a-c\x00-\x60\x7B-\U0010FFFF]+ "é\u4F60\n" ( | "\"")"#,
        "root ::= <mark> (\"a\" | <[50]>)* <mark> [\\]\\-a-b]{3} x\nx ::= \"c\" x | \"1\"",
        r#"root ::= [ -~]{0,9} "=" [a-c]{2}"#,
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<String> = (0..600)
        .map(|_| (0..random.usize(2..5)).map(|_| char::from(*random.choice(b"abc12(+ )=").unwrap())).collect())
        .collect();
    let llama = model().with_tokens(NORMAL, words).with_tokens(NORMAL, ["é你"]).with_tokens(CONTROL, ["<mark>"]).load();
    for grammar in grammars.iter().cycle().take(80) {
        let (mut sampler, mut chosen) = (
            Sampler::new(&llama, &Sampling { grammar: Some((*grammar).to_owned()), ..Sampling::greedy() }).unwrap(),
            Vec::new(),
        );
        while chosen.len() < 20 && chosen.last().is_none_or(|&token| !llama.vocabulary().is_end(token)) {
            let mut logits: Vec<_> = (0..llama.vocabulary().size()).map(|_| random.f32()).collect();
            // llama.cpp also takes first bytes of characters after which nothing fits, so those come last.
            (0xC0..=0xFF).for_each(|byte| logits[3 + byte] = if byte == 0xC3 || byte == 0xE4 { -1.0 } else { -2.0 });
            let best = allowed_upstream(&llama, grammar, &chosen)
                .into_iter()
                .max_by(|&one, &other| logits[one as usize].total_cmp(&logits[other as usize]));
            chosen.push(sampler.sample(&logits).unwrap());
            assert_eq!(chosen.last(), best.as_ref(), "{grammar} after {chosen:?}");
        }
    }
}
