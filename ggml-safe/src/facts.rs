//! What a GGUF model's header says about it.

use std::collections::HashMap;
use std::path::Path;

use crate::{DType, Error, Result, gguf};

/// More than any model has, and few enough to list.
const MAX_LAYERS: u32 = 4096;

pub(crate) const INDEXER_KEY: &str = "attention.indexer.key_length";

/// A language model's shape, from its header alone. The parts of a split model count together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelFacts {
    /// Such as `llama` or `gemma3`.
    pub architecture: String,
    /// The type that most of its bytes have.
    pub dtype: DType,
    /// How many tokens it knows.
    pub vocabulary: usize,
    /// The most tokens that it was trained to attend to.
    pub trained_context: u32,
    /// The bytes of each repeating layer.
    pub layer_bytes: Vec<u64>,
    /// The bytes outside those: embeddings and the output layer.
    pub other_bytes: u64,
    /// Whether it is made for embeddings, and not for predicting tokens.
    pub is_for_embeddings: bool,
    pub(crate) has_indexer: bool,
}

impl ModelFacts {
    /// Reads the header of a GGUF file, or of each part of a split one.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let parts = gguf::parts(path)?;
        let missing = |what: &str| Error::invalid_file(path, format!("not a language model: it has no {what}"));
        let architecture: String = parts[0].get("general.architecture")?.ok_or_else(|| missing("architecture"))?;
        let number = |key: &str| parts[0].get::<u32>(&format!("{architecture}.{key}"))?.ok_or_else(|| missing(key));
        let (layers, trained_context) = (number("block_count")?.min(MAX_LAYERS), number("context_length")?);

        let (mut layer_bytes, mut other_bytes, mut type_bytes) = (vec![0; layers as usize], 0, HashMap::new());
        for tensor in parts.iter().flat_map(|part| part.tensors()) {
            let layer = tensor.name.strip_prefix("blk.").and_then(|rest| rest.split_once('.')?.0.parse::<usize>().ok());
            *layer.and_then(|layer| layer_bytes.get_mut(layer)).unwrap_or(&mut other_bytes) += tensor.size as u64;
            *type_bytes.entry(tensor.dtype).or_insert(0) += tensor.size;
        }
        let embeddings = parts
            .iter()
            .find_map(|part| part.tensor("token_embd.weight"))
            .ok_or_else(|| missing("token embeddings"))?;
        let dtype = type_bytes
            .into_iter()
            .max_by_key(|&(dtype, bytes)| (bytes, dtype.id()))
            .map_or(embeddings.dtype, |(dtype, _)| dtype);
        let has_indexer = number(INDEXER_KEY).is_ok();
        let is_causal = parts[0].get(&format!("{architecture}.attention.causal"))?.unwrap_or(true);
        let is_for_embeddings = !is_causal || number("pooling_type").is_ok_and(|pooling| pooling > 0);
        Ok(Self {
            is_for_embeddings,
            has_indexer,
            architecture,
            dtype,
            vocabulary: embeddings.shape[1],
            trained_context,
            layer_bytes,
            other_bytes,
        })
    }

    /// How many layers can go on the GPU: the repeating ones and the output layer.
    pub fn layers(&self) -> u32 {
        self.layer_bytes.len() as u32 + 1
    }
}
