//! Caches that take memory only as far as tokens have reached: where that works, and how far they can go.

use super::ContextOptions;
use super::cache::Cache;
use super::options::DEFAULT_SIZE;
use crate::owner::Owner;
use crate::{Gpu, Result, host};

/// The tokens that an estimate counts from the start. A cache grows by pages that hold about this many.
pub(super) const FIRST_TOKENS: u32 = 1024;

/// A growing cache on a device, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Growth {
    /// What the budget leaves for pages.
    pub available: u64,
    /// The weights, the scratch and any state that does not grow.
    pub fixed: u64,
    pub per_token: u64,
}

impl Growth {
    /// Without flash attention llama.cpp stores the values transposed, so that every token touches every page.
    pub fn is_possible(gpu: &Gpu, has_all_layers: bool, has_indexer: bool, options: &ContextOptions) -> bool {
        gpu.can_spill() && has_all_layers && !has_indexer && options.flash_attention != Some(false)
    }

    /// For a cache of many tokens, beside which any state that does not grow is small.
    pub fn of(owner: &Owner, cache: &Cache) -> Result<Self> {
        let (usage, available) = (cache.usage(false)?, owner.available(false).unwrap_or(0));
        Ok(Self { available, fixed: usage.weights + usage.compute, per_token: usage.state / cache.cells() as u64 })
    }

    pub fn tokens_on_device(self) -> u32 {
        self.tokens_with(0)
    }

    /// At most `most`, and no more than the device and half of the RAM hold. A chat then drops turns, and does not fail.
    pub fn default_size(self, gpu: &Gpu, most: u32) -> u32 {
        let ram = gpu.shelf().budget().most.min(host::memory().total) / 2;
        (self.tokens_with(ram) / FIRST_TOKENS * FIRST_TOKENS).max(DEFAULT_SIZE).min(most)
    }

    fn tokens_with(self, ram: u64) -> u32 {
        let room = self.available.saturating_add(ram).saturating_sub(self.fixed);
        room.checked_div(self.per_token).and_then(|tokens| tokens.try_into().ok()).unwrap_or(u32::MAX)
    }
}
