//! What is fixed for a pool's life, and making its caches.

use std::sync::atomic::{AtomicU64, Ordering};

use ggml_sys as sys;

use super::engine::Engine;
use crate::llama::cache::Cache;
use crate::llama::growth::Growth;
use crate::llama::options::DEFAULT_SIZE;
use crate::llama::{Adapter, ContextOptions, Llama};
use crate::owner::Owner;
use crate::resident::sealed::HasOwner;
use crate::{Error, Gpu, Resident, Result, host};

/// The most conversations in a batch where an empty lane takes no memory, and where it does.
const FREE_LANES: u32 = 16;
const COSTLY_LANES: u32 = 4;
/// A growing cache for batches has room for this many tokens, or for two whole conversations.
const BATCH_CELLS: u32 = 1 << 16;

#[derive(Debug)]
pub(crate) struct Spec {
    /// Marks its conversations on the shelf.
    pub id: u64,
    pub options: ContextOptions,
    pub is_shared: bool,
    /// Whether its caches take memory only as far as they are used.
    pub grows: bool,
    /// Whether any range of a sequence can be saved and loaded by itself.
    pub cuts_anywhere: bool,
    batch: u32,
    pub model: Llama,
}

impl Spec {
    /// Also gives its first cache, and the most tokens in a sequence.
    pub(super) fn new(
        model: &Llama,
        owner: &Owner,
        options: ContextOptions,
        is_shared: bool,
    ) -> Result<(Self, Cache, usize)> {
        static POOLS: AtomicU64 = AtomicU64::new(0);
        let grows = Growth::is_possible(owner.gpu(), !model.has_cpu_layers(), model.has_indexer(), &options);
        let params = options.params(model.trained_context(), grows)?;
        // SAFETY: the model is alive.
        if unsafe { sys::llama_model_has_encoder(model.as_ptr()) || sys::llama_model_is_diffusion(model.as_ptr()) } {
            return Err(Error::invalid_file(model.path(), "the model does not predict one token after another"));
        }
        // The cache of CPU layers is cleared as it is made. Up to the default size it is small beside the weights.
        if params.n_ctx > DEFAULT_SIZE
            && model.has_cpu_layers()
            && let Ok(estimate) = model.estimate_context(&options)
        {
            host::check_room(estimate.host.state)?;
        }
        owner.allow_spilling();
        let id = POOLS.fetch_add(1, Ordering::Relaxed);
        let mut spec =
            Self { id, options, is_shared, grows, cuts_anywhere: false, batch: params.n_batch, model: model.clone() };
        let cache = spec.cache(owner, params, true)?;
        spec.cuts_anywhere = !cache.is_recurrent() && cache.window() == 0 && !model.has_indexer();
        let growth = (grows && spec.options.size.is_none()).then(|| Growth::of(owner, &cache).ok()).flatten();
        let size = growth.map_or(params.n_ctx, |growth| growth.default_size(owner.gpu(), params.n_ctx));
        Ok((spec, cache, size as usize))
    }

    pub fn gpu(&self) -> &Gpu {
        self.model.owner().gpu()
    }

    pub fn batch(&self) -> usize {
        self.batch as usize
    }

    fn cache(&self, owner: &Owner, params: sys::llama_context_params, claims_room: bool) -> Result<Cache> {
        owner.load(|turn| {
            // SAFETY: the pool holds the model, and drops its caches first.
            let cache = unsafe { Cache::new(self.model.as_ptr(), turn, params) }?;
            if cache.memory().is_null() {
                return Err(Error::invalid_file(self.model.path(), "the model only makes embeddings"));
            }
            Adapter::apply(&self.options.adapters, &self.model, &cache)?;
            if claims_room {
                turn.claim_room()?;
            }
            Ok(cache)
        })
    }

    /// With as many lanes as there is memory for beside `solo`. `None` if that is fewer than two.
    pub(super) fn batch_engine(&self, owner: &Owner, solo: &Cache) -> Option<Engine> {
        let params = self.options.params(self.model.trained_context(), self.grows).ok()?;
        let (size, in_ram, on_device) = (params.n_ctx, solo.usage(true).ok()?, solo.usage(false).ok()?);
        let lanes = if self.grows {
            u64::from(if self.cuts_anywhere { FREE_LANES } else { COSTLY_LANES })
        } else {
            let taken =
                self.model.footprint().allocated.weights + owner.footprint().allocated.total() + on_device.compute;
            let device_room = owner.available(false).map_or(u64::MAX, |available| available.saturating_sub(taken));
            let fitting = |room: u64, each: u64| room.checked_div(each).unwrap_or(u64::MAX);
            fitting(device_room, on_device.state)
                .min(fitting(host::memory().free / 4, in_ram.state))
                .min(COSTLY_LANES.into())
        };
        let lanes = Some((lanes as u32).min(self.batch)).filter(|&lanes| lanes > 1)?;
        let cells =
            size.saturating_mul(lanes).min(if self.grows { BATCH_CELLS.max(size.saturating_mul(2)) } else { u32::MAX });
        let params = sys::llama_context_params {
            n_ctx: cells,
            n_seq_max: lanes,
            n_outputs_max: lanes,
            kv_unified: true,
            ..params
        };
        let cache = self
            .cache(owner, params, false)
            .inspect_err(|error| tracing::warn!("conversations take turns, because {error}"));
        Some(Engine::new(cache.ok()?, lanes as usize))
    }

    /// The tokens that the conversations of a batch may have. Far beyond the device, taking turns would be faster.
    pub(super) fn cells_together(&self, owner: &Owner, batch: &Cache) -> usize {
        let growth = self.grows.then(|| Growth::of(owner, batch).ok()).flatten();
        growth
            .map_or(usize::MAX, |growth| (growth.tokens_on_device() as usize).saturating_mul(9) / 8)
            .min(batch.cells())
    }
}
