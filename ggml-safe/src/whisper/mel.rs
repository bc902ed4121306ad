//! The log-mel spectrogram that whisper's encoder reads.

use std::f32::consts::TAU;
use std::fmt;
use std::sync::Arc;

use ggml_sys as sys;
use realfft::{RealFftPlanner, RealToComplex};

const SPAN: usize = sys::WHISPER_N_FFT as usize;
const HOP: usize = sys::WHISPER_HOP_LENGTH as usize;
pub(super) const FREQUENCY_BINS: usize = SPAN / 2 + 1;
/// The columns of a window.
pub(super) const COLUMNS: usize = (sys::WHISPER_CHUNK_SIZE * sys::WHISPER_SAMPLE_RATE) as usize / HOP;
/// In powers of ten: the least energy, and the range that is kept below the greatest.
const FLOOR: f32 = -10.0;
const RANGE: f32 = 8.0;

pub(super) struct Mel {
    /// Each band's first bin, and its weights from there.
    bands: Vec<(usize, Vec<f32>)>,
    hann: [f32; SPAN],
    fft: Arc<dyn RealToComplex<f32>>,
}

impl Mel {
    /// `filters` has a weight for each bin of each band.
    pub fn new(filters: &[f32]) -> Self {
        let band = |weights: &[f32]| {
            let end = weights.iter().rposition(|&weight| weight != 0.0).map_or(0, |last| last + 1);
            let first = weights[..end].iter().take_while(|&&weight| weight == 0.0).count();
            (first, weights[first..end].to_vec())
        };
        Self {
            bands: filters.chunks(FREQUENCY_BINS).map(band).collect(),
            hann: std::array::from_fn(|index| 0.5 - 0.5 * (TAU * index as f32 / SPAN as f32).cos()),
            fft: RealFftPlanner::new().plan_fft_forward(SPAN),
        }
    }

    /// One row for each band, for the first 30 seconds. Silence follows a shorter recording.
    pub fn of(&self, samples: &[f32]) -> Vec<f32> {
        let mirrored = (1..=SPAN / 2).rev().map(|index| samples.get(index).unwrap_or(&0.0));
        let padded = Vec::from_iter(mirrored.chain(samples.iter().take(COLUMNS * HOP)).chain(&[0.0; SPAN]).copied());
        let (mut input, mut spectrum, mut scratch) =
            (self.fft.make_input_vec(), self.fft.make_output_vec(), self.fft.make_scratch_vec());
        let (mut rows, mut greatest) = (vec![FLOOR; self.bands.len() * COLUMNS], FLOOR);
        for (column, span) in padded.windows(SPAN).step_by(HOP).take(COLUMNS).enumerate() {
            input.iter_mut().zip(span).zip(&self.hann).for_each(|((slot, sample), weight)| *slot = sample * weight);
            self.fft.process_with_scratch(&mut input, &mut spectrum, &mut scratch).expect("the plan made the buffers");
            for (row, (first, weights)) in rows.chunks_mut(COLUMNS).zip(&self.bands) {
                let energies = spectrum[*first..].iter().zip(weights).map(|(bin, weight)| bin.norm_sqr() * weight);
                row[column] = energies.sum::<f32>().log10().max(FLOOR);
                greatest = greatest.max(row[column]);
            }
        }
        rows.iter_mut().for_each(|value| *value = (value.max(greatest - RANGE) + 4.0) / 4.0);
        rows
    }
}

impl fmt::Debug for Mel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mel").field("bands", &self.bands.len()).finish_non_exhaustive()
    }
}
