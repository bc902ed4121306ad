//! Local files and folders, and what conversion makes of them.

use std::fs;
use std::path::Path;

use ggml_safe::DType;
use ggml_safe::gguf::{Gguf, Value};
use serde_json::json;

use super::fixtures::{Files, WIDTH, edit, files, gguf, llama};
use super::{User, file_name, printed_path};

fn user_with(folder: &Files) -> User {
    let user = User::new(Files::new());
    user.folder("tiny", folder);
    user
}

/// Which row of the checkpoint each row of a converted tensor is.
fn row_numbers(file: &Gguf, name: &str) -> Vec<usize> {
    let values = file.tensor(name).unwrap().dtype.dequantize(&file.read_tensor(name).unwrap()).unwrap();
    values.iter().step_by(WIDTH).map(|value| value.round() as usize).collect()
}

#[test]
fn a_model_file_is_used_where_it_lies() {
    let user = user_with(&files([("é model.GGUF", gguf(0, 1)), ("ggml-tiny.bin", b"lmgg".into())]));
    for path in ["tiny/é model.GGUF", "tiny/ggml-tiny.bin"] {
        assert_eq!(user.pull(path), Path::new(path));
    }
}

#[test]
fn a_file_that_is_no_model_is_refused_with_the_cause() {
    let user = user_with(&Files::new());
    user.assert_refused("absent.gguf", "No such file");
    user.assert_refused("absent:q8_0", "No such file");
    user.assert_refused("tiny", "found no safetensors checkpoint");
    for (name, content, cause) in [
        ("empty.gguf", &b""[..], "is empty"),
        ("page.gguf", b"\n<!DOCTYPE html><html>", "HTML page"),
        ("pointer.bin", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("weights.pt", b"PK\x03\x04", "neither a GGUF nor"),
        ("model.safetensors", b"\x02\0\0\0\0\0\0\0{}", "name their folder"),
        ("header.gguf", &gguf(0, 1)[..40], "cut short"),
        ("data.gguf", &gguf(0, 1)[..1000], "cut short"),
        ("m-00001-of-00002.gguf", &gguf(0, 2), "missing: m-00002-of-00002.gguf"),
        ("m-00002-of-00002.gguf", &gguf(1, 2), "first part, m-00001-of-00002.gguf"),
    ] {
        fs::write(user.path(name), content).unwrap();
        user.assert_refused(name, cause);
    }
}

#[test]
fn storage_type_and_sharding_do_not_change_the_result() {
    let convert = |dtype, shards| {
        let user = user_with(&llama(dtype, shards));
        fs::read(user.pull("tiny")).unwrap()
    };
    let plain = convert(DType::F32, 1);
    assert!(convert(DType::F16, 2) == plain && convert(DType::BF16, 3) == plain);
}

#[test]
fn a_precision_quantises_the_matrices_that_have_whole_blocks() {
    let user = user_with(&llama(DType::F32, 1));
    for (suffix, matrix, vocabulary) in [
        ("", DType::F16, DType::F16),
        (":q8_0", DType::Q8_0, DType::Q8_0),
        (":q5_0", DType::Q5_0, DType::Q8_0),
        (":q4_0", DType::Q4_0, DType::Q8_0),
    ] {
        let file = Gguf::open(user.pull(format!("tiny{suffix}"))).unwrap();
        let dtypes = ["blk.0.attn_q", "output", "blk.0.ffn_down", "output_norm"]
            .map(|name| file.tensor(&format!("{name}.weight")).unwrap().dtype);
        assert_eq!(dtypes, [matrix, vocabulary, DType::F16, DType::F32]);
        assert_eq!(row_numbers(&file, "blk.0.attn_v.weight")[..4], [0, 1, 2, 3]);
        assert_eq!(row_numbers(&file, "blk.0.attn_q.weight")[14..20], [7, 15, 16, 24, 17, 25]);
    }
}

#[test]
fn the_tokenizer_and_its_special_tokens_are_carried_over() {
    let user = user_with(&llama(DType::F32, 1));
    let file = Gguf::open(user.pull("tiny")).unwrap();
    let texts = |texts: &[&str]| Value::from(texts.iter().map(|text| text.to_string()).collect::<Vec<_>>());
    for (key, expected) in [
        ("ggml.pre", "gpt-2".into()),
        ("ggml.tokens", texts(&["a", "b", "ab", "<tool>", "<end>", "<turn>", "[PAD6]", "[PAD7]"])),
        ("ggml.token_type", vec![1, 1, 1, 4, 3, 3, 5, 5].into()),
        ("ggml.merges", texts(&["a b"])),
        ("ggml.eos_token_id", 5_u32.into()),
        ("ggml.eot_token_id", 4_u32.into()),
        ("ggml.add_bos_token", false.into()),
        ("chat_template", "from settings".into()),
    ] {
        assert_eq!(file.value(&format!("tokenizer.{key}")), Some(expected), "{key}");
    }
}

#[test]
fn a_folder_is_converted_again_only_when_it_changes() {
    let user = user_with(&llama(DType::F32, 1));
    let first = user.pull("tiny");
    let written = || fs::metadata(&first).unwrap().modified().unwrap();
    let first_written = written();
    assert_eq!((user.pull(user.path("tiny")), written()), (first.clone(), first_written));

    fs::write(user.path("tiny/chat_template.jinja"), "from its file").unwrap();
    let second = Gguf::open(user.pull("tiny")).unwrap();
    assert_eq!(second.value("tokenizer.chat_template"), Some("from its file".into()));
}

#[test]
fn an_unsupported_or_inconsistent_checkpoint_is_refused_with_the_cause() {
    for (name, pointer, value, cause) in [
        ("config.json", "/model_type", json!("qwen2"), "`qwen2`; use a GGUF"),
        ("config.json", "/quantization_config", json!({}), "already quantised; use a GGUF"),
        ("config.json", "/attention_bias", json!(true), "biases; use a GGUF"),
        ("config.json", "/hidden_act", json!("gelu"), "`gelu`; use a GGUF"),
        ("config.json", "/rope_scaling", json!({"type": "yarn"}), "`yarn`; use a GGUF"),
        ("config.json", "/rope_parameters", json!({"rope_type": "llama3"}), "positive factor"),
        ("config.json", "/num_hidden_layers", json!(0), "extra tensor model.layers.0."),
        ("config.json", "/num_hidden_layers", json!(2), "no tensor model.layers.1."),
        ("config.json", "/num_attention_heads", json!(0), "0 attention heads"),
        ("config.json", "/vocab_size", json!(4_000_000_000_u32), "has the shape [8, 32]"),
        ("config.json", "/hidden_size", json!("wide"), "config.json: invalid type"),
        ("tokenizer.json", "/model/type", json!("Unigram"), "use a GGUF"),
        ("tokenizer.json", "/normalizer", json!({"type": "NFC"}), "use a GGUF"),
        ("tokenizer.json", "/pre_tokenizer/add_prefix_space", json!(true), "use a GGUF"),
        ("tokenizer.json", "/model/vocab/c", json!(8), "only 8 embeddings"),
        ("tokenizer.json", "/added_tokens/0/content", json!("ab"), "\"ab\" twice"),
    ] {
        let mut checkpoint = llama(DType::F32, 1);
        edit(&mut checkpoint, name, pointer, value);
        user_with(&checkpoint).assert_refused("tiny", cause);
    }
}

#[test]
fn damaged_weights_are_refused_and_leave_no_model_behind() {
    let user = user_with(&llama(DType::F32, 1));
    let weights = user.path("tiny/model.safetensors");
    let whole = fs::read(&weights).unwrap();
    // The last matrix lies just before the final norm, so most of the output is written first.
    let mut with_nan = whole.clone();
    with_nan[whole.len() - 4 * (WIDTH + 1)..][..4].copy_from_slice(&f32::NAN.to_le_bytes());
    for (content, cause) in [
        (&whole[..100], "model.safetensors: the file is cut short"),
        (&whole[..whole.len() - 1], "model.safetensors: the file is cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "model.safetensors: the file is a Git LFS pointer"),
        (&with_nan, "v_proj.weight: f16 cannot hold the value NaN"),
    ] {
        fs::write(&weights, content).unwrap();
        user.assert_refused("tiny", cause);
    }
    for entry in fs::read_dir(user.path("cache/converted")).unwrap() {
        assert_eq!(entry.unwrap().path().extension().unwrap(), "lock");
    }
}

#[test]
fn processes_that_convert_at_once_after_a_killed_one_all_get_the_whole_model() {
    let user = user_with(&llama(DType::F32, 1));
    let path = user.pull("tiny");
    let whole = fs::read(&path).unwrap();
    // What a process leaves if it is killed while it writes.
    fs::remove_file(&path).unwrap();
    fs::write(path.with_file_name(format!("{}.partial", file_name(&path))), &whole[..whole.len() / 2]).unwrap();

    for pull in [(); 4].map(|()| user.command("tiny").spawn().unwrap()) {
        assert!(fs::read(printed_path(pull.wait_with_output().unwrap())).unwrap() == whole);
    }
}
