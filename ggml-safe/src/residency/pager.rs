//! The native calls that residency makes.

use ggml_sys as sys;

use super::planner::Action;
use super::table::{BufferId, Contents, Kind, PageId};

impl BufferId {
    pub fn of(buffer: sys::ggml_backend_buffer_t) -> Self {
        Self(buffer.expose_provenance())
    }

    fn raw(self) -> sys::ggml_backend_buffer_t {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// # Safety
    ///
    /// The buffer is alive.
    pub unsafe fn page_sizes(self) -> impl Iterator<Item = u64> {
        // SAFETY: the caller's promise.
        let (page, total) = unsafe {
            (sys::ggml_backend_buffer_page_size(self.raw()), sys::ggml_backend_buffer_paged_size(self.raw()))
        };
        (0..total).step_by(page).map(move |start| page.min(total - start) as u64)
    }

    /// Usage is tagged after allocation, so it is only known later.
    ///
    /// # Safety
    ///
    /// The buffer is alive, and no other thread is tagging it.
    pub unsafe fn kind(self, state_is_cache: bool) -> Kind {
        // SAFETY: the caller's promise.
        match unsafe { sys::ggml_backend_buffer_get_usage(self.raw()) } {
            sys::GGML_BACKEND_BUFFER_USAGE_WEIGHTS => Kind::Weights,
            sys::GGML_BACKEND_BUFFER_USAGE_COMPUTE => Kind::Compute,
            _ if state_is_cache => Kind::Cache,
            _ => Kind::State,
        }
    }
}

impl PageId {
    /// # Safety
    ///
    /// The buffer is alive.
    pub unsafe fn contents(self) -> Contents {
        // SAFETY: the caller's promise; the flags are atomic.
        let flags = unsafe { sys::ggml_backend_buffer_page_flags(self.buffer.raw(), self.index) }.cast_unsigned();
        Contents {
            dirty: flags & sys::GGML_BACKEND_PAGE_DIRTY != 0,
            saved: flags & sys::GGML_BACKEND_PAGE_SAVED != 0,
            has_host: flags & sys::GGML_BACKEND_PAGE_HAS_HOST != 0,
        }
    }

    /// # Safety
    ///
    /// The buffer stays alive, and no backend is using the page.
    pub unsafe fn perform(self, action: Action) -> sys::ggml_status {
        let buffer = self.buffer.raw();
        // SAFETY: the caller's promise.
        unsafe {
            let size = sys::ggml_backend_buffer_page_size(buffer);
            let offset = self.index * size;
            match action {
                Action::Restore => sys::ggml_backend_buffer_restore(buffer, offset, size),
                Action::Snapshot => sys::ggml_backend_buffer_snapshot(buffer, offset, size),
                Action::Evict => sys::ggml_backend_buffer_evict(buffer, offset, size),
                Action::Discard => {
                    sys::ggml_backend_buffer_discard(buffer, offset, size);
                    sys::GGML_STATUS_SUCCESS
                }
            }
        }
    }
}
