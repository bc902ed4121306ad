//! One vector for a whole text.

use std::ops::ControlFlow;
use std::ptr::NonNull;

use ggml_sys as sys;

use super::cache::{Cache, Run};
use super::{ContextOptions, Llama, Token};
use crate::owner::{Owned, Owner};
use crate::resident::sealed::HasOwner;
use crate::{Error, Result, native};

/// A model that predicts tokens also computes logits for each token of a batch, which for a long text would take
/// gigabytes. Such a model can read the text in parts.
const BATCH: u32 = 256;

/// Makes embeddings, pooled as the model specifies, or else as the mean over the tokens.
#[derive(Debug)]
pub struct Embedder {
    cache: Owned<Cache>,
    size: usize,
    model: Llama,
}

impl Llama {
    /// Creates an embedder for texts of up to `size` tokens.
    pub fn embedder(&self, size: u32) -> Result<Embedder> {
        let options = ContextOptions { size: Some(size), ..ContextOptions::default() };
        let params = sys::llama_context_params {
            embeddings: true,
            n_outputs_max: 0,
            ..options.params(self.trained_context(), false)?
        };
        // SAFETY: the model is alive.
        if unsafe { sys::llama_model_has_encoder(self.as_ptr()) && sys::llama_model_has_decoder(self.as_ptr()) } {
            return Err(Error::invalid_file(self.path(), "encoder-decoder models are not supported"));
        }
        let owner = self.child("embedder");
        let cache = owner.load(|turn| {
            // SAFETY: the embedder holds the model.
            let create = |pooling_type, batch| unsafe {
                Cache::new(
                    self.as_ptr(),
                    turn,
                    sys::llama_context_params { pooling_type, n_batch: batch, n_ubatch: batch, ..params },
                )
            };
            let mut cache = create(sys::LLAMA_POOLING_TYPE_UNSPECIFIED, size.min(BATCH))?;
            // SAFETY: the context is alive.
            let (pooling, is_causal) = unsafe {
                (sys::llama_pooling_type(cache.raw.as_ptr()), sys::llama_get_causal_attn(cache.raw.as_ptr()))
            };
            if pooling == sys::LLAMA_POOLING_TYPE_RANK {
                return Err(Error::invalid_file(self.path(), "the model ranks texts, and makes no embeddings"));
            }
            let (has_pooling, can_split) =
                (pooling != sys::LLAMA_POOLING_TYPE_NONE, is_causal && !cache.memory().is_null());
            if !has_pooling || !can_split {
                drop(cache);
                let pooling = if has_pooling { pooling } else { sys::LLAMA_POOLING_TYPE_MEAN };
                cache = create(pooling, if can_split { size.min(BATCH) } else { size })?;
            }
            turn.claim_room()?;
            Ok(cache)
        })?;
        Ok(Embedder { cache: Owned::loaded(owner, cache), size: size as usize, model: self.clone() })
    }
}

impl Embedder {
    /// The most tokens in a text.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The embedding of `tokens`, not normalised. [`Vocabulary::tokenize_document`](crate::Vocabulary::tokenize_document)
    /// adds the markers that the model expects.
    pub fn embed(&mut self, tokens: &[Token]) -> Result<Vec<f32>> {
        self.embed_with(tokens, |_| ControlFlow::Continue(()))
    }

    /// The same, with [`Context::evaluate_with`](crate::Context::evaluate_with)'s `progress`.
    pub fn embed_with(
        &mut self,
        tokens: &[Token],
        mut progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Vec<f32>> {
        self.model.vocabulary().check_sequence(tokens, 0, self.size)?;
        self.cache.take_turn(&mut progress, |turn, cache| {
            cache.clear();
            // SAFETY: the context and the model are alive.
            let (batch, pooling, width) = unsafe {
                let context = cache.raw.as_ptr();
                (
                    sys::llama_n_batch(context),
                    sys::llama_pooling_type(context),
                    sys::llama_model_n_embd_out(self.model.as_ptr()),
                )
            };
            let mut whole = vec![0.0; width as usize];
            for (index, part) in tokens.chunks(batch as usize).enumerate() {
                turn.between_graphs((index * batch as usize) as f32 / tokens.len() as f32)?;
                cache.decode(
                    turn,
                    &[Run { sequence: 0, position: index * batch as usize, tokens: part, outputs: part.len() }],
                )?;
                // SAFETY: the decode has finished.
                let pooled = NonNull::new(unsafe { sys::llama_get_embeddings_seq(cache.raw.as_ptr(), 0) });
                // SAFETY: a pooled embedding has the model's output width.
                let pooled = unsafe {
                    std::slice::from_raw_parts(pooled.ok_or_else(native::engine_error)?.as_ptr(), whole.len())
                };
                match pooling {
                    sys::LLAMA_POOLING_TYPE_CLS => return Ok(pooled.to_vec()),
                    sys::LLAMA_POOLING_TYPE_LAST => whole.copy_from_slice(pooled),
                    _ => whole
                        .iter_mut()
                        .zip(pooled)
                        .for_each(|(sum, mean)| *sum += mean * (part.len() as f32 / tokens.len() as f32)),
                }
            }
            Ok(whole)
        })
    }
}

impl HasOwner for Embedder {
    fn owner(&self) -> &Owner {
        self.cache.owner()
    }
}
