//! A Whisper with random weights that hears the same short sentence in anything.
//!
//! Left to chance it would babble until the window is full and then retry, which no real model does.

use std::path::Path;

use anyhow::Result;
use ggml_safe::DType;

use super::noise::{DEVIATION, Noise};
use crate::precision::Precision;
use crate::whisper_file::{self, Sizes};

/// The tokens before the end token.
const TEXT_TOKENS: usize = 50_257;
const ENGLISH: usize = TEXT_TOKENS + 2;
/// The last tokens of the vocabulary, one for every 20 ms.
const TIMESTAMPS: usize = 1501;
const WORDS: usize = 22;
/// The logit of each scripted token, far above the others.
const CERTAINTY: f32 = 40.0;
/// The size of a position's values, which outweigh what the layers add.
const POSITION_SCALE: f32 = 30.0;

pub(super) fn sizes(name: &str) -> Option<Sizes> {
    let (width, layers) = match name {
        // whisper.cpp takes two layers for a distilled model, which has no timestamps.
        "toy" => (64, 3),
        "tiny" => (384, 4),
        "base" => (512, 6),
        "small" => (768, 12),
        "medium" => (1024, 24),
        "large" => (1280, 32),
        _ => return None,
    };
    let (vocab_size, num_mel_bins) = if name == "large" { (51_866, 128) } else { (51_865, 80) };
    Some(Sizes {
        vocab_size,
        num_mel_bins,
        d_model: width,
        max_source_positions: 1500,
        encoder_attention_heads: width / 64,
        encoder_layers: layers,
        max_target_positions: 448,
        decoder_attention_heads: width / 64,
        decoder_layers: layers,
    })
}

pub(super) fn write(sizes: &Sizes, path: &Path) -> Result<()> {
    let (width, mut noise) = (sizes.d_model, Noise::new());
    let word = |id: usize| match u8::try_from(id) {
        Ok(0) => b" ".to_vec(),
        Ok(letter @ 1..=26) => vec![b' ', b'a' + letter - 1],
        _ => format!(" w{id}").into_bytes(),
    };
    let vocabulary: Vec<_> = (0..TEXT_TOKENS).map(word).collect();

    // Each position points at the embedding of the token that is to follow it.
    let start = sizes.vocab_size - TIMESTAMPS;
    let script: Vec<_> = [ENGLISH, 0, start].into_iter().chain(1..=WORDS).chain([start + 50, TEXT_TOKENS]).collect();
    let directions: Vec<_> = script.iter().map(|_| noise.values(width, 0.0, 1.0)).collect();
    let scaled = |direction: &[f32], scale: f32| -> Vec<f32> { direction.iter().map(|value| value * scale).collect() };

    whisper_file::write(path, sizes, Precision::F16, &vocabulary, |tensor| {
        let count = tensor.shape.iter().product();
        match &*tensor.name {
            "decoder.positional_embedding" => {
                let direction = |position: usize| &directions[position.min(script.len() - 1)];
                let rows = (0..tensor.shape[0]).flat_map(|position| scaled(direction(position), POSITION_SCALE));
                Ok(DType::F32.quantize(&rows.collect::<Vec<_>>())?)
            }
            "decoder.token_embedding.weight" => {
                let mut bytes = noise.weights(count, tensor.dtype)?;
                for (token, direction) in script.iter().zip(&directions) {
                    let row = tensor.dtype.quantize(&scaled(direction, DEVIATION.max(CERTAINTY / width as f32)))?;
                    bytes[token * row.len()..][..row.len()].copy_from_slice(&row);
                }
                Ok(bytes)
            }
            name if name.ends_with(".weight") && tensor.shape.len() == 1 => noise.gains(count),
            _ => noise.weights(count, tensor.dtype),
        }
    })
}
