//! A context's settings.

use std::num::NonZero;

use ggml_sys as sys;

use super::Adapter;
use crate::{Error, Result, host};

pub(super) const DEFAULT_SIZE: u32 = 4096;
/// Each token that a cache could hold takes about 70 bytes of RAM for llama.cpp's books and ours.
const LARGEST_DEFAULT_SIZE: u32 = 1 << 18;
pub(super) const DEFAULT_BATCH: u32 = 512;

/// How the attention cache stores its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheType {
    /// 16-bit floats.
    #[default]
    F16,
    /// About half the size. It needs flash attention.
    Q8_0,
    /// About a quarter of the size, at a cost in quality. It needs flash attention.
    Q4_0,
}

/// How to create a [`Context`](crate::Context).
#[derive(Clone, Debug, Default)]
pub struct ContextOptions {
    /// The most tokens that it holds, up to what the model was trained for. Where the cache takes memory
    /// only as it is used, `None` means all of that, up to 262,144 and to what the GPU and half of the RAM hold.
    /// Elsewhere it means up to 4096.
    pub size: Option<u32>,
    /// The most tokens evaluated at once. A smaller batch takes less memory and reads prompts more
    /// slowly. `None` means 512.
    pub batch: Option<u32>,
    /// The type of the keys and values.
    pub cache_type: CacheType,
    /// `None` uses flash attention wherever the device has it for this model.
    pub flash_attention: Option<bool>,
    /// Threads for what runs on the CPU, at most as many as can run at once. `None` means one per core.
    pub threads: Option<NonZero<usize>>,
    /// LoRA adapters of the same model, each with its strength, where 1 is as trained.
    pub adapters: Vec<(Adapter, f32)>,
}

impl ContextOptions {
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let plain = |&Self { size, batch, cache_type, flash_attention, threads, adapters: _ }| {
            (size, batch, cache_type, flash_attention, threads)
        };
        let mut adapters = self.adapters.iter().zip(&other.adapters);
        plain(self) == plain(other)
            && self.adapters.len() == other.adapters.len()
            && adapters.all(|((one, strength), (other, same))| one.is_same(other) && strength == same)
    }

    pub(crate) fn params(&self, trained: u32, grows: bool) -> Result<sys::llama_context_params> {
        let size = self.size.unwrap_or(trained.min(if grows { LARGEST_DEFAULT_SIZE } else { DEFAULT_SIZE }));
        if !(1..=trained).contains(&size) {
            return Err(Error::InvalidArgument(format!(
                "a context of {size} tokens is outside the model's range of 1 to {trained}"
            )));
        }
        let batch = self.batch.unwrap_or(DEFAULT_BATCH).min(size);
        if batch == 0 {
            return Err(Error::InvalidArgument("the batch size must be at least 1".to_owned()));
        }
        if self.cache_type != CacheType::F16 && self.flash_attention == Some(false) {
            return Err(Error::InvalidArgument("a quantised cache needs flash attention".to_owned()));
        }
        let cache_type = match self.cache_type {
            CacheType::F16 => sys::GGML_TYPE_F16,
            CacheType::Q8_0 => sys::GGML_TYPE_Q8_0,
            CacheType::Q4_0 => sys::GGML_TYPE_Q4_0,
        };
        Ok(sys::llama_context_params {
            n_ctx: size,
            n_batch: batch,
            n_ubatch: batch,
            // Logits for a whole batch would be most of the compute buffer.
            n_outputs_max: 1,
            n_threads: host::threads(self.threads),
            n_threads_batch: host::threads(self.threads),
            type_k: cache_type,
            type_v: cache_type,
            flash_attn_type: match self.flash_attention {
                None => sys::LLAMA_FLASH_ATTN_TYPE_AUTO,
                Some(true) => sys::LLAMA_FLASH_ATTN_TYPE_ENABLED,
                Some(false) => sys::LLAMA_FLASH_ATTN_TYPE_DISABLED,
            },
            swa_full: false,
            no_perf: true,
            // SAFETY: it takes nothing.
            ..unsafe { sys::llama_context_default_params() }
        })
    }
}
