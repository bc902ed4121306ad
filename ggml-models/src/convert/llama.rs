//! Writes a checkpoint of the Llama architecture as a GGUF file.

use std::path::Path;

use anyhow::Result;
use ggml_safe::DType;
use ggml_safe::gguf::GgufWriter;

use super::Precision;
use super::checkpoint::{Checkpoint, Weight};
use super::llama_config::LlamaConfig;
use super::tokenizer::Tokenizer;
use crate::collection::Collection;

const OUTPUT_WEIGHT: &str = "lm_head.weight";

/// What a tensor does, as far as that decides how it is stored.
#[derive(Clone, Copy)]
enum Role {
    Norm,
    /// The token embeddings and the output layer.
    Vocabulary,
    Matrix,
    /// A matrix whose outputs are rotated by position.
    Rotary,
}

impl Role {
    fn dtype(self, precision: Precision, row_len: usize) -> DType {
        let wanted = match self {
            Role::Norm => return DType::F32,
            // An error here goes straight into the logits, so these keep eight bits.
            Role::Vocabulary if precision != Precision::F16 => DType::Q8_0,
            _ => precision.dtype(),
        };
        if row_len.is_multiple_of(wanted.block_size()) { wanted } else { DType::F16 }
    }
}

struct Tensor {
    name: String,
    weight: Weight,
    role: Role,
}

pub(super) fn convert(files: &dyn Collection, precision: Precision, output: &Path) -> Result<()> {
    // The small files come first, so that a refusal costs no large download.
    let config = LlamaConfig::read(files)?;
    let rope_divisors = config.rope_divisors()?;
    let tokenizer = Tokenizer::read(files)?;
    let tensors = take_tensors(Checkpoint::open(files)?, &config)?;

    let mut gguf = GgufWriter::new();
    config.write_metadata(&mut gguf)?;
    gguf.set("general.name", files.label())?;
    gguf.set("general.file_type", precision.file_type())?;
    gguf.set("general.quantization_version", DType::QUANTIZATION_VERSION)?;
    tokenizer.write_metadata(&mut gguf, config.vocab_size as usize)?;
    for Tensor { name, weight, role } in &tensors {
        let shape = weight.ggml_shape();
        gguf.add_tensor(name, role.dtype(precision, shape[0]), &shape)?;
    }
    if let Some(divisors) = &rope_divisors {
        gguf.add_tensor("rope_freqs.weight", DType::F32, &[divisors.len()])?;
    }

    let mut tensors = tensors.into_iter();
    gguf.write(output, |info| {
        let Some(Tensor { weight, role, .. }) = tensors.next() else {
            return Ok(info.dtype.quantize(rope_divisors.as_deref().unwrap_or_default())?);
        };
        let data = weight.encode(info.dtype)?;
        Ok(match role {
            Role::Rotary => {
                let row_size = info.dtype.row_size(info.shape[0])?;
                interleave_halves(&data, row_size, config.head_size() as usize)
            }
            _ => data,
        })
    })
}

fn take_tensors(mut checkpoint: Checkpoint, config: &LlamaConfig) -> Result<Vec<Tensor>> {
    let vocab = config.vocab_size as usize;
    let width = config.hidden_size as usize;
    let inner = config.intermediate_size as usize;
    let queries = config.num_attention_heads as usize * config.head_size() as usize;
    let keys = config.kv_heads() as usize * config.head_size() as usize;
    let layer_tensors: [(&str, &str, &[usize], Role); 9] = [
        ("input_layernorm", "attn_norm", &[width], Role::Norm),
        ("self_attn.q_proj", "attn_q", &[queries, width], Role::Rotary),
        ("self_attn.k_proj", "attn_k", &[keys, width], Role::Rotary),
        ("self_attn.v_proj", "attn_v", &[keys, width], Role::Matrix),
        ("self_attn.o_proj", "attn_output", &[width, queries], Role::Matrix),
        ("post_attention_layernorm", "ffn_norm", &[width], Role::Norm),
        ("mlp.gate_proj", "ffn_gate", &[inner, width], Role::Matrix),
        ("mlp.up_proj", "ffn_up", &[inner, width], Role::Matrix),
        ("mlp.down_proj", "ffn_down", &[width, inner], Role::Matrix),
    ];

    let mut tensors = Vec::new();
    let mut take = |source: &str, name: &str, shape: &[usize], role| {
        let name = format!("{name}.weight");
        (checkpoint.take(source, shape)).map(|weight| tensors.push(Tensor { name, weight, role }))
    };
    take("model.embed_tokens.weight", "token_embd", &[vocab, width], Role::Vocabulary)?;
    for layer in 0..config.num_hidden_layers {
        for (source, name, shape, role) in layer_tensors {
            let source = format!("model.layers.{layer}.{source}.weight");
            take(&source, &format!("blk.{layer}.{name}"), shape, role)?;
        }
    }
    take("model.norm.weight", "output_norm", &[width], Role::Norm)?;
    // Without an output layer, llama.cpp uses the embeddings.
    if !config.tie_word_embeddings {
        take(OUTPUT_WEIGHT, "output", &[vocab, width], Role::Vocabulary)?;
    }
    checkpoint.finish(|name| name == OUTPUT_WEIGHT || name.ends_with("rotary_emb.inv_freq"))?;
    Ok(tensors)
}

/// Reorders each head's rows. transformers rotates row `i` with row `i + head_size / 2`;
/// llama.cpp rotates neighbours.
fn interleave_halves(matrix: &[u8], row_size: usize, head_size: usize) -> Vec<u8> {
    let mut interleaved = Vec::with_capacity(matrix.len());
    for head in matrix.chunks(row_size * head_size) {
        let (first_half, second_half) = head.split_at(head.len() / 2);
        for (first, second) in first_half.chunks(row_size).zip(second_half.chunks(row_size)) {
            interleaved.extend_from_slice(first);
            interleaved.extend_from_slice(second);
        }
    }
    interleaved
}
