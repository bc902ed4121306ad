//! Random weights, cut from one stretch of noise so that gigabytes take seconds.

use std::collections::HashMap;

use anyhow::Result;
use fastrand::Rng;
use ggml_safe::DType;

/// A typical spread for trained weights, which keeps activations finite.
pub(super) const DEVIATION: f32 = 0.02;
/// Blocks of 256 values. It is prime, so that rows seldom repeat.
const BLOCKS: usize = 2053;

pub(super) struct Noise {
    random: Rng,
    encoded: HashMap<DType, Vec<u8>>,
}

impl Noise {
    pub fn new() -> Self {
        Self { random: Rng::with_seed(0), encoded: HashMap::new() }
    }

    /// Values spread evenly around `mean`.
    pub fn values(&mut self, count: usize, mean: f32, deviation: f32) -> Vec<f32> {
        (0..count).map(|_| mean + (self.random.f32() - 0.5) * 12_f32.sqrt() * deviation).collect()
    }

    /// The bytes of `count` weights around zero.
    pub fn weights(&mut self, count: usize, dtype: DType) -> Result<Vec<u8>> {
        if !self.encoded.contains_key(&dtype) {
            let values = self.values(BLOCKS * 256, 0.0, DEVIATION);
            self.encoded.insert(dtype, dtype.quantize(&values)?);
        }
        let (noise, size) = (&self.encoded[&dtype], dtype.row_size(count)?);
        let mut start = self.random.usize(..BLOCKS) * (noise.len() / BLOCKS);
        let mut bytes = Vec::with_capacity(size);
        while bytes.len() < size {
            bytes.extend(&noise[start..noise.len().min(start + size - bytes.len())]);
            start = 0;
        }
        Ok(bytes)
    }

    /// The bytes of a normalisation's gains.
    pub fn gains(&mut self, count: usize) -> Result<Vec<u8>> {
        Ok(DType::F32.quantize(&self.values(count, 1.0, DEVIATION))?)
    }
}
