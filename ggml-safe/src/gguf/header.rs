//! The native GGUF header that the reader and the writer share.

use std::ffi::CString;
use std::path::Path;
use std::ptr::NonNull;

use ggml_sys as sys;

use crate::{DType, Error, Result, native};

pub(super) const MAX_DIMS: usize = sys::GGML_MAX_DIMS as usize;

/// What a GGUF header says about one tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The tensor's name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its extents in ggml's order: the row length first, and 1 for each unused dimension.
    pub shape: [usize; MAX_DIMS],
    /// Where its data starts, in bytes from the start of the file.
    pub offset: u64,
    /// The length of its data in bytes.
    pub size: usize,
}

/// An owned `gguf_context` that holds no tensor data.
#[derive(Debug)]
pub(super) struct Header(NonNull<sys::gguf_context>);

// SAFETY: the context is plain heap data with no tie to a thread.
unsafe impl Send for Header {}
// SAFETY: ggml's getters only read, and the setters are reached only through `&mut Header`.
unsafe impl Sync for Header {}

impl Header {
    pub(super) fn empty() -> Self {
        // SAFETY: the call has no preconditions.
        Self(NonNull::new(unsafe { sys::gguf_init_empty() }).expect("`new` never returns null"))
    }

    pub(super) fn parse(path: &Path) -> Result<Self> {
        let c_path = native::c_path(path)?;
        let params = sys::gguf_init_params { no_alloc: true, ctx: std::ptr::null_mut() };
        // SAFETY: the path is a C string, and without a context ggml reads no tensor data.
        let context = native::call(|| unsafe { sys::gguf_init_from_file(c_path.as_ptr(), params) })?;
        NonNull::new(context).map(Self).ok_or_else(|| {
            Error::invalid_file(path, format!("the GGUF header is cut short or damaged ({})", native::logged_error()))
        })
    }

    pub(super) fn as_ptr(&self) -> *const sys::gguf_context {
        self.0.as_ptr()
    }

    pub(super) fn as_mut_ptr(&mut self) -> *mut sys::gguf_context {
        self.0.as_ptr()
    }

    /// Every tensor in file order, given where the file's data section starts.
    pub(super) fn tensors(&self, data_start: u64) -> Vec<TensorInfo> {
        let context = self.as_ptr();
        // SAFETY: the context is live.
        let count = unsafe { sys::gguf_get_n_tensors(context) };
        // SAFETY: `id` is below the count, and a tensor always has a name and `MAX_DIMS` extents.
        let describe = |id| unsafe {
            let extents = sys::gguf_get_tensor_ne(context, id).cast::<[i64; MAX_DIMS]>();
            TensorInfo {
                name: native::string(sys::gguf_get_tensor_name(context, id)),
                dtype: DType::from_id(sys::gguf_get_tensor_type(context, id))
                    .expect("ggml refuses the types that it has removed"),
                shape: extents.read().map(|extent| extent as usize),
                offset: data_start.saturating_add(sys::gguf_get_tensor_offset(context, id) as u64),
                size: sys::gguf_get_tensor_size(context, id),
            }
        };
        (0..count).map(describe).collect()
    }
}

impl Drop for Header {
    fn drop(&mut self) {
        // SAFETY: the context is owned, and nothing borrowed from it outlives `self`.
        unsafe { sys::gguf_free(self.as_mut_ptr()) }
    }
}

pub(super) fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::InvalidArgument(format!("{text:?} contains a NUL character")))
}
