//! The operations of transformers and convolutional networks.

use std::ptr;

use ggml_sys as sys;

use super::arena::checked_shape;
use super::builder::Node;
use super::invalid;
use super::tensor::{Tensor, Weight};
use crate::{DType, Result};

/// Keeps the arithmetic on windows far from overflow.
const MAX_STEP: usize = 4096;

/// Which values of a head are rotated together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopeStyle {
    /// Neighbours, as in the original paper.
    Adjacent,
    /// Each of the first half with one of the second, as in GPT-NeoX.
    Halves,
}

/// What a pooling window gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// The greatest value.
    Max,
    /// The mean.
    Mean,
}

/// How a convolution slides along one axis. Each is at most 4096.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sliding {
    /// The distance between outputs. The default is 1.
    pub stride: usize,
    /// The zeros added on each side. The default is 0.
    pub padding: usize,
    /// The distance between the kernel's taps. The default is 1.
    pub dilation: usize,
}

impl Default for Sliding {
    fn default() -> Self {
        Self { stride: 1, padding: 0, dilation: 1 }
    }
}

impl Sliding {
    fn outputs(self, input: usize, kernel: usize) -> Result<usize> {
        let is_valid =
            [self.stride, self.dilation].iter().all(|step| (1..=MAX_STEP).contains(step)) && self.padding <= MAX_STEP;
        let room = is_valid.then(|| (input + 2 * self.padding).checked_sub(self.dilation * (kernel - 1) + 1)).flatten();
        room.map(|room| room / self.stride + 1)
            .ok_or_else(|| invalid(format!("a window of {kernel} cannot slide over {input} with {self:?}")))
    }
}

impl<'b, 'g, W: Weight> Node<'b, 'g, W> {
    /// Each row of this times each row of `input`: `[k, m]` and `[k, n]` give `[m, n]`. This one's
    /// matrices are shared among `input`'s, so its last two extents must divide those.
    pub fn matmul(self, input: Node<'b, 'g>) -> Result<Node<'b, 'g>> {
        let (own, other) = (self.shape(), input.shape());
        if own[0] != other[0] || other[2] % own[2] != 0 || other[3] % own[3] != 0 {
            return Err(invalid(format!("cannot multiply the matrices {own:?} and {other:?}")));
        }
        // SAFETY: both are contiguous, and the shapes agree.
        unsafe {
            self.builder
                .step([own[1], other[1], other[2], other[3]], |context| sys::ggml_mul_mat(context, self.raw, input.raw))
        }
    }

    /// The rows of this matrix that a vector of `indices` names. Each run checks the indices.
    pub fn rows(self, indices: &Tensor<i32>) -> Result<Node<'b, 'g>> {
        let picks = self.builder.read(indices)?;
        let ([width, count, 1, 1], [picked, 1, 1, 1]) = (self.shape(), picks.shape()) else {
            return Err(invalid(format!(
                "rows takes a matrix and a vector, and not {:?} and {:?}",
                self.shape(),
                picks.shape()
            )));
        };
        // SAFETY: the shapes agree, and each run checks the values against the count recorded below.
        let rows = unsafe {
            self.builder.step([width, picked, 1, 1], |context| sys::ggml_get_rows(context, self.raw, picks.raw))
        }?;
        self.builder.uses.borrow_mut().indices.push((indices.untyped(), count));
        Ok(rows)
    }

    /// Convolves `[width, height, in, batch]` with these `f32` or `F16` kernels of
    /// `[width, height, in, out]`, sliding along the width and the height.
    pub fn conv2d(self, input: Node<'b, 'g>, [across, down]: [Sliding; 2]) -> Result<Node<'b, 'g>> {
        self.convolve(self.shape(), input, [across, down])
    }

    /// Convolves `[length, in, batch]` with these `f32` or `F16` kernels of `[length, in, out]`.
    pub fn conv1d(self, input: Node<'b, 'g>, sliding: Sliding) -> Result<Node<'b, 'g>> {
        let ([taps, inputs, outputs, 1], [length, channels, batch, 1]) = (self.shape(), input.shape()) else {
            return Err(invalid(format!(
                "conv1d takes three axes, and not {:?} and {:?}",
                self.shape(),
                input.shape()
            )));
        };
        // ggml's own conv_1d mixes up the members of a batch.
        let result = self.convolve(
            [taps, 1, inputs, outputs],
            input.reshape(&[length, 1, channels, batch])?,
            [sliding, Sliding::default()],
        )?;
        result.reshape(&[result.shape()[0], outputs, batch])
    }

    /// `kernels` is this one's shape as four axes.
    fn convolve(self, kernels: [usize; 4], input: Node<'b, 'g>, [across, down]: [Sliding; 2]) -> Result<Node<'b, 'g>> {
        let [width, height, channels, batch] = input.shape();
        if kernels[2] != channels || !(self.is(DType::F32) || self.is(DType::F16)) {
            return Err(invalid(format!(
                "cannot convolve {:?} with {kernels:?}: the channels must agree, and the kernels be f32 or F16",
                input.shape()
            )));
        }
        let (columns, rows) = (across.outputs(width, kernels[0])?, down.outputs(height, kernels[1])?);
        let patches = [kernels[0] * kernels[1] * channels, columns.saturating_mul(rows).saturating_mul(batch)];
        checked_shape(&patches)?;

        let [taps_across, taps_down, _, outputs] = kernels.map(|extent| extent as i64);
        let [patch, count] = patches.map(|extent| extent as i64);
        let steps = [across.stride, down.stride, across.padding, down.padding, across.dilation, down.dilation];
        let [s0, s1, p0, p1, d0, d1] = steps.map(|step| step as i32);
        // SAFETY: the shapes agree, and every extent has been checked. Unlike ggml's own conv_2d,
        // this keeps the patches in `f32`, which either type of kernel can multiply.
        unsafe {
            self.builder.step([columns, rows, kernels[3], batch], |context| {
                let kernels = sys::ggml_reshape_4d(context, self.raw, taps_across, taps_down, channels as i64, outputs);
                let patches =
                    sys::ggml_im2col(context, kernels, input.raw, s0, s1, p0, p1, d0, d1, true, sys::GGML_TYPE_F32);
                let product = sys::ggml_mul_mat(
                    context,
                    sys::ggml_reshape_2d(context, kernels, patch, outputs),
                    sys::ggml_reshape_2d(context, patches, patch, count),
                );
                let by_pixel =
                    sys::ggml_reshape_4d(context, product, outputs, columns as i64, rows as i64, batch as i64);
                sys::ggml_cont(context, sys::ggml_permute(context, by_pixel, 2, 0, 1, 3))
            })
        }
    }
}

impl Node<'_, '_> {
    /// Shifts and scales each row to mean 0 and variance 1.
    pub fn layer_norm(self, epsilon: f32) -> Result<Self> {
        self.normalise(sys::ggml_norm, epsilon)
    }

    /// Scales each row to a root mean square of 1.
    pub fn rms_norm(self, epsilon: f32) -> Result<Self> {
        self.normalise(sys::ggml_rms_norm, epsilon)
    }

    fn normalise(
        self,
        native: unsafe extern "C" fn(*mut sys::ggml_context, *mut sys::ggml_tensor, f32) -> *mut sys::ggml_tensor,
        epsilon: f32,
    ) -> Result<Self> {
        if !(0.0..f32::INFINITY).contains(&epsilon) {
            return Err(invalid(format!("epsilon is {epsilon}, and must be finite and not negative")));
        }
        // SAFETY: the operand is contiguous `f32`.
        unsafe { self.builder.step(self.shape(), |context| native(context, self.raw, epsilon)) }
    }

    /// The softmax of each row. To mask a position, add minus infinity to it first.
    pub fn softmax(self) -> Result<Self> {
        // SAFETY: the operand is contiguous `f32`.
        unsafe { self.builder.step(self.shape(), |context| sys::ggml_soft_max(context, self.raw)) }
    }

    /// Rotary position embedding of `[head size, heads, tokens]`, with one position for each token.
    pub fn rope(self, positions: &Tensor<i32>, base: f32, style: RopeStyle) -> Result<Self> {
        let (positions, [size, _, tokens, _]) = (self.builder.read(positions)?, self.shape());
        if size % 2 != 0 || positions.shape() != [tokens, 1, 1, 1] || !(base > 1.0 && base.is_finite()) {
            return Err(invalid(format!(
                "rope takes an even head size, a position for each token and a base above 1, and not {:?}, {:?} and {base}",
                self.shape(),
                positions.shape()
            )));
        }
        let mode =
            if style == RopeStyle::Halves { sys::GGML_ROPE_TYPE_NEOX } else { sys::GGML_ROPE_TYPE_NORMAL } as i32;
        // SAFETY: the operand is contiguous `f32`, with an even head size and a position for each token.
        unsafe {
            self.builder.step(self.shape(), |context| {
                sys::ggml_rope_ext(
                    context,
                    self.raw,
                    positions.raw,
                    ptr::null_mut(),
                    size as i32,
                    mode,
                    1,
                    base,
                    1.0,
                    0.0,
                    1.0,
                    32.0,
                    1.0,
                )
            })
        }
    }

    /// Pools `[width, height, channels, batch]` in windows of `size`, `stride` apart, with no padding.
    pub fn pool2d(self, pool: Pool, size: [usize; 2], stride: [usize; 2]) -> Result<Self> {
        let mut shape = self.shape();
        for axis in 0..2 {
            let window = Some(size[axis])
                .filter(|size| (1..=MAX_STEP).contains(size))
                .ok_or_else(|| invalid(format!("cannot pool in windows of {size:?}")))?;
            shape[axis] = Sliding { stride: stride[axis], ..Sliding::default() }.outputs(shape[axis], window)?;
        }
        let ([k0, k1], [s0, s1]) = (size.map(|size| size as i32), stride.map(|stride| stride as i32));
        let pool = if pool == Pool::Max { sys::GGML_OP_POOL_MAX } else { sys::GGML_OP_POOL_AVG };
        // SAFETY: the operand is contiguous `f32`, and the window fits.
        unsafe {
            self.builder.step(shape, |context| sys::ggml_pool_2d(context, self.raw, pool, k0, k1, s0, s1, 0.0, 0.0))
        }
    }
}
