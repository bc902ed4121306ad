//! The speed of the link between RAM and the device.

use std::time::{Duration, Instant};

use ggml_sys as sys;

use super::Network;
use crate::staging::Staging;
use crate::{DType, Gpu, MIB, Resident, Result};

const SIZE: usize = 64 * MIB as usize;
const COPIES: usize = 16;

/// The fastest that pinned memory was copied each way, in bytes per second.
#[derive(Clone, Copy, Debug)]
pub struct LinkSpeed {
    /// From RAM.
    pub to_device: f64,
    /// To RAM.
    pub from_device: f64,
}

impl Gpu {
    /// Times copies of 64 MiB, which sets the pace of switches. It takes a turn like any model.
    pub fn measure_link(&self) -> Result<LinkSpeed> {
        let network = Network::new(self, "link");
        let buffer = network.buffer(&[("bytes", DType::F32, &[SIZE / size_of::<f32>()])])?;
        network.pin()?;
        let (tensor, mut staging) = (buffer.0.entries[0].raw, Staging::new(self, SIZE)?);
        let host = staging.bytes().as_mut_ptr().cast();
        let speed = |copy: &dyn Fn()| {
            let time = |_| {
                let start = Instant::now();
                copy();
                start.elapsed()
            };
            SIZE as f64 / (0..COPIES).map(time).fold(Duration::MAX, Duration::min).as_secs_f64()
        };
        // SAFETY: both have that size, and nothing else has either.
        Ok(network.access(|_| unsafe {
            LinkSpeed {
                to_device: speed(&|| sys::ggml_backend_tensor_set(tensor, host, 0, SIZE)),
                from_device: speed(&|| sys::ggml_backend_tensor_get(tensor, host, 0, SIZE)),
            }
        }))
    }
}
