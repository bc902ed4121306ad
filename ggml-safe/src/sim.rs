//! Controls for the simulated GPU, so that programs can test their handling of a full card.

use ggml_sys as sys;

use crate::device::RawDevice;
pub use crate::device::SIM_CAPACITY as CAPACITY;

/// What goes wrong on a simulated GPU. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// Memory held by another process.
    pub foreign_bytes: u64,
    /// The allocations that fail, numbered from 0 as [`Stats::allocations`] counts them.
    pub failing_allocations: std::ops::Range<u64>,
    /// Restored pages come back as zeros, to show that a test would notice.
    pub skip_restores: bool,
}

/// What a simulated GPU has seen, counted by the device and not by this library.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Whether it has a context.
    pub awake: bool,
    /// The bytes that this process holds, the context included.
    pub used: u64,
    /// The most that `used` has been.
    pub peak: u64,
    /// Allocations tried, where creating the context is one.
    pub allocations: u64,
    /// Contexts created.
    pub wakes: u64,
    /// Bytes copied to the device.
    pub bytes_in: u64,
    /// Bytes copied from the device.
    pub bytes_out: u64,
    /// The bytes of RAM that a real GPU would have pinned.
    pub pinned: u64,
}

/// A [`Gpu`](crate::Gpu)'s simulated device.
#[derive(Clone, Copy, Debug)]
pub struct Simulator<'a>(pub(crate) &'a RawDevice);

impl Simulator<'_> {
    /// Replaces the faults.
    pub fn set_faults(self, faults: Faults) {
        let std::ops::Range { start, end } = faults.failing_allocations;
        let faults = sys::ggml_sim_faults {
            foreign_bytes: faults.foreign_bytes.min(CAPACITY) as usize,
            first_failure: start.saturating_add(1),
            n_failures: end.saturating_sub(start),
            skip_restores: faults.skip_restores,
        };
        // SAFETY: the device is a live simulated one.
        unsafe { sys::ggml_sim_device_set_faults(self.0.as_ptr(), faults) };
    }

    /// Makes each backend take this many bytes outside pages at its first graph, as cuBLAS does.
    pub fn set_library_size(self, bytes: u64) {
        // SAFETY: the device is a live simulated one.
        unsafe { sys::ggml_sim_device_set_library_size(self.0.as_ptr(), bytes.min(CAPACITY) as usize) };
    }

    /// The counts so far.
    pub fn stats(self) -> Stats {
        // SAFETY: the device is a live simulated one.
        let sys::ggml_sim_stats { awake, used, peak, allocations, wakes, bytes_in, bytes_out, pinned } =
            unsafe { sys::ggml_sim_device_stats(self.0.as_ptr()) };
        Stats {
            awake,
            used: used as u64,
            peak: peak as u64,
            allocations,
            wakes,
            bytes_in,
            bytes_out,
            pinned: pinned as u64,
        }
    }
}
