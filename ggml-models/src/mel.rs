//! Whisper's mel filter bank, which whisper.cpp reads from the model file.

/// The frequencies of a 400-sample Fourier transform, from zero to half the sample rate.
pub(super) const FREQUENCY_BINS: usize = 201;
const HIGHEST_HZ: f64 = 8000.0;

// Slaney's mel scale is linear up to a knee, then grows 6.4 times in 27 mels.
const KNEE_HZ: f64 = 1000.0;
const KNEE_MEL: f64 = 15.0;
const GROWTH: f64 = 6.4;
const MELS_PER_GROWTH: f64 = 27.0;

fn mel_to_hz(mel: f64) -> f64 {
    if mel < KNEE_MEL { KNEE_HZ * mel / KNEE_MEL } else { KNEE_HZ * GROWTH.powf((mel - KNEE_MEL) / MELS_PER_GROWTH) }
}

/// One row of [`FREQUENCY_BINS`] weights per band: triangles of equal area, evenly spaced in mels.
pub(super) fn filter_bank(bands: usize) -> Vec<f32> {
    let highest_mel = KNEE_MEL + MELS_PER_GROWTH * (HIGHEST_HZ / KNEE_HZ).log(GROWTH);
    let corner = |index: usize| mel_to_hz(highest_mel * index as f64 / (bands + 1) as f64);
    let triangle = |band: usize| {
        let [low, peak, high] = [band, band + 1, band + 2].map(corner);
        (0..FREQUENCY_BINS).map(move |bin| {
            let hz = HIGHEST_HZ * bin as f64 / (FREQUENCY_BINS - 1) as f64;
            let height = f64::min((hz - low) / (peak - low), (high - hz) / (high - peak));
            (height.max(0.0) * 2.0 / (high - low)) as f32
        })
    };
    (0..bands).flat_map(triangle).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are from transformers' `WhisperFeatureExtractor(feature_size).mel_filters`.
    #[test]
    fn the_filters_match_transformers() {
        for (bands, band, bin, expected) in [
            (80, 0, 1, 0.024_862_59),
            (80, 0, 2, 0.0),
            (80, 40, 43, 0.014_735_57),
            (80, 79, 187, 0.000_833_07),
            (128, 127, 195, 0.005_041_6),
        ] {
            let weight = filter_bank(bands)[band * FREQUENCY_BINS + bin];
            assert!((weight - expected).abs() < 1e-8, "{band} of {bands}: {weight}");
        }
    }
}
