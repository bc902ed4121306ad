//! Arithmetic and changes of shape. Every result is contiguous, so no kernel meets a stride.

use std::ops::Range;

use ggml_sys as sys;

use super::arena::checked_shape;
use super::builder::Node;
use super::invalid;
use crate::Result;

macro_rules! elementwise {
    ($($name:ident = $native:ident, $doc:literal;)*) => {$(
        #[doc = $doc]
        pub fn $name(self) -> Result<Self> {
            // SAFETY: the operand is contiguous `f32`.
            unsafe { self.builder.step(self.shape(), |context| sys::$native(context, self.raw)) }
        }
    )*};
}

macro_rules! broadcasting {
    ($($name:ident = $native:ident, $doc:literal;)*) => {$(
        #[doc = concat!($doc, " `other` is repeated to fill the shape, so each of its extents must divide this one's.")]
        #[allow(clippy::should_implement_trait, reason = "it can fail")]
        pub fn $name(self, other: Self) -> Result<Self> {
            if !self.shape().iter().zip(other.shape()).all(|(extent, other)| extent % other == 0) {
                return Err(invalid(format!("cannot {} {:?} and {:?}", stringify!($name), self.shape(), other.shape())));
            }
            // SAFETY: both are contiguous `f32`, and the second repeats into the first.
            unsafe { self.builder.step(self.shape(), |context| sys::$native(context, self.raw, other.raw)) }
        }
    )*};
}

impl<'b, 'g> Node<'b, 'g> {
    elementwise! {
        relu = ggml_relu, "The rectifier.";
        gelu = ggml_gelu_erf, "The Gaussian error linear unit, in its exact form.";
        silu = ggml_silu, "Each value times its sigmoid.";
        sigmoid = ggml_sigmoid, "The logistic function.";
        tanh = ggml_tanh, "The hyperbolic tangent.";
        exp = ggml_exp, "The exponential.";
        ln = ggml_log, "The natural logarithm.";
        sqrt = ggml_sqrt, "The square root.";
    }

    broadcasting! {
        add = ggml_add, "Adds.";
        sub = ggml_sub, "Subtracts.";
        mul = ggml_mul, "Multiplies element by element.";
        div = ggml_div, "Divides.";
    }

    /// Multiplies by a number.
    pub fn scale(self, factor: f32) -> Result<Self> {
        // SAFETY: the operand is contiguous `f32`.
        unsafe { self.builder.step(self.shape(), |context| sys::ggml_scale(context, self.raw, factor)) }
    }

    /// The sum of each row.
    pub fn sum_rows(self) -> Result<Self> {
        let [_, rows, matrices, batches] = self.shape();
        // SAFETY: the operand is contiguous `f32`.
        unsafe { self.builder.step([1, rows, matrices, batches], |context| sys::ggml_sum_rows(context, self.raw)) }
    }

    /// The position of the greatest value in each row of a matrix.
    pub fn argmax(self) -> Result<Node<'b, 'g, i32>> {
        let [_, rows, 1, 1] = self.shape() else {
            return Err(invalid(format!("argmax takes a matrix, and not {:?}", self.shape())));
        };
        // SAFETY: the operand is a contiguous `f32` matrix.
        unsafe { self.builder.step([rows, 1, 1, 1], |context| sys::ggml_argmax(context, self.raw)) }
    }

    /// The same values in another shape.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        let shape = checked_shape(shape)?;
        if shape.iter().product::<usize>() != self.shape().iter().product::<usize>() {
            return Err(invalid(format!("cannot reshape {:?} to {shape:?}", self.shape())));
        }
        let [columns, rows, matrices, batches] = shape.map(|extent| extent as i64);
        // SAFETY: the operand is contiguous, with as many elements.
        unsafe {
            self.builder
                .step(shape, |context| sys::ggml_reshape_4d(context, self.raw, columns, rows, matrices, batches))
        }
    }

    /// Reorders the axes: the result's axis `i` is this one's `axes[i]`.
    pub fn permute(self, axes: [usize; 4]) -> Result<Self> {
        // ggml wants to know where each axis goes.
        let [Some(first), Some(second), Some(third), Some(fourth)] =
            [0, 1, 2, 3].map(|axis| axes.iter().position(|&source| source == axis).map(|to| to as i32))
        else {
            return Err(invalid(format!("{axes:?} is not an order of the axes 0 to 3")));
        };
        let make = |context| {
            // SAFETY: the axes are distinct and in range.
            unsafe { sys::ggml_cont(context, sys::ggml_permute(context, self.raw, first, second, third, fourth)) }
        };
        // SAFETY: as above.
        unsafe { self.builder.step(axes.map(|axis| self.shape()[axis]), make) }
    }

    /// Swaps rows and columns.
    pub fn transpose(self) -> Result<Self> {
        self.permute([1, 0, 2, 3])
    }

    /// A range along one axis.
    pub fn slice(self, axis: usize, range: Range<usize>) -> Result<Self> {
        let mut shape = self.shape();
        if range.is_empty() || shape.get(axis).is_none_or(|&extent| range.end > extent) {
            return Err(invalid(format!("{range:?} along axis {axis} is not a part of {shape:?}")));
        }
        shape[axis] = range.len();
        let [columns, rows, matrices, batches] = shape.map(|extent| extent as i64);
        // SAFETY: the view has the operand's strides, and lies within it.
        unsafe {
            let strides = (*self.raw).nb;
            self.builder.step(shape, |context| {
                let view = sys::ggml_view_4d(
                    context,
                    self.raw,
                    columns,
                    rows,
                    matrices,
                    batches,
                    strides[1],
                    strides[2],
                    strides[3],
                    range.start * strides[axis],
                );
                sys::ggml_cont(context, view)
            })
        }
    }

    /// Appends `other` along one axis. The other extents must be equal.
    pub fn concat(self, other: Self, axis: usize) -> Result<Self> {
        let mut shape = self.shape();
        if axis >= 4 || (0..4).any(|index| index != axis && shape[index] != other.shape()[index]) {
            return Err(invalid(format!("cannot join {shape:?} and {:?} along axis {axis}", other.shape())));
        }
        shape[axis] += other.shape()[axis];
        // SAFETY: both are contiguous `f32`, and agree on the other axes.
        unsafe { self.builder.step(shape, |context| sys::ggml_concat(context, self.raw, other.raw, axis as i32)) }
    }
}
