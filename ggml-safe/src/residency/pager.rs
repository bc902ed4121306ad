//! The native calls on paged buffers.

use ggml_residency::{Contents, MoveFailure, Step};
use ggml_sys as sys;

use crate::native;

/// A paged buffer, by its address. Every method needs it to be alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RawBuffer(usize);

impl RawBuffer {
    pub fn of(buffer: sys::ggml_backend_buffer_t) -> Self {
        Self(buffer.expose_provenance())
    }

    fn as_ptr(self) -> sys::ggml_backend_buffer_t {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// # Safety
    ///
    /// The buffer is alive.
    pub unsafe fn size(self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { sys::ggml_backend_buffer_get_size(self.as_ptr()) as u64 }
    }

    /// # Safety
    ///
    /// The buffer is alive.
    pub unsafe fn page_sizes(self) -> impl Iterator<Item = u64> {
        // SAFETY: the caller's promise.
        let (page, total) = unsafe {
            (sys::ggml_backend_buffer_page_size(self.as_ptr()), sys::ggml_backend_buffer_paged_size(self.as_ptr()))
        };
        (0..total).step_by(page).map(move |start| page.min(total - start) as u64)
    }

    /// # Safety
    ///
    /// The buffer is alive.
    pub unsafe fn is_sparse(self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { sys::ggml_backend_buffer_is_sparse(self.as_ptr()) }
    }

    /// # Safety
    ///
    /// The buffer is alive, and no other thread is tagging it.
    pub unsafe fn usage(self) -> sys::ggml_backend_buffer_usage {
        // SAFETY: the caller's promise.
        unsafe { sys::ggml_backend_buffer_get_usage(self.as_ptr()) }
    }

    /// # Safety
    ///
    /// The buffer is alive, and has this page.
    pub unsafe fn contents(self, page: usize) -> Contents {
        // SAFETY: the caller's promise; the flags are atomic.
        let flags = unsafe { sys::ggml_backend_buffer_page_flags(self.as_ptr(), page) }.cast_unsigned();
        Contents {
            is_dirty: flags & sys::GGML_BACKEND_PAGE_DIRTY != 0,
            is_saved: flags & sys::GGML_BACKEND_PAGE_SAVED != 0,
            has_host: flags & sys::GGML_BACKEND_PAGE_HAS_HOST != 0,
            is_backed: flags & sys::GGML_BACKEND_PAGE_BACKED != 0,
        }
    }

    /// # Safety
    ///
    /// The buffer stays alive, and no backend is using the page.
    pub unsafe fn perform(self, step: Step, page: usize) -> Result<(), MoveFailure> {
        if step == Step::CopyAndRestore {
            // SAFETY: the caller's promise. If the file cannot be read, restoring says so too.
            let _ = unsafe { self.perform(Step::Snapshot, page) };
        }
        let buffer = self.as_ptr();
        // SAFETY: the caller's promise.
        let status = native::call(|| unsafe {
            let size = sys::ggml_backend_buffer_page_size(buffer);
            match step {
                Step::Restore | Step::CopyAndRestore => sys::try_ggml_backend_buffer_restore(buffer, page * size, size),
                Step::Spill => sys::try_ggml_backend_buffer_spill(buffer, page * size, size),
                Step::Drop => sys::try_ggml_backend_buffer_drop(buffer, page * size, size),
                Step::FreeCopy => {
                    sys::ggml_backend_buffer_free_copies(buffer, page * size, size);
                    sys::GGML_STATUS_SUCCESS
                }
                Step::Snapshot => sys::try_ggml_backend_buffer_snapshot(buffer, page * size, size),
                Step::Evict => sys::try_ggml_backend_buffer_evict(buffer, page * size, size),
                Step::Discard => {
                    sys::ggml_backend_buffer_discard(buffer, page * size, size);
                    sys::GGML_STATUS_SUCCESS
                }
            }
        });
        match status {
            Ok(sys::GGML_STATUS_SUCCESS) => Ok(()),
            // C++ throws when it has no RAM, and leaves the page as it was.
            Ok(sys::GGML_STATUS_ALLOC_FAILED) | Err(_) => Err(MoveFailure::NoMemory),
            Ok(sys::GGML_STATUS_ABORTED) => Err(MoveFailure::Source),
            Ok(_) => Err(MoveFailure::Driver),
        }
    }

    /// # Safety
    ///
    /// The buffer is alive, and nothing is using it.
    pub unsafe fn discard_all(self) {
        // SAFETY: the caller's promise.
        unsafe { sys::ggml_backend_buffer_discard(self.as_ptr(), 0, usize::MAX) };
    }
}
