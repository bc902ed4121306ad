//! Whisper's encoder and decoder, as safe calls inside a turn.

use std::ops::Range;
use std::ptr;

use ggml_sys as sys;

use super::Whisper;
use super::model::computed;
use super::vocabulary::Token;
use crate::owner::Turn;
use crate::{Result, native};

/// The most rows in a step, which is as many as a GPU multiplies by its fastest kernels.
pub(super) const MOST_ROWS: usize = 8;
/// The cache of tokens has a multiple of this many cells.
const CELL_BLOCK: usize = 256;

/// A sequence of tokens about one window. A clone shares their cells.
#[derive(Clone, Debug)]
pub(super) struct Row {
    pub window: usize,
    cells: Vec<i32>,
}

/// What to read of a step.
pub(super) enum Output<'a> {
    Nothing,
    /// For [`Decoder::logits`]. Each row must get one token.
    Logits,
    /// For one row: where each head attends among the first of the encoder's outputs, for each token.
    Attention {
        heads: &'a [sys::whisper_ahead],
        ticks: usize,
        into: &'a mut [f32],
    },
}

/// When it is dropped, the caches return to the size that they have for one window.
pub(super) struct Decoder<'a, 'b> {
    pub whisper: &'a Whisper,
    turn: &'a Turn<'b>,
    logits: &'a mut [f32],
    windows: usize,
    /// How many cells the cache has, and those of them that the present rows can still take.
    capacity: usize,
    free: Range<usize>,
    /// The fraction of the work that is reported as done.
    pub done: f32,
}

impl Row {
    pub fn new(window: usize) -> Self {
        Self { window, cells: Vec::new() }
    }
}

impl<'a, 'b> Decoder<'a, 'b> {
    /// `logits` has room for [`MOST_ROWS`]. No use of it may need more than `cells`.
    pub fn new(
        whisper: &'a Whisper,
        turn: &'a Turn<'b>,
        logits: &'a mut [f32],
        windows: usize,
        cells: usize,
    ) -> Result<Self> {
        assert!(logits.len() >= MOST_ROWS * whisper.vocabulary.size);
        let decoder =
            Self { whisper, turn, logits, windows, capacity: whisper.capacity_for(cells), free: 0..0, done: 0.0 };
        whisper.resize(turn, windows, decoder.capacity).map(|()| decoder)
    }

    pub fn encode(&mut self, window: usize, samples: &[f32]) -> Result<()> {
        assert!(window < self.windows);
        self.whisper.set_sound(samples)?;
        self.turn.between_graphs(self.done)?;
        let ((model, state), threads) = (self.whisper.as_ptrs(), self.whisper.threads);
        // SAFETY: the state holds a spectrogram, has that window, and is ours alone.
        computed(self.turn, || unsafe { sys::try_whisper_encode_window(model, state, window as i32, threads) })
    }

    /// Forgets all rows, and sets cells aside for the next. Their number stays the same, so the graph does too.
    pub fn begin(&mut self, cells: usize) {
        self.free = 0..cells.next_multiple_of(CELL_BLOCK);
        assert!(self.free.end <= self.capacity);
    }

    /// Gives each row an equal share of the tokens. The rows' windows are consecutive, with equally many for each.
    pub fn feed(&mut self, rows: &mut [Row], tokens: &[Token], output: Output<'_>) -> Result<()> {
        let (n_cells, whisper) = (self.free.end, self.whisper);
        let (first, last) = (rows[0].window, rows[rows.len() - 1].window);
        let (mut positions, mut cells) = (Vec::new(), Vec::new());
        let mut mask = vec![f32::NEG_INFINITY; tokens.len() * n_cells];
        for (index, seen) in mask.chunks_mut(n_cells).enumerate() {
            let (row, cell) =
                (&mut rows[index * rows.len() / tokens.len()], self.free.next().expect("they were counted"));
            assert!(row.cells.len() < whisper.most_tokens && (tokens[index] as usize) < whisper.vocabulary.size);
            positions.push(row.cells.len() as i32);
            cells.push(cell as i32);
            row.cells.push(cell as i32);
            row.cells.iter().for_each(|&cell| seen[cell as usize] = 0.0);
        }
        let mut step = sys::whisper_step {
            n_tokens: tokens.len() as i32,
            tokens: tokens.as_ptr().cast(),
            positions: positions.as_ptr(),
            cells: cells.as_ptr(),
            n_cells: n_cells as i32,
            mask: mask.as_ptr(),
            first_window: first as i32,
            n_windows: (last + 1 - first) as i32,
            logits: ptr::null_mut(),
            heads: sys::whisper_aheads { n_heads: 0, heads: ptr::null() },
            n_frames: 0,
            attention: ptr::null_mut(),
        };
        match output {
            Output::Nothing => {}
            Output::Logits => step.logits = self.logits[..tokens.len() * whisper.vocabulary.size].as_mut_ptr(),
            Output::Attention { heads, ticks, into } => {
                step.heads = sys::whisper_aheads { n_heads: heads.len(), heads: heads.as_ptr() };
                (step.n_frames, step.attention) =
                    (ticks as i32, into[..heads.len() * tokens.len() * ticks].as_mut_ptr());
            }
        }
        self.turn.between_graphs(self.done)?;
        let (model, state) = whisper.as_ptrs();
        // SAFETY: the tokens, positions and cells are in range, the heads and ticks are the model's, and each array
        // has the length that the step gives it.
        computed(self.turn, || unsafe { sys::try_whisper_decode_step(model, state, &step, whisper.threads) })
    }

    pub fn logits(&self, row: usize) -> &[f32] {
        &self.logits[row * self.whisper.vocabulary.size..][..self.whisper.vocabulary.size]
    }
}

impl Drop for Decoder<'_, '_> {
    fn drop(&mut self) {
        // If this fails, the next call makes the caches.
        let _ = self.whisper.resize(self.turn, 1, self.whisper.capacity_for(0));
    }
}

impl Whisper {
    /// The size of a cache of tokens that has this many cells, and no fewer than a new one.
    pub(super) fn capacity_for(&self, cells: usize) -> usize {
        cells.max(self.most_tokens).next_multiple_of(CELL_BLOCK)
    }

    fn resize(&self, turn: &Turn<'_>, windows: usize, cells: usize) -> Result<()> {
        let (model, state) = self.as_ptrs();
        // SAFETY: the state is ours alone, and the cells come from `capacity_for`.
        computed(turn, || unsafe { sys::try_whisper_resize_state(model, state, windows as i32, cells as i32) })
    }

    /// Gives the encoder the first 30 seconds of these samples.
    pub(super) fn set_sound(&self, samples: &[f32]) -> Result<()> {
        let ((model, state), rows, columns) = (self.as_ptrs(), self.mel.of(samples), super::mel::COLUMNS);
        // SAFETY: the spectrogram has the size given and the model's bands, and the state is ours alone.
        native::call(|| unsafe {
            sys::try_whisper_set_mel_with_state(
                model,
                state,
                rows.as_ptr(),
                columns as i32,
                (rows.len() / columns) as i32,
            )
        })
        .map(drop)
    }
}
