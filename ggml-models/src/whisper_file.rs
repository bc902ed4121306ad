//! Writes whisper.cpp's ggml format.
//!
//! The file is the magic, the model's sizes, the mel filters, the vocabulary, then each tensor
//! behind a short header. Every number in a header is a little-endian `i32`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use ggml_safe::DType;
use serde::Deserialize;

use super::file::WHISPER_MAGIC;
use super::mel;
use super::precision::Precision;

const CONVOLUTION_WIDTH: usize = 3;
/// The header's file type carries the quantisation version in its thousands.
const QUANTIZATION_VERSION_FACTOR: u32 = 1000;

/// A model's sizes, under transformers' names.
#[derive(Deserialize)]
pub(super) struct Sizes {
    pub vocab_size: usize,
    pub num_mel_bins: usize,
    pub d_model: usize,
    pub max_source_positions: usize,
    pub encoder_attention_heads: usize,
    pub encoder_layers: usize,
    pub max_target_positions: usize,
    pub decoder_attention_heads: usize,
    pub decoder_layers: usize,
}

pub(super) struct Tensor {
    /// Its name in a transformers checkpoint.
    pub source: String,
    pub name: String,
    /// Outermost dimension first.
    pub shape: Vec<usize>,
    pub dtype: DType,
}

/// Writes the file, calling `data` for the bytes of each of [`tensors`] in turn.
pub(super) fn write(
    output: &Path,
    config: &Sizes,
    precision: Precision,
    vocabulary: &[Vec<u8>],
    mut data: impl FnMut(&Tensor) -> Result<Vec<u8>>,
) -> Result<()> {
    let cannot_write = || format!("cannot write {}", output.display());
    let mut file = BufWriter::new(File::create(output).with_context(cannot_write)?);
    let mut write = |bytes: &[u8]| file.write_all(bytes).with_context(cannot_write);
    let file_type = DType::QUANTIZATION_VERSION * QUANTIZATION_VERSION_FACTOR + precision.file_type();
    write(WHISPER_MAGIC)?;
    write(&numbers(&[
        config.vocab_size,
        config.max_source_positions,
        config.d_model,
        config.encoder_attention_heads,
        config.encoder_layers,
        config.max_target_positions,
        config.d_model,
        config.decoder_attention_heads,
        config.decoder_layers,
        config.num_mel_bins,
        file_type as usize,
    ])?)?;
    write(&numbers(&[config.num_mel_bins, mel::FREQUENCY_BINS])?)?;
    write(&DType::F32.quantize(&mel::filter_bank(config.num_mel_bins))?)?;
    write(&numbers(&[vocabulary.len()])?)?;
    for token in vocabulary {
        write(&numbers(&[token.len()])?)?;
        write(token)?;
    }
    for tensor in tensors(config, precision) {
        let Tensor { name, dtype, .. } = &tensor;
        let mut shape: Vec<_> = tensor.shape.iter().copied().rev().collect();
        // A convolution's bias is a column, so that it is added along time.
        if name.starts_with("encoder.conv") && shape.len() == 1 {
            shape.insert(0, 1);
        }
        dtype.row_size(shape[0]).with_context(|| format!("tensor {name}"))?;
        write(&numbers(&[shape.len(), name.len(), dtype.id() as usize])?)?;
        write(&numbers(&shape)?)?;
        write(name.as_bytes())?;
        write(&data(&tensor)?)?;
    }
    file.flush().with_context(cannot_write)
}

fn numbers(values: &[usize]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for &value in values {
        bytes.extend(i32::try_from(value)?.to_le_bytes());
    }
    Ok(bytes)
}

/// The tensors, under the names, shapes and types that whisper.cpp insists on.
pub(super) fn tensors(config: &Sizes, precision: Precision) -> Vec<Tensor> {
    let width = config.d_model;
    let mut plan = Plan { tensors: Vec::new(), width, matrix_type: precision.dtype() };

    plan.convolution("encoder.conv1", config.num_mel_bins);
    plan.convolution("encoder.conv2", width);
    plan.positions("encoder", config.max_source_positions);
    for layer in 0..config.encoder_layers {
        plan.layer("encoder", layer, &[("self_attn", "attn")]);
    }
    plan.norm("encoder.layer_norm", "encoder.ln_post");

    plan.matrix("decoder.embed_tokens", "decoder.token_embedding", [config.vocab_size, width]);
    plan.positions("decoder", config.max_target_positions);
    for layer in 0..config.decoder_layers {
        plan.layer("decoder", layer, &[("self_attn", "attn"), ("encoder_attn", "cross_attn")]);
    }
    plan.norm("decoder.layer_norm", "decoder.ln");

    plan.tensors
}

struct Plan {
    tensors: Vec<Tensor>,
    width: usize,
    matrix_type: DType,
}

impl Plan {
    fn add(&mut self, source: &str, name: String, shape: &[usize], dtype: DType) {
        self.tensors.push(Tensor { source: format!("model.{source}"), name, shape: shape.to_vec(), dtype });
    }

    fn weight(&mut self, source: &str, name: &str, shape: &[usize], dtype: DType) {
        self.add(&format!("{source}.weight"), format!("{name}.weight"), shape, dtype);
    }

    fn bias(&mut self, source: &str, name: &str, len: usize) {
        self.add(&format!("{source}.bias"), format!("{name}.bias"), &[len], DType::F32);
    }

    fn matrix(&mut self, source: &str, name: &str, shape: [usize; 2]) {
        self.weight(source, name, &shape, self.matrix_type);
    }

    fn linear(&mut self, source: &str, name: &str, shape: [usize; 2]) {
        self.matrix(source, name, shape);
        self.bias(source, name, shape[0]);
    }

    fn norm(&mut self, source: &str, name: &str) {
        self.weight(source, name, &[self.width], DType::F32);
        self.bias(source, name, self.width);
    }

    fn convolution(&mut self, name: &str, channels: usize) {
        self.weight(name, name, &[self.width, channels, CONVOLUTION_WIDTH], DType::F16);
        self.bias(name, name, self.width);
    }

    fn positions(&mut self, half: &str, count: usize) {
        let source = format!("{half}.embed_positions.weight");
        let name = format!("{half}.positional_embedding");
        self.add(&source, name, &[count, self.width], DType::F32);
    }

    fn layer(&mut self, half: &str, layer: usize, attentions: &[(&str, &str)]) {
        let (from, to) = (format!("{half}.layers.{layer}"), format!("{half}.blocks.{layer}"));
        let width = self.width;
        for (source, name) in attentions {
            let (from, to) = (format!("{from}.{source}"), format!("{to}.{name}"));
            self.norm(&format!("{from}_layer_norm"), &format!("{to}_ln"));
            self.matrix(&format!("{from}.k_proj"), &format!("{to}.key"), [width, width]);
            for (source, name) in [("q_proj", "query"), ("v_proj", "value"), ("out_proj", "out")] {
                self.linear(&format!("{from}.{source}"), &format!("{to}.{name}"), [width, width]);
            }
        }
        self.norm(&format!("{from}.final_layer_norm"), &format!("{to}.mlp_ln"));
        self.linear(&format!("{from}.fc1"), &format!("{to}.mlp.0"), [4 * width, width]);
        self.linear(&format!("{from}.fc2"), &format!("{to}.mlp.2"), [width, 4 * width]);
    }
}
