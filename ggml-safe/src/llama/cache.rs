//! A llama context, as safe calls on the sequences in it.

use std::ops::Range;
use std::ptr::NonNull;

use ggml_sys as sys;

use super::Token;
use super::batch::Batch;
use crate::owner::Turn;
use crate::{Result, Usage, native};

pub(super) type Sequence = sys::llama_seq_id;

/// What of a sequence is saved or loaded.
#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Whole,
    /// What cannot be truncated: recurrent state, or a sliding window.
    Checkpoint,
}

/// One sequence's tokens in a batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run<'a> {
    pub sequence: Sequence,
    pub position: usize,
    pub tokens: &'a [Token],
    /// How many of them, from the end, have an output.
    pub outputs: usize,
}

/// Logits in the context's own memory, which last until it is next used.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row(pub NonNull<f32>);

// SAFETY: whoever reads it knows that the context is not being used.
unsafe impl Send for Row {}
// SAFETY: the logits are only read through it.
unsafe impl Sync for Row {}

/// Use and drop it only inside its owner's turns.
#[derive(Debug)]
pub(super) struct Cache {
    pub raw: NonNull<sys::llama_context>,
}

// SAFETY: a llama context is tied to no thread, and each decode ends with it synchronized.
unsafe impl Send for Cache {}

impl Part {
    fn flags(self) -> sys::llama_state_seq_flags {
        match self {
            Self::Whole => sys::LLAMA_STATE_SEQ_FLAGS_NONE,
            Self::Checkpoint => sys::LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY,
        }
    }
}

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
        NonNull::new(raw).map(|raw| Self { raw }).ok_or_else(|| turn.engine_error())
    }

    pub fn memory(&self) -> sys::llama_memory_t {
        // SAFETY: the context is alive.
        unsafe { sys::llama_get_memory(self.raw.as_ptr()) }
    }

    /// The tokens that all its sequences can have together.
    pub fn cells(&self) -> usize {
        // SAFETY: the context is alive.
        unsafe { sys::llama_n_ctx(self.raw.as_ptr()) as usize }
    }

    /// With its model, as if it were full.
    pub fn usage(&self, in_ram: bool) -> Result<Usage> {
        // SAFETY: the context is alive.
        let usage = native::call(|| unsafe { sys::try_llama_get_memory_usage(self.raw.as_ptr(), in_ram) })?;
        Ok(Usage { weights: usage.weights as u64, state: usage.state as u64, compute: usage.compute as u64, pools: 0 })
    }

    /// The length of its sliding window, or zero.
    pub fn window(&self) -> usize {
        // SAFETY: the context and its model are alive.
        unsafe { sys::llama_model_n_swa(sys::llama_get_model(self.raw.as_ptr())).max(0) as usize }
    }

    /// Wholly or in part.
    pub fn is_recurrent(&self) -> bool {
        // SAFETY: the context and its model are alive.
        unsafe {
            let model = sys::llama_get_model(self.raw.as_ptr());
            sys::llama_model_is_recurrent(model) || sys::llama_model_is_hybrid(model)
        }
    }

    /// Evaluates one batch. If that fails, llama.cpp takes it out again, but cannot undo half of a recurrent update.
    pub fn decode(&mut self, turn: &Turn<'_>, runs: &[Run<'_>]) -> Result<()> {
        // SAFETY: the context is alive, and the batch ends with this call.
        let mut batch = unsafe { Batch::new(self.raw) }?;
        for run in runs {
            for (index, &token) in run.tokens.iter().enumerate() {
                batch.push(run.sequence, token, run.position + index, index + run.outputs >= run.tokens.len())?;
            }
        }
        // SAFETY: llama.cpp only reads the batch. The turn must not end with work in flight.
        let status = native::call(|| unsafe {
            let status = sys::try_llama_process(self.raw.as_ptr(), sys::LLAMA_PROCESS_TYPE_DECODE, batch.as_ptr());
            sys::llama_synchronize(self.raw.as_ptr());
            status
        });
        const ALLOCATION_FAILED: i32 = -2;
        match status {
            Ok(0) => turn.check_writes(),
            Ok(ALLOCATION_FAILED) => Err(turn.out_of_memory()),
            Ok(_) => Err(turn.engine_error()),
            Err(error) => Err(turn.explain(|| error)),
        }
    }

    /// For the token with this index in the latest batch, which had an output.
    pub fn row(&self, index: usize) -> Result<Row> {
        // SAFETY: the context is alive, and llama.cpp checks the index.
        let row = unsafe { sys::llama_get_logits_ith(self.raw.as_ptr(), index as i32) };
        NonNull::new(row).map(Row).ok_or_else(native::engine_error)
    }

    /// Removes the tokens from `length` on, and returns whether the cache is now that of the shorter sequence.
    pub fn shorten(&mut self, sequence: Sequence, length: usize) -> bool {
        // A sliding window may already have lost tokens that the shorter sequence attends to.
        let oldest_needed =
            if self.window() > 0 && length > 0 { length.saturating_sub(self.window()) as i32 } else { i32::MAX };
        // SAFETY: the context is alive and synchronized.
        unsafe { sys::llama_memory_seq_pos_min(self.memory(), sequence) <= oldest_needed && self.cut(sequence, length) }
    }

    fn cut(&mut self, sequence: Sequence, length: usize) -> bool {
        // SAFETY: the context is alive and synchronized.
        unsafe { sys::llama_memory_seq_rm(self.memory(), sequence, length as i32, -1) }
    }

    pub fn clear(&mut self) {
        // SAFETY: the context is alive and synchronized.
        unsafe { sys::llama_memory_clear(self.memory(), true) };
    }

    /// Makes these positions of one sequence a part of another too. It copies nothing.
    pub fn share(&mut self, from: Sequence, to: Sequence, positions: Range<usize>) {
        // SAFETY: the context is alive, and all its sequences are in one stream.
        unsafe { sys::llama_memory_seq_cp(self.memory(), from, to, positions.start as i32, positions.end as i32) };
    }

    pub fn ends_at(&self, sequence: Sequence, length: usize) -> bool {
        // SAFETY: the context is alive.
        unsafe { sys::llama_memory_seq_pos_max(self.memory(), sequence) + 1 == length as i32 }
    }

    pub fn state_size(&self, sequence: Sequence, part: Part) -> Result<usize> {
        // SAFETY: the context is alive.
        native::call(|| unsafe { sys::try_llama_state_seq_get_size_ext(self.raw.as_ptr(), sequence, part.flags()) })
    }

    /// Writes llama.cpp's own serialisation, which has the size above. This does not wake the device.
    pub fn save(&self, sequence: Sequence, part: Part, state: &mut [u8]) -> Result<()> {
        // SAFETY: the context is alive, and the output has the size given.
        let written = native::call(|| unsafe {
            sys::try_llama_state_seq_get_data_ext(
                self.raw.as_ptr(),
                state.as_mut_ptr(),
                state.len(),
                sequence,
                part.flags(),
            )
        })?;
        (written > 0 && written == state.len()).then_some(()).ok_or_else(native::engine_error)
    }

    /// Returns whether the sequence now ends at `length`. If not, it has to be emptied.
    pub fn load(&mut self, turn: &Turn<'_>, sequence: Sequence, part: Part, state: &[u8], length: usize) -> bool {
        // SAFETY: the context is alive, and llama.cpp checks its reads against the size.
        let read = native::call(|| unsafe {
            sys::try_llama_state_seq_set_data_ext(
                self.raw.as_ptr(),
                state.as_ptr(),
                state.len(),
                sequence,
                part.flags(),
            )
        });
        let is_loaded = read.is_ok_and(|read| read == state.len()) && self.cut(sequence, length);
        turn.check_writes().is_ok() && is_loaded && self.ends_at(sequence, length)
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its model is still alive.
        unsafe { sys::llama_free(self.raw.as_ptr()) };
    }
}
