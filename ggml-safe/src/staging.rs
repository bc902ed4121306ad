//! RAM for copies to and from the device.

use std::{ptr, slice};

use ggml_sys as sys;

use crate::{Error, Gpu, Result, host};

/// The memory that the device copies fastest from.
#[derive(Debug)]
pub(crate) struct Staging {
    buffer: sys::ggml_backend_buffer_t,
    /// Freeing the buffer uses its device.
    #[cfg_attr(not(feature = "llama"), allow(dead_code))]
    gpu: Gpu,
}

// SAFETY: it is plain memory, which only `&mut self` changes.
unsafe impl Send for Staging {}
// SAFETY: as for `Send`.
unsafe impl Sync for Staging {}

impl Staging {
    pub fn new(gpu: &Gpu, size: usize) -> Result<Self> {
        // SAFETY: the device is alive, and the new buffer is cleared before it is read.
        unsafe {
            let pinned = sys::ggml_backend_dev_host_buffer_type(gpu.as_ptr());
            let kind = if pinned.is_null() { sys::ggml_backend_cpu_buffer_type() } else { pinned };
            let buffer = ptr::NonNull::new(sys::ggml_backend_buft_alloc_buffer(kind, size));
            let buffer =
                buffer.ok_or_else(|| Error::OutOfHostMemory { needed: size as u64, available: host::memory().free })?;
            sys::ggml_backend_buffer_clear(buffer.as_ptr(), 0);
            Ok(Self { buffer: buffer.as_ptr(), gpu: gpu.clone() })
        }
    }

    #[cfg(feature = "llama")]
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    #[cfg(feature = "llama")]
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: it is an initialised host buffer of that size.
        unsafe {
            slice::from_raw_parts(
                sys::ggml_backend_buffer_get_base(self.buffer).cast(),
                sys::ggml_backend_buffer_get_size(self.buffer),
            )
        }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it is an initialised host buffer of that size, and ours alone.
        unsafe {
            slice::from_raw_parts_mut(
                sys::ggml_backend_buffer_get_base(self.buffer).cast(),
                sys::ggml_backend_buffer_get_size(self.buffer),
            )
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: it is ours, and each copy from it has finished.
        unsafe { sys::ggml_backend_buffer_free(self.buffer) };
    }
}
