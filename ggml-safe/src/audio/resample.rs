//! Resampling one channel to 16 kHz, block by block, with the filter's delay taken out.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Indexing, Resampler as _, WindowFunction};

use super::Audio;

/// At every usual rate this is an even number of frames, so the filter's delay of half a block is
/// a whole number of samples.
const BLOCK_MILLISECONDS: usize = 80;

pub(super) struct Resampler {
    /// `None` at 16 kHz, where the samples pass unchanged.
    filter: Option<Fft<f32>>,
    block_frames: usize,
    /// Output samples still to be dropped because they come before the first input sample.
    delay: usize,
}

impl Resampler {
    pub(super) fn new(sample_rate: u32) -> Self {
        let (from, to) = (sample_rate as usize, Audio::SAMPLE_RATE as usize);
        let wanted = from * BLOCK_MILLISECONDS / 1000;
        let filter = (from != to).then(|| {
            let (sub_blocks, channels, window) = (1, 1, WindowFunction::BlackmanHarris2);
            Fft::new_custom(from, to, wanted, sub_blocks, channels, window, FixedSync::Both)
                .expect("a checked sample rate is not zero")
        });
        Self {
            block_frames: filter.as_ref().map_or(wanted, Fft::input_frames_next),
            delay: filter.as_ref().map_or(0, Fft::output_delay),
            filter,
        }
    }

    /// How many samples [`push`](Self::push) takes at a time.
    pub(super) fn block_frames(&self) -> usize {
        self.block_frames
    }

    /// Resamples one block onto the end of `output`. A short block ends the input: what follows
    /// it is taken to be silence.
    pub(super) fn push(&mut self, block: &[f32], output: &mut Vec<f32>) {
        let Some(filter) = &mut self.filter else {
            output.extend_from_slice(block);
            return;
        };
        let input = InterleavedSlice::new(block, 1, block.len()).expect("one channel fits exactly");
        let indexing = Indexing { partial_len: Some(block.len()), ..Indexing::default() };
        let resampled =
            filter.process(&input, Some(&indexing)).expect("the filter was made for one channel").take_data();
        let early = self.delay.min(resampled.len());
        self.delay -= early;
        output.extend_from_slice(&resampled[early..]);
    }
}
