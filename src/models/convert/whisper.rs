//! Writes a Whisper checkpoint in whisper.cpp's ggml format.
//!
//! The file is the magic, the model's sizes, the mel filters, the vocabulary, then each tensor
//! behind a short header. Every number in a header is a little-endian `i32`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use ggml_safe::DType;
use serde::Deserialize;

use super::checkpoint::{Checkpoint, Weight};
use super::tokenizer::{TOKENIZER, TokenizerFile};
use super::{CONFIG, Precision, mel, unsupported};
use crate::models::collection::Collection;
use crate::models::file::WHISPER_MAGIC;

const VOCABULARY: &str = "vocab.json";
const CONVOLUTION_WIDTH: usize = 3;
/// The header's file type carries the quantisation version in its thousands.
const QUANTIZATION_VERSION_FACTOR: u32 = 1000;

#[derive(Deserialize)]
struct WhisperConfig {
    vocab_size: usize,
    num_mel_bins: usize,
    d_model: usize,
    max_source_positions: usize,
    encoder_attention_heads: usize,
    encoder_layers: usize,
    max_target_positions: usize,
    decoder_attention_heads: usize,
    decoder_layers: usize,
    activation_function: Option<String>,
    tie_word_embeddings: Option<bool>,
}

impl WhisperConfig {
    fn read(files: &dyn Collection) -> Result<Self> {
        let config: Self = files.json(CONFIG)?;
        let heads = [config.encoder_attention_heads, config.decoder_attention_heads];
        let is_standard = config.activation_function.as_deref().is_none_or(|name| name == "gelu")
            && config.tie_word_embeddings.unwrap_or(true)
            && heads.iter().all(|&count| count > 0 && config.d_model.is_multiple_of(count));
        if !is_standard {
            return Err(unsupported("a Whisper with altered layers"));
        }
        Ok(config)
    }

    /// How many tokens stand for text. whisper.cpp works out the special ones that follow from
    /// the size of the vocabulary, so it can run no other sizes.
    fn text_tokens(&self) -> Result<usize> {
        match self.vocab_size {
            51_864 => Ok(50_256),
            51_865 | 51_866 => Ok(50_257),
            other => Err(unsupported(format!("a Whisper with {other} tokens"))),
        }
    }
}

pub(super) fn convert(files: &dyn Collection, precision: Precision, output: &Path) -> Result<()> {
    let config = WhisperConfig::read(files)?;
    let vocabulary = read_vocabulary(files, config.text_tokens()?)?;
    let tensors = Plan::build(Checkpoint::open(files)?, &config, precision.dtype())?;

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
    for token in &vocabulary {
        write(&numbers(&[token.len()])?)?;
        write(token)?;
    }
    for Tensor { name, shape, dtype, weight } in &tensors {
        dtype.row_size(shape[0]).with_context(|| format!("tensor {name}"))?;
        write(&numbers(&[shape.len(), name.len(), dtype.id() as usize])?)?;
        write(&numbers(shape)?)?;
        write(name.as_bytes())?;
        write(&weight.encode(*dtype)?)?;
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

/// The bytes of the first `count` tokens.
fn read_vocabulary(files: &dyn Collection, count: usize) -> Result<Vec<Vec<u8>>> {
    // Fine-tuned checkpoints often have only one of the two files.
    let ids: HashMap<String, u32> = if files.contains(VOCABULARY) {
        files.json(VOCABULARY)?
    } else {
        files.json::<TokenizerFile>(TOKENIZER)?.model.vocab
    };
    let texts: HashMap<usize, &String> = ids.iter().map(|(text, &id)| (id as usize, text)).collect();
    let alphabet = byte_alphabet();
    let bytes_of =
        |id| -> Option<Vec<u8>> { texts.get(&id)?.chars().map(|letter| alphabet.get(&letter).copied()).collect() };
    (0..count).map(|id| bytes_of(id).with_context(|| format!("the vocabulary has no valid token {id}"))).collect()
}

/// Byte-level BPE spells a visible Latin-1 byte as itself, and the others, in order, from U+0100.
fn byte_alphabet() -> HashMap<char, u8> {
    let (visible, hidden): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|byte| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..));
    let visible = visible.into_iter().map(|byte| (char::from(byte), byte));
    visible.chain(('\u{100}'..).zip(hidden)).collect()
}

struct Tensor {
    name: String,
    shape: Vec<usize>,
    dtype: DType,
    weight: Weight,
}

/// Gathers the tensors under the names, shapes and types that whisper.cpp insists on.
struct Plan {
    checkpoint: Checkpoint,
    tensors: Vec<Tensor>,
    width: usize,
    matrix_type: DType,
}

impl Plan {
    fn build(checkpoint: Checkpoint, config: &WhisperConfig, matrix_type: DType) -> Result<Vec<Tensor>> {
        let width = config.d_model;
        let mut plan = Self { checkpoint, tensors: Vec::new(), width, matrix_type };

        plan.convolution("encoder.conv1", config.num_mel_bins)?;
        plan.convolution("encoder.conv2", width)?;
        plan.positions("encoder", config.max_source_positions)?;
        for layer in 0..config.encoder_layers {
            plan.layer("encoder", layer, &[("self_attn", "attn")])?;
        }
        plan.norm("encoder.layer_norm", "encoder.ln_post")?;

        plan.matrix("decoder.embed_tokens", "decoder.token_embedding", [config.vocab_size, width])?;
        plan.positions("decoder", config.max_target_positions)?;
        for layer in 0..config.decoder_layers {
            plan.layer("decoder", layer, &[("self_attn", "attn"), ("encoder_attn", "cross_attn")])?;
        }
        plan.norm("decoder.layer_norm", "decoder.ln")?;

        // The output layer is the token embeddings again.
        plan.checkpoint.finish(|name| name == "proj_out.weight")?;
        Ok(plan.tensors)
    }

    fn take(&mut self, source: &str, name: String, shape: &[usize], dtype: DType) -> Result<()> {
        let weight = self.checkpoint.take(&format!("model.{source}"), shape)?;
        let mut shape = weight.ggml_shape();
        // A convolution's bias is a column, so that it is added along time.
        if name.starts_with("encoder.conv") && shape.len() == 1 {
            shape.insert(0, 1);
        }
        self.tensors.push(Tensor { name, shape, dtype, weight });
        Ok(())
    }

    fn weight(&mut self, source: &str, name: &str, shape: &[usize], dtype: DType) -> Result<()> {
        self.take(&format!("{source}.weight"), format!("{name}.weight"), shape, dtype)
    }

    fn bias(&mut self, source: &str, name: &str, len: usize) -> Result<()> {
        self.take(&format!("{source}.bias"), format!("{name}.bias"), &[len], DType::F32)
    }

    fn matrix(&mut self, source: &str, name: &str, shape: [usize; 2]) -> Result<()> {
        self.weight(source, name, &shape, self.matrix_type)
    }

    fn linear(&mut self, source: &str, name: &str, shape: [usize; 2]) -> Result<()> {
        self.matrix(source, name, shape)?;
        self.bias(source, name, shape[0])
    }

    fn norm(&mut self, source: &str, name: &str) -> Result<()> {
        self.weight(source, name, &[self.width], DType::F32)?;
        self.bias(source, name, self.width)
    }

    fn convolution(&mut self, name: &str, channels: usize) -> Result<()> {
        self.weight(name, name, &[self.width, channels, CONVOLUTION_WIDTH], DType::F16)?;
        self.bias(name, name, self.width)
    }

    fn positions(&mut self, half: &str, count: usize) -> Result<()> {
        let source = format!("{half}.embed_positions.weight");
        let name = format!("{half}.positional_embedding");
        self.take(&source, name, &[count, self.width], DType::F32)
    }

    fn layer(&mut self, half: &str, layer: usize, attentions: &[(&str, &str)]) -> Result<()> {
        let (from, to) = (format!("{half}.layers.{layer}"), format!("{half}.blocks.{layer}"));
        let width = self.width;
        for (source, name) in attentions {
            let (from, to) = (format!("{from}.{source}"), format!("{to}.{name}"));
            self.norm(&format!("{from}_layer_norm"), &format!("{to}_ln"))?;
            self.matrix(&format!("{from}.k_proj"), &format!("{to}.key"), [width, width])?;
            for (source, name) in [("q_proj", "query"), ("v_proj", "value"), ("out_proj", "out")] {
                self.linear(&format!("{from}.{source}"), &format!("{to}.{name}"), [width, width])?;
            }
        }
        self.norm(&format!("{from}.final_layer_norm"), &format!("{to}.mlp_ln"))?;
        self.linear(&format!("{from}.fc1"), &format!("{to}.mlp.0"), [4 * width, width])?;
        self.linear(&format!("{from}.fc2"), &format!("{to}.mlp.2"), [width, 4 * width])
    }
}
