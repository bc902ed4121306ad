//! A ggml context, which holds the descriptions of tensors and no data.

use std::ptr::{self, NonNull};

use ggml_sys as sys;

use super::invalid;
use crate::{Result, native};

/// Kernels index with 32 bits.
const MAX_ELEMENTS: usize = 1 << 30;
/// CUDA's limit on the blocks along a grid's second and third axes.
const MAX_MATRICES: usize = 65_535;

/// Four extents, the row length first.
pub(super) type Shape = [usize; 4];

/// Pads a shape with ones, and refuses one that kernels cannot handle.
pub(super) fn checked_shape(extents: &[usize]) -> Result<Shape> {
    let elements = extents.iter().try_fold(1_usize, |product, &extent| product.checked_mul(extent));
    let shape: Shape = std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1));
    if !(1..=4).contains(&extents.len())
        || !elements.is_some_and(|elements| (1..=MAX_ELEMENTS).contains(&elements))
        || shape[2] * shape[3] > MAX_MATRICES
    {
        return Err(invalid(format!(
            "the shape {extents:?} must have 1 to 4 extents, 1 to 2^30 elements and at most {MAX_MATRICES} matrices"
        )));
    }
    Ok(shape)
}

#[derive(Debug)]
pub(super) struct Arena(NonNull<sys::ggml_context>);

// SAFETY: it is plain memory, which changes only while one thread builds a buffer or a graph in it.
unsafe impl Send for Arena {}
// SAFETY: as for `Send`.
unsafe impl Sync for Arena {}

impl Arena {
    /// With room for this many tensors, and `extra` bytes.
    pub fn new(tensors: usize, extra: usize) -> Result<Self> {
        // SAFETY: ggml allocates the memory itself.
        let raw = native::call(|| unsafe {
            sys::try_ggml_init(sys::ggml_init_params {
                mem_size: tensors * sys::ggml_tensor_overhead() + extra,
                mem_buffer: ptr::null_mut(),
                no_alloc: true,
            })
        })?;
        NonNull::new(raw).map(Self).ok_or_else(native::engine_error)
    }

    pub fn as_ptr(&self) -> *mut sys::ggml_context {
        self.0.as_ptr()
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: it is ours, and whatever points into it holds its owner.
        unsafe { sys::ggml_free(self.as_ptr()) };
    }
}
