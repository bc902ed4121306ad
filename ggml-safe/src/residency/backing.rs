//! Lets ggml read a buffer's pages from their files again.

use std::ffi::c_void;
use std::sync::Arc;

use ggml_residency::Refusal;
use ggml_sys as sys;

use super::pager::RawBuffer;
use super::{Residency, calls};
use crate::native;
use crate::source::Source;

#[derive(Debug)]
pub(super) struct Backing {
    pub source: Source,
    /// Its address. It outlives every buffer.
    residency: usize,
}

impl Residency {
    /// # Safety
    ///
    /// The buffer is alive, and holds what the source does.
    pub unsafe fn set_source(&self, buffer: sys::ggml_backend_buffer_t, source: Source) {
        // Nothing ever leaves unified memory.
        if self.layout.is_unified {
            return;
        }
        let backing = Arc::new(Backing { source, residency: std::ptr::from_ref(self).expose_provenance() });
        let data = Arc::as_ptr(&backing).cast_mut().cast();
        self.with_books(|books| books.keep_backing(RawBuffer::of(buffer), backing));
        // SAFETY: the books keep the data until the buffer is freed.
        unsafe { sys::ggml_backend_buffer_set_source(buffer, Some(read), data) };
    }
}

unsafe extern "C" fn read(data: *mut c_void, start: usize, block: *mut c_void, size: usize) -> bool {
    // SAFETY: ggml passes the data back, with a block of that size.
    let (backing, block) = unsafe { (&*data.cast::<Backing>(), std::slice::from_raw_parts_mut(block.cast(), size)) };
    native::callback(false, || {
        let Err(error) = backing.source.read(start, block) else {
            return true;
        };
        // SAFETY: the buffer is alive, and so is the residency.
        let residency = unsafe { &*std::ptr::with_exposed_provenance::<Residency>(backing.residency) };
        let (path, reason) = backing.source.explain(&error);
        tracing::error!("{}: {reason}", path.display());
        residency.with_books(|books| books.source_error = (path, reason));
        // A call that reads the tensor itself gets zeros, and so has to fail.
        if let Some(frame) = calls::current(residency) {
            frame.lost_write.set(Some(Refusal::Source));
        }
        false
    })
}
