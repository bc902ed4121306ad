//! What is on the device, and what has moved.

use std::time::Duration;

/// A [`Gpu`](crate::Gpu) at one moment. Sizes are in bytes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// The most that this process may hold on the device. The default budget follows other
    /// programs while the device is awake, and a running call that does not fit in it may take the headroom too.
    pub budget: u64,
    /// The part of the budget set aside for the context, kernel code and libraries.
    pub reserved: u64,
    /// Whether the device has a context.
    pub awake: bool,
    /// What this process holds on the device: the pages, and the rest as last measured.
    pub held: u64,
    /// The most that `held` has been.
    pub peak: u64,
    /// The RAM that counts against [`GpuBuilder::host_budget`](crate::GpuBuilder::host_budget).
    pub host: u64,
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
    /// Its buffers, resident or not. A cache that grows counts as far as it is used.
    pub allocated: Usage,
    /// Its pages that are on the device now.
    pub resident: u64,
    /// The RAM that its pages and their copies take.
    pub host: u64,
    /// The part of that which the device reads over the link, because it does not fit.
    pub spilled: u64,
    /// Its weights that have to be read from their file again.
    pub on_disk: u64,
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
    /// How much the state can grow, as whisper's does when it searches with beams, and a context's as it fills.
    pub growth: u64,
    /// What each 1,000 tokens after the first 1,024 add on the GPU, scratch included. It is zero for a cache that does not grow.
    pub per_thousand_tokens: u64,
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
