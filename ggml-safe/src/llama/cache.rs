//! llama.cpp's context, kept in step with a count of the tokens in it.

use std::ptr::NonNull;

use ggml_sys as sys;

use super::Token;
use super::batch::Batch;
use crate::owner::Turn;
use crate::{Result, native};

pub(super) const SEQUENCE: sys::llama_seq_id = 0;

/// Use and drop it only inside its owner's turns.
#[derive(Debug)]
pub(super) struct Cache {
    pub raw: NonNull<sys::llama_context>,
    pub length: usize,
    pub evaluated: u64,
}

// SAFETY: a llama context is tied to no thread, and each decode ends with it synchronized.
unsafe impl Send for Cache {}

impl Cache {
    /// # Safety
    ///
    /// The model outlives the cache.
    pub unsafe fn new(
        model: *mut sys::llama_model,
        turn: &Turn<'_>,
        params: sys::llama_context_params,
    ) -> Result<Self> {
        // SAFETY: the caller's promise. The parameters hold no pointers.
        let raw = native::call(|| unsafe { sys::try_llama_init_from_model(model, params) })?;
        let raw = NonNull::new(raw).ok_or_else(|| turn.engine_error())?;
        Ok(Self { raw, length: 0, evaluated: 0 })
    }

    pub fn memory(&self) -> sys::llama_memory_t {
        // SAFETY: the context is alive.
        unsafe { sys::llama_get_memory(self.raw.as_ptr()) }
    }

    pub fn truncate(&mut self, length: usize) {
        if length >= self.length {
            return;
        }
        // SAFETY: the context and its model are alive.
        let is_kept = unsafe {
            let window = sys::llama_model_n_swa(sys::llama_get_model(self.raw.as_ptr()));
            // A sliding window may already have lost tokens that the shorter sequence attends to.
            let oldest_needed = if window > 0 { (length as i32 - window).max(0) } else { i32::MAX };
            sys::llama_memory_seq_pos_min(self.memory(), SEQUENCE) <= oldest_needed
                && sys::llama_memory_seq_rm(self.memory(), SEQUENCE, length as i32, -1)
        };
        if is_kept { self.length = length } else { self.clear() }
    }

    pub fn clear(&mut self) {
        // SAFETY: the context is alive and synchronized.
        unsafe { sys::llama_memory_clear(self.memory(), true) };
        self.length = 0;
    }

    pub fn extend(&mut self, turn: &Turn<'_>, tokens: &[Token]) -> Result<()> {
        // SAFETY: the context is alive.
        let batch = unsafe { sys::llama_n_batch(self.raw.as_ptr()) } as usize;
        for (index, chunk) in tokens.chunks(batch).enumerate() {
            let done = index * batch;
            turn.checkpoint(done as f32 / tokens.len() as f32)?;
            self.decode(turn, chunk, tokens.len() - 1 - done)?;
        }
        Ok(())
    }

    /// Evaluates one batch, with outputs for the tokens from `first_output` on.
    pub fn decode(&mut self, turn: &Turn<'_>, tokens: &[Token], first_output: usize) -> Result<()> {
        // SAFETY: the context is alive, and the batch ends with this call.
        let mut batch = unsafe { Batch::new(self.raw) }?;
        for (index, &token) in tokens.iter().enumerate() {
            batch.push(SEQUENCE, token, self.length + index, index >= first_output)?;
        }
        // SAFETY: the batch is this context's, and the tokens fit the context.
        let status = native::call(|| unsafe {
            let status = sys::try_llama_process(self.raw.as_ptr(), sys::LLAMA_PROCESS_TYPE_DECODE, batch.as_ptr());
            sys::llama_synchronize(self.raw.as_ptr());
            status
        });
        const ALLOCATION_FAILED: i32 = -2;
        let error = match status {
            Ok(0) => {
                self.length += tokens.len();
                self.evaluated += tokens.len() as u64;
                return Ok(());
            }
            Ok(ALLOCATION_FAILED) => turn.out_of_memory(),
            Ok(_) => native::engine_error(),
            Err(exception) => turn.explain(|| exception),
        };
        self.recover();
        Err(error)
    }

    /// llama.cpp takes a failed batch out again, but cannot undo half of a recurrent update.
    fn recover(&mut self) {
        // SAFETY: the context and its model are alive.
        let is_intact = unsafe {
            let model = sys::llama_get_model(self.raw.as_ptr());
            !sys::llama_model_is_recurrent(model)
                && !sys::llama_model_is_hybrid(model)
                && sys::llama_memory_seq_pos_max(self.memory(), SEQUENCE) + 1 == self.length as i32
        };
        if !is_intact {
            self.clear();
        }
    }

    /// llama.cpp's own serialisation. Reading it does not wake the device.
    pub fn save(&self) -> Result<Vec<u8>> {
        // SAFETY: the context is alive, and the output has the size given.
        native::call(|| unsafe {
            let mut state = vec![0; sys::try_llama_state_seq_get_size(self.raw.as_ptr(), SEQUENCE)];
            let written =
                sys::try_llama_state_seq_get_data(self.raw.as_ptr(), state.as_mut_ptr(), state.len(), SEQUENCE);
            (written > 0 && written == state.len()).then_some(state)
        })?
        .ok_or_else(native::engine_error)
    }

    /// Takes what [`Self::save`] gave for `length` tokens. If llama.cpp refuses it, the cache is empty.
    pub fn load(&mut self, turn: &Turn<'_>, state: &[u8], length: usize) {
        self.clear();
        // SAFETY: the context is alive, and llama.cpp checks its reads against the size.
        let is_loaded = native::call(|| unsafe {
            sys::try_llama_state_seq_set_data(self.raw.as_ptr(), state.as_ptr(), state.len(), SEQUENCE) == state.len()
                && sys::llama_memory_seq_pos_max(self.memory(), SEQUENCE) + 1 == length as i32
        });
        if turn.check_writes().is_ok() && matches!(is_loaded, Ok(true)) { self.length = length } else { self.clear() }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its model is still alive.
        unsafe { sys::llama_free(self.raw.as_ptr()) };
    }
}
