//! One vector for a whole text.

use std::ops::ControlFlow;

use ggml_sys as sys;

use super::cache::{Cache, SEQUENCE};
use super::{ContextOptions, Llama, Token};
use crate::owner::{Owned, Owner};
use crate::resident::sealed::HasOwner;
use crate::{Error, Result, native};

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
        let options = ContextOptions { size: Some(size), batch: Some(size), ..ContextOptions::default() };
        let params =
            sys::llama_context_params { embeddings: true, n_outputs_max: 0, ..options.params(self.trained_context())? };
        // SAFETY: the model is alive.
        if unsafe { sys::llama_model_has_encoder(self.as_ptr()) && sys::llama_model_has_decoder(self.as_ptr()) } {
            return Err(Error::invalid_file(self.path(), "encoder-decoder models are not supported"));
        }
        let owner = self.child("embedder");
        let cache = owner.load(|turn| {
            // SAFETY: the embedder holds the model.
            let create = |pooling_type| unsafe {
                Cache::new(self.as_ptr(), turn, sys::llama_context_params { pooling_type, ..params })
            };
            let cache = create(sys::LLAMA_POOLING_TYPE_UNSPECIFIED)?;
            // SAFETY: the context is alive.
            let cache = match unsafe { sys::llama_pooling_type(cache.raw.as_ptr()) } {
                sys::LLAMA_POOLING_TYPE_NONE => {
                    drop(cache);
                    create(sys::LLAMA_POOLING_TYPE_MEAN)?
                }
                sys::LLAMA_POOLING_TYPE_RANK => {
                    return Err(Error::invalid_file(self.path(), "the model ranks texts, and makes no embeddings"));
                }
                _ => cache,
            };
            turn.claim_room()?;
            Ok(cache)
        })?;
        Ok(Embedder { cache: Owned::loaded(owner, cache), size: size as usize, model: self.clone() })
    }
}

impl Embedder {
    /// The embedding of `tokens`, not normalised. [`Vocabulary::tokenize_prompt`](crate::Vocabulary::tokenize_prompt)
    /// adds the markers that the model expects.
    pub fn embed(&mut self, tokens: &[Token]) -> Result<Vec<f32>> {
        self.model.vocabulary().check_sequence(tokens, 0, self.size)?;
        self.cache.take_turn(&mut |_| ControlFlow::Continue(()), |turn, cache| {
            cache.clear();
            cache.decode(turn, tokens, 0)?;
            // SAFETY: the decode has finished, and a pooled embedding has the model's output width.
            unsafe {
                let embedding = sys::llama_get_embeddings_seq(cache.raw.as_ptr(), SEQUENCE);
                let width = sys::llama_model_n_embd_out(self.model.as_ptr()) as usize;
                (!embedding.is_null()).then(|| std::slice::from_raw_parts(embedding, width).to_vec())
            }
            .ok_or_else(native::engine_error)
        })
    }
}

impl HasOwner for Embedder {
    fn owner(&self) -> &Owner {
        self.cache.owner()
    }
}
