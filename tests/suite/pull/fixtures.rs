//! Tiny model files, made in memory.

use std::collections::BTreeMap;
use std::fs;

use ggml_safe::DType;
use ggml_safe::gguf::GgufWriter;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

/// File names and contents.
pub type Files = BTreeMap<String, Vec<u8>>;

pub const WIDTH: usize = 32;
/// Not a whole number of quantisation blocks.
const INNER: usize = 48;
/// Two more than the tokenizer has.
const EMBEDDINGS: usize = 8;

pub fn files<const N: usize>(files: [(&str, Vec<u8>); N]) -> Files {
    files.into_iter().map(|(name, content)| (name.to_owned(), content)).collect()
}

/// One part of a GGUF model in `count` parts.
pub fn gguf(index: u16, count: u16) -> Vec<u8> {
    let mut writer = GgufWriter::new();
    writer.set("split.no", index).unwrap();
    writer.set("split.count", count).unwrap();
    writer.add_tensor("weight", DType::F32, &[1024]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    writer.write(&file, |tensor| tensor.dtype.quantize(&[1.0; 1024])).unwrap();
    fs::read(file).unwrap()
}

/// Sets the value at a JSON pointer in one file. The last key may be new.
pub fn edit(files: &mut Files, name: &str, pointer: &str, value: Value) {
    let mut document: Value = serde_json::from_slice(&files[name]).unwrap();
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    document.pointer_mut(parent).unwrap()[key] = value;
    files.insert(name.to_owned(), document.to_string().into());
}

/// A one-layer Llama with two heads, stored as `dtype` in `shards` files.
/// Every value of a tensor is the number of its row.
pub fn llama(dtype: DType, shards: usize) -> Files {
    let config = json!({
        "model_type": "llama", "vocab_size": EMBEDDINGS, "hidden_size": WIDTH, "intermediate_size": INNER,
        "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1, "eos_token_id": [4, 5],
    });
    let tokenizer = json!({
        "added_tokens": [
            {"id": 3, "content": "<tool>", "special": false},
            {"id": 4, "content": "<end>", "special": true},
            {"id": 5, "content": "<turn>", "special": true},
        ],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
    });
    let settings = json!({
        "eos_token": {"content": "<turn>"},
        "chat_template": [{"name": "tools", "template": "other"}, {"name": "default", "template": "from settings"}],
    });
    let mut files = files([
        ("config.json", config.to_string().into()),
        ("tokenizer.json", tokenizer.to_string().into()),
        ("tokenizer_config.json", settings.to_string().into()),
    ]);

    let shapes: [(&str, &[usize]); 12] = [
        ("lm_head", &[EMBEDDINGS, WIDTH]),
        ("model.embed_tokens", &[EMBEDDINGS, WIDTH]),
        ("model.norm", &[WIDTH]),
        ("model.layers.0.input_layernorm", &[WIDTH]),
        ("model.layers.0.post_attention_layernorm", &[WIDTH]),
        ("model.layers.0.self_attn.q_proj", &[WIDTH, WIDTH]),
        ("model.layers.0.self_attn.k_proj", &[WIDTH / 2, WIDTH]),
        ("model.layers.0.self_attn.v_proj", &[WIDTH / 2, WIDTH]),
        ("model.layers.0.self_attn.o_proj", &[WIDTH, WIDTH]),
        ("model.layers.0.mlp.gate_proj", &[INNER, WIDTH]),
        ("model.layers.0.mlp.up_proj", &[INNER, WIDTH]),
        ("model.layers.0.mlp.down_proj", &[WIDTH, INNER]),
    ];
    let mut weight_map = BTreeMap::new();
    for (number, shapes) in shapes.chunks(shapes.len() / shards).enumerate() {
        let shard = if shards == 1 { "model.safetensors".to_owned() } else { format!("model-{number}.safetensors") };
        weight_map.extend(shapes.iter().map(|(name, _)| (format!("{name}.weight"), shard.clone())));
        files.insert(shard, numbered_rows(shapes, dtype));
    }
    if shards > 1 {
        files.insert("model.safetensors.index.json".into(), json!({"weight_map": weight_map}).to_string().into());
    }
    files
}

fn numbered_rows(shapes: &[(&str, &[usize])], dtype: DType) -> Vec<u8> {
    let stored_as = match dtype {
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        _ => Dtype::F32,
    };
    let data = shapes.iter().map(|(_, shape)| {
        let (len, row_len) = (shape.iter().product(), shape[shape.len() - 1]);
        dtype.quantize(&Vec::from_iter((0..len).map(|i: usize| (i / row_len) as f32))).unwrap()
    });
    let data: Vec<_> = data.collect();
    let views = shapes.iter().zip(&data).map(|((name, shape), data)| {
        (format!("{name}.weight"), TensorView::new(stored_as, shape.to_vec(), data).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}
