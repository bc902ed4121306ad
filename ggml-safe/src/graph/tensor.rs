//! Typed handles to the tensors of a buffer.

use std::marker::PhantomData;

use super::buffer::{Buffer, Entry};
use super::invalid;
use crate::{DType, Result};

mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for i32 {}
    impl Sealed for super::Packed {}
}

/// What a tensor holds: `f32`, `i32` or [`Packed`].
pub trait Element: sealed::Sealed + 'static {
    /// The types that it stands for.
    const DTYPES: &[DType];
}

/// An [`Element`] that can be a matrix of weights.
pub trait Weight: Element {}

/// Half-precision or quantised weights. They can be multiplied and looked up, and nothing else.
#[derive(Debug)]
pub enum Packed {}

impl Element for f32 {
    const DTYPES: &[DType] = &[DType::F32];
}

impl Element for i32 {
    const DTYPES: &[DType] = &[DType::I32];
}

impl Element for Packed {
    const DTYPES: &[DType] = {
        use DType::*;
        &[F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4]
    };
}

impl Weight for f32 {}
impl Weight for Packed {}

/// A tensor in a [`Buffer`], which it keeps alive.
#[derive(Debug)]
pub struct Tensor<T> {
    pub(super) buffer: Buffer,
    index: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Clone for Tensor<T> {
    fn clone(&self) -> Self {
        Self::new(self.buffer.clone(), self.index)
    }
}

impl<T> Tensor<T> {
    pub(super) fn new(buffer: Buffer, index: usize) -> Self {
        Self { buffer, index, element: PhantomData }
    }

    pub(super) fn entry(&self) -> &Entry {
        &self.buffer.0.entries[self.index]
    }

    /// The same tensor, for graphs that have checked its type.
    pub(super) fn untyped(&self) -> Tensor<()> {
        Tensor::new(self.buffer.clone(), self.index)
    }

    /// Its extents, the row length first.
    pub fn shape(&self) -> [usize; 4] {
        self.entry().shape
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.entry().dtype
    }

    fn get<N: Copy + Default>(&self) -> Vec<N> {
        // SAFETY: the network is locked, and each caller passes the tensor's own element or bytes.
        self.buffer.0.network.access(|_| unsafe { self.entry().read() })
    }

    fn set<N>(&self, values: &[N], range: Option<(i32, i32)>) -> Result<()> {
        let entry = self.entry();
        if size_of_val(values) != entry.size {
            return Err(invalid(format!(
                "{} bytes do not fill a tensor of shape {:?}, which has {}",
                size_of_val(values),
                entry.shape,
                entry.size
            )));
        }
        self.buffer.0.network.access(|turn| {
            // SAFETY: the network is locked, and the size matches.
            unsafe { entry.write(values) };
            turn.check_writes().map(|()| *entry.range.lock() = range)
        })
    }
}

impl Tensor<f32> {
    /// All its values, row by row.
    pub fn read(&self) -> Vec<f32> {
        self.get()
    }

    /// Replaces all its values.
    pub fn write(&self, values: &[f32]) -> Result<()> {
        self.set(values, None)
    }
}

impl Tensor<i32> {
    /// All its values, row by row.
    pub fn read(&self) -> Vec<i32> {
        self.get()
    }

    /// Replaces all its values.
    pub fn write(&self, values: &[i32]) -> Result<()> {
        self.set(values, range_of(values))
    }
}

impl Tensor<Packed> {
    /// All its values, unpacked.
    pub fn read(&self) -> Result<Vec<f32>> {
        self.dtype().dequantize(&self.get())
    }

    /// Replaces all its values, packing them with ggml's quantiser.
    pub fn write(&self, values: &[f32]) -> Result<()> {
        self.set(&self.dtype().quantize(values)?, None)
    }
}

pub(super) fn range_of(values: &[i32]) -> Option<(i32, i32)> {
    values.iter().copied().min().zip(values.iter().copied().max())
}
