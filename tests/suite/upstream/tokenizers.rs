//! Every pre-tokenizer and every kind of vocabulary, on ordinary text and on runs of a million characters.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char};
use std::fs;
use std::path::Path;
use std::process::Command;

use ggml_safe::sys;

use super::{models, path_in};
use crate::support::scripted::Scripted;
use crate::support::{on_small_stack, printed};

/// A model with no weights, which the safe library would not load.
struct Vocabulary(*mut sys::llama_model);

impl Vocabulary {
    fn load(path: &Path, pre_tokenizer: Option<&str>) -> Option<Self> {
        let path = CString::new(path.to_str().unwrap()).unwrap();
        let copy =
            |to: &mut [c_char], text: &str| to.iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
        // SAFETY: zeros are an override with no key, which ends the list. Both pointers outlive the call.
        let model = unsafe {
            let mut overrides: [sys::llama_model_kv_override; 2] = std::mem::zeroed();
            if let Some(name) = pre_tokenizer {
                overrides[0].tag = sys::LLAMA_KV_OVERRIDE_TYPE_STR;
                copy(&mut overrides[0].key, "tokenizer.ggml.pre");
                copy(&mut overrides[0].__bindgen_anon_1.val_str, name);
            }
            let params = sys::llama_model_params {
                vocab_only: true,
                kv_overrides: overrides.as_ptr(),
                ..sys::llama_model_default_params()
            };
            sys::try_llama_model_load_from_file(path.as_ptr(), params)
        };
        (!model.is_null()).then(|| Self(model))
    }

    fn tokenize(&self, text: &str) -> Vec<i32> {
        let mut tokens = vec![0; 2 * text.len() + 8];
        // SAFETY: the model is alive, and both arrays have the lengths given.
        let count = unsafe {
            let (vocabulary, length) = (sys::llama_model_get_vocab(self.0), text.len() as i32);
            let count = sys::try_llama_tokenize(
                vocabulary,
                text.as_ptr().cast(),
                length,
                tokens.as_mut_ptr(),
                tokens.len() as i32,
                false,
                false,
            );
            assert!(sys::ggml_sys_take_exception().is_null());
            count
        };
        tokens[..count as usize].to_vec()
    }
}

impl Drop for Vocabulary {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { sys::llama_model_free(self.0) };
    }
}

/// GPT-2's vocabulary under each pre-tokenizer that llama.cpp's source names.
fn with_each_pre_tokenizer(mut test: impl FnMut(&str, &Vocabulary)) {
    let source = fs::read_to_string(path_in("GGML_TURNS_TEST_PINNED").join("src/llama-vocab.cpp")).unwrap();
    let names: BTreeSet<_> =
        source.split("tokenizer_pre == \"").skip(1).map(|rest| rest.split_once('"').unwrap().0).collect();
    let path = models().join("ggml-vocab-gpt-2.gguf");
    let tested = names
        .iter()
        .filter_map(|name| Vocabulary::load(&path, Some(name)).map(|vocabulary| test(name, &vocabulary)))
        .count();
    println!("{tested} of {} pre-tokenizers", names.len());
    assert!(tested > 90);
}

fn hashes_of_ordinary_text() -> Vec<String> {
    let words = [
        "a",
        "the",
        "Hello",
        "WORLD",
        "'s",
        "'LL",
        " ",
        "  ",
        "\n",
        "\r\n",
        "\t",
        "7",
        "2027",
        "1234567",
        "٣",
        "=",
        "/",
        "!?",
        "é",
        "e\u{301}",
        "Ж",
        "你好",
        "ハ",
        "한",
        "😀",
        "\u{A0}",
        "\u{200D}",
        "…",
        "。",
        "$",
        "IMGIMGABZ",
        "<sentinel:12>",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |_| {
        (0..random.usize(1..60)).map(|_| random.choice(words).unwrap().repeat(random.usize(1..3))).collect::<String>()
    };
    let (texts, mut hashes) = (Vec::from_iter((0..40).map(&mut text)), Vec::new());
    with_each_pre_tokenizer(|name, vocabulary| {
        let tokens: Vec<_> = texts.iter().map(|text| vocabulary.tokenize(text)).collect();
        hashes.push(format!(
            "tokens of {name}: {:x}",
            std::hash::BuildHasher::hash_one(&std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new(), tokens)
        ));
    });
    hashes
}

#[test]
#[ignore = "the other process of the next test, which loads no model and so keeps std::regex"]
fn std_regex_process() {
    // This sends llama.cpp's log away from the terminal.
    crate::support::cpu();
    println!("\n{}", hashes_of_ordinary_text().join("\n"));
}

#[test]
#[ignore = "make test-upstream"]
fn every_pre_tokenizer_gives_the_tokens_that_std_regex_gives() {
    let arguments = ["--exact", "upstream::tokenizers::std_regex_process", "--ignored", "--nocapture"];
    let expected = printed(Command::new(std::env::current_exe().unwrap()).args(arguments).output().unwrap());
    Scripted::new("").load();
    let different: Vec<_> = hashes_of_ordinary_text().into_iter().filter(|hash| !expected.contains(hash)).collect();
    assert_eq!(different, [""; 0]);
}

#[test]
#[ignore = "make test-upstream"]
fn runs_of_a_million_characters_fit_a_small_stack() {
    Scripted::new("").load();
    let text = ["a", " ", "7", "=", "\n", "天"].map(|run| run.repeat(1_000_000)).join("x");
    on_small_stack(|| {
        with_each_pre_tokenizer(|name, vocabulary| assert!(vocabulary.tokenize(&text).len() > 100_000, "{name}"));
        for kind in ["llama-spm", "phi-3", "gemma-4", "bert-bge", "nomic-bert-moe"] {
            let vocabulary = Vocabulary::load(&models().join(format!("ggml-vocab-{kind}.gguf")), None).unwrap();
            assert!(vocabulary.tokenize(&text).len() > 100_000, "{kind}");
        }
    });
}
