//! What is on the device, and what has moved.

use std::time::Duration;

use crate::residency::table::{Kind, OwnerId, Page, Place, Table};

/// A [`Gpu`](crate::Gpu) at one moment. Sizes are in bytes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// The most that this process may hold on the device.
    pub budget: u64,
    /// The part of the budget set aside for the context, kernel code and libraries.
    pub reserved: u64,
    /// Whether the device has a context.
    pub awake: bool,
    /// What this process holds on the device: the pages, and the rest as last measured.
    pub held: u64,
    /// The most that `held` has been.
    pub peak: u64,
    /// Each model and context by name, oldest first.
    pub residents: Vec<(String, Footprint)>,
}

/// Memory by purpose, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The model's weights.
    pub weights: u64,
    /// Attention caches and other tensors that last.
    pub state: u64,
    /// The intermediate results of graphs.
    pub compute: u64,
    /// What kernels borrow while they run.
    pub pools: u64,
}

impl Usage {
    /// All of it.
    pub fn total(&self) -> u64 {
        self.weights + self.state + self.compute + self.pools
    }
}

/// The device memory of one model or context, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// Its buffers, resident or not.
    pub allocated: Usage,
    /// Its pages that are on the device now.
    pub resident: u64,
    /// The RAM that copies of its pages take.
    pub host: u64,
}

impl Footprint {
    pub(crate) fn of(table: &Table, owner: OwnerId) -> Self {
        let mut allocated = Usage::default();
        for buffer in table.buffers.values().filter(|buffer| buffer.owner == owner) {
            *match buffer.kind {
                // A context's constants, such as the matrices that rotate a quantised cache, are part of its state.
                Kind::Weights if table[owner].parent.is_none() => &mut allocated.weights,
                Kind::Weights | Kind::State | Kind::Cache => &mut allocated.state,
                Kind::Compute => &mut allocated.compute,
                Kind::Pool => &mut allocated.pools,
            } += buffer.size;
        }
        let bytes = |counts: fn(&Page) -> bool| table.bytes(|buffer, page| buffer.owner == owner && counts(page));
        Self {
            allocated,
            resident: bytes(|page| page.place != Place::Absent),
            host: bytes(|page| page.contents.has_host),
        }
    }
}

/// What a model would take, from a dry run of the engine's own allocator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    /// On the GPU, apart from [`Status::reserved`]. The pools are an upper bound, and include the
    /// rounding to pages; the rest is exact.
    pub device: Usage,
    /// In RAM, apart from copies of evicted pages.
    pub host: Usage,
    /// How much the state can grow, as whisper's does when it retries a hard passage.
    pub growth: u64,
}

impl Estimate {
    /// Adds the pools, where there is anything on the GPU.
    #[cfg(any(feature = "llama", feature = "whisper"))]
    pub(crate) fn with_pools(mut self, pools: u64) -> Self {
        /// Half a page of 2 MiB is lost on each of up to a dozen buffers.
        const ROUNDING: u64 = 12 * crate::MIB;
        self.device.pools = if self.device.total() > 0 { pools + ROUNDING } else { 0 };
        self
    }
}

/// What was moved so that a call could run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Switch {
    /// The name of the model or context that ran.
    pub to: String,
    /// Bytes copied to the device for it, including any fetched ahead of the call.
    pub bytes_in: u64,
    /// Bytes of others copied to the host.
    pub bytes_out: u64,
    /// Bytes of others that left the device, with or without a copy.
    pub bytes_evicted: u64,
    /// How long the call waited for memory. The device may have been computing meanwhile.
    pub waited: Duration,
}
