//! What a model would take, from dry runs of llama.cpp's allocator.

use std::ffi::c_char;
use std::path::Path;

use ggml_sys as sys;

use super::cache::Cache;
use super::growth::{FIRST_TOKENS, Growth};
use super::model::{RawModel, model_params};
use super::{CacheType, ContextOptions, Llama, LlamaOptions};
use crate::owner::{Owner, name_for};
use crate::residency::Name;
use crate::resident::sealed::HasOwner;
use crate::{Estimate, Gpu, ModelFacts, Result};

impl Llama {
    /// What a model with one context would take. This reads no weights and puts nothing on the GPU.
    pub fn estimate(
        gpu: &Gpu,
        path: impl AsRef<Path>,
        model: &LlamaOptions,
        context: &ContextOptions,
    ) -> Result<Estimate> {
        estimate(gpu, path.as_ref(), &ModelFacts::read(&path)?, model, context)
    }

    /// What one more context of this model would take. It reads the model's header again.
    pub fn estimate_context(&self, context: &ContextOptions) -> Result<Estimate> {
        let mut estimate = Self::estimate(self.owner().gpu(), self.path(), self.options(), context)?;
        (estimate.device.weights, estimate.host.weights) = (0, 0);
        Ok(estimate)
    }
}

pub(super) fn grows(gpu: &Gpu, facts: &ModelFacts, model: &LlamaOptions, context: &ContextOptions) -> bool {
    Growth::is_possible(gpu, model.gpu_layers.is_none_or(|layers| layers >= facts.layers()), facts.has_indexer, context)
}

/// Of a cache that grows, the state is that of the first tokens, and the rest is growth.
pub(super) fn estimate(
    gpu: &Gpu,
    path: &Path,
    facts: &ModelFacts,
    model: &LlamaOptions,
    context: &ContextOptions,
) -> Result<Estimate> {
    let grows = grows(gpu, facts, model, context);
    let sys::llama_context_params { n_ctx: size, n_batch: batch, .. } = context.params(facts.trained_context, grows)?;
    let sized = |size| dry_run(gpu, path, facts, model, &ContextOptions { size: Some(size), ..context.clone() });
    let mut estimate = sized(size)?;
    if !grows || size <= FIRST_TOKENS {
        return Ok(estimate);
    }
    // Measured at the far end, so that a sliding window and recurrent state count from the start.
    let (size, half, full) =
        (size.next_multiple_of(CELLS), (size / 2 / CELLS * CELLS).max(CELLS), estimate.device.state);
    let per_token = (full - sized(half)?.device.state) / u64::from(size - half);
    // The keys and values of each layer end within a page.
    let rounding =
        2 * u64::from(facts.layers() - 1) * gpu.residency().map_or(0, |residency| residency.layout().granule);
    estimate.growth = (per_token * u64::from(size - FIRST_TOKENS)).saturating_sub(rounding);
    estimate.device.state -= estimate.growth;
    // The mask has a value of 16 bits for each token of a batch, and a quantised layer is widened to that.
    let widened = if context.cache_type == CacheType::F16 { 0 } else { 4 * per_token / u64::from(facts.layers()) };
    estimate.per_thousand_tokens = if per_token > 0 { 1000 * (per_token + 2 * u64::from(batch) + widened) } else { 0 };
    Ok(estimate)
}

/// llama.cpp rounds a cache up to a multiple of this.
const CELLS: u32 = 256;

/// As if the cache were full.
pub(super) fn dry_run(
    gpu: &Gpu,
    path: &Path,
    facts: &ModelFacts,
    model: &LlamaOptions,
    context: &ContextOptions,
) -> Result<Estimate> {
    let context = context.params(facts.trained_context, false)?;
    // Building the tokenizer would take most of the time, and only its size matters.
    let mut overrides =
        [setting("tokenizer.ggml.model"), setting(&format!("{}.vocab_size", facts.architecture)), setting("")];
    (overrides[0].tag, overrides[0].__bindgen_anon_1.val_str) = (sys::LLAMA_KV_OVERRIDE_TYPE_STR, c_text("none"));
    overrides[1].__bindgen_anon_1.val_i64 = facts.vocabulary as i64;
    let params = sys::llama_model_params { no_alloc: true, kv_overrides: overrides.as_ptr(), ..model_params(model) };

    Owner::new(gpu, Name::exact(&name_for(path))).dry_run(|turn| {
        let model = RawModel::open(gpu, turn, path, params)?;
        // SAFETY: the cache is dropped before the model.
        let cache = unsafe { Cache::new(model.0.as_ptr(), turn, context) }?;
        Ok(Estimate { device: cache.usage(false)?, host: cache.usage(true)?, ..Estimate::default() })
    })
}

fn setting(key: &str) -> sys::llama_model_kv_override {
    let value = sys::llama_model_kv_override__bindgen_ty_1 { val_str: [0; 128] };
    sys::llama_model_kv_override { tag: sys::LLAMA_KV_OVERRIDE_TYPE_INT, key: c_text(key), __bindgen_anon_1: value }
}

fn c_text(text: &str) -> [c_char; 128] {
    std::array::from_fn(|index| text.as_bytes().get(index).filter(|_| index < 127).map_or(0, |&byte| byte as c_char))
}
