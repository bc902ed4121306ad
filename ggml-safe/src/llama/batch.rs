//! The tokens that llama.cpp evaluates in one call.

use std::ptr::NonNull;

use ggml_sys as sys;

use super::Token;
use crate::{Error, Result, native};

#[derive(Debug)]
pub(super) struct Batch(NonNull<sys::llama_batch_ext>);

impl Batch {
    /// # Safety
    ///
    /// The context outlives the batch.
    pub unsafe fn new(context: NonNull<sys::llama_context>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let raw = native::call(|| unsafe { sys::try_llama_batch_ext_init(context.as_ptr()) })?;
        NonNull::new(raw).map(Self).ok_or_else(native::engine_error)
    }

    pub fn push(&mut self, sequence: sys::llama_seq_id, token: Token, position: usize, is_output: bool) -> Result<()> {
        // SAFETY: the batch is alive, and each call checks its index. A text token has one position.
        let is_added = native::call(|| unsafe {
            let index = sys::try_llama_batch_ext_add_token(self.as_ptr(), sequence, token as sys::llama_token);
            sys::llama_batch_ext_set_pos(self.as_ptr(), index, &(position as sys::llama_pos))
                && sys::llama_batch_ext_set_output_logits(self.as_ptr(), index, is_output)
        })?;
        is_added.then_some(()).ok_or_else(|| Error::Engine(format!("the batch has no room for token {token}")))
    }

    pub fn as_ptr(&self) -> *mut sys::llama_batch_ext {
        self.0.as_ptr()
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { sys::llama_batch_ext_free(self.as_ptr()) };
    }
}
