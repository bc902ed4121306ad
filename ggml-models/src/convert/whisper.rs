//! Converts a Whisper checkpoint for whisper.cpp.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::checkpoint::Checkpoint;
use super::tokenizer::{TOKENIZER, TokenizerFile};
use super::{CONFIG, Precision, unsupported};
use crate::collection::Collection;
use crate::whisper_file::{self, Sizes};

const VOCABULARY: &str = "vocab.json";

#[derive(Deserialize)]
struct WhisperConfig {
    #[serde(flatten)]
    sizes: Sizes,
    activation_function: Option<String>,
    tie_word_embeddings: Option<bool>,
}

impl WhisperConfig {
    fn read(files: &dyn Collection) -> Result<Self> {
        let config: Self = files.json(CONFIG)?;
        let heads = [config.sizes.encoder_attention_heads, config.sizes.decoder_attention_heads];
        let is_standard = config.activation_function.as_deref().is_none_or(|name| name == "gelu")
            && config.tie_word_embeddings.unwrap_or(true)
            && heads.iter().all(|&count| count > 0 && config.sizes.d_model.is_multiple_of(count));
        if !is_standard {
            return Err(unsupported("a Whisper with altered layers"));
        }
        Ok(config)
    }

    /// How many tokens stand for text. whisper.cpp works out the special ones that follow from
    /// the size of the vocabulary, so it can run no other sizes.
    fn text_tokens(&self) -> Result<usize> {
        match self.sizes.vocab_size {
            51_864 => Ok(50_256),
            51_865 | 51_866 => Ok(50_257),
            other => Err(unsupported(format!("a Whisper with {other} tokens"))),
        }
    }
}

pub(super) fn convert(files: &dyn Collection, precision: Precision, output: &Path) -> Result<()> {
    let config = WhisperConfig::read(files)?;
    let vocabulary = read_vocabulary(files, config.text_tokens()?)?;

    let (mut checkpoint, mut weights) = (Checkpoint::open(files)?, HashMap::new());
    for tensor in whisper_file::tensors(&config.sizes, precision) {
        weights.insert(tensor.name, checkpoint.take(&tensor.source, &tensor.shape)?);
    }
    // The output layer is the token embeddings again.
    checkpoint.finish(|name| name == "proj_out.weight")?;

    whisper_file::write(output, &config.sizes, precision, &vocabulary, |tensor| {
        weights[&tensor.name].encode(tensor.dtype)
    })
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
