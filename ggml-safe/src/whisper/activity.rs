//! Finds where a recording could hold speech. Given silence or steady noise, whisper invents words.

use std::ops::Range;
use std::time::Duration;

use crate::Audio;

const FRAME: Duration = Duration::from_millis(20);
const FRAME_SAMPLES: usize = Audio::SAMPLE_RATE as usize / 50;
/// The share of frames taken to be background.
const BACKGROUND_QUANTILE: f32 = 0.1;
/// The frames of steady noise vary by under 1 dB, and speech as loud as the noise adds 3.
const ABOVE_BACKGROUND: f32 = 2.0;
/// About one step of 16-bit audio, squared.
const QUIETEST: f32 = 1e-9;
/// A click touches fewer frames, and the shortest word more.
const FEWEST_FRAMES: usize = 6;
/// Whisper's times are this rough, and words fade out below the background.
const MARGIN: Duration = Duration::from_secs(1);

/// The times, in order, at which a recording is louder than its own background.
pub(super) struct Activity(Vec<Duration>);

impl Activity {
    pub fn of(samples: &[f32]) -> Self {
        // Differences between samples leave out hum and rumble, whose level wanders.
        let power =
            |frame: &[f32]| frame.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum::<f32>() / frame.len() as f32;
        let powers: Vec<_> = samples.chunks_exact(FRAME_SAMPLES).map(power).collect();
        // Recorders often start with zeros, which say nothing of the room.
        let mut audible: Vec<_> = powers.iter().copied().filter(|&power| power > QUIETEST).collect();
        if audible.is_empty() {
            return Self(Vec::new());
        }
        let rank = (audible.len() as f32 * BACKGROUND_QUANTILE) as usize;
        let threshold = *audible.select_nth_unstable_by(rank, f32::total_cmp).1 * ABOVE_BACKGROUND;
        Self(powers.iter().zip(0..).filter(|(power, _)| **power > threshold).map(|(_, index)| FRAME * index).collect())
    }

    /// How many samples there are before the closing silence, or `None` if nothing could be speech.
    pub fn samples_to_hear(&self) -> Option<usize> {
        let last = self.0.last().filter(|_| self.0.len() >= FEWEST_FRAMES)?;
        Some((*last + MARGIN).div_duration_f64(FRAME) as usize * FRAME_SAMPLES)
    }

    /// Whether anything could be speech at about this time.
    pub fn touches(&self, time: Range<Duration>) -> bool {
        let next = self.0.partition_point(|&active| active + MARGIN < time.start);
        self.0.get(next).is_some_and(|&active| active < time.end + MARGIN)
    }
}

/// Whether a segment only describes a sound, as `[BLANK_AUDIO]` and `(birds chirping)` do.
pub(super) fn is_annotation(text: &str) -> bool {
    let mut closer = None;
    let is_spoken = |letter: char| {
        match (closer, letter) {
            (None, '[') => closer = Some(']'),
            (None, '(') => closer = Some(')'),
            (None, '（') => closer = Some('）'),
            (None, '*') => closer = Some('*'),
            (None, _) => return letter.is_alphanumeric(),
            (Some(_), _) => closer = closer.filter(|&closer| closer != letter),
        }
        false
    };
    !text.chars().any(is_spoken)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: usize = Audio::SAMPLE_RATE as usize;

    fn noise(seconds: usize, level: f32) -> Vec<f32> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..seconds * SECOND).map(|_| (random.f32() - 0.5) * level).collect()
    }

    fn with_tone(mut samples: Vec<f32>, during: Range<usize>, level: f32) -> Vec<f32> {
        during.for_each(|index| samples[index] += level * (index as f32 * 0.4).sin());
        samples
    }

    #[test]
    fn silence_noise_and_a_click_are_not_heard() {
        let click = with_tone(noise(2, 0.001), 5000..5800, 0.9);
        for samples in [Vec::new(), vec![0.0; SECOND], noise(60, 0.01), noise(60, 1.0), click] {
            assert_eq!(Activity::of(&samples).samples_to_hear(), None);
        }
    }

    #[test]
    fn a_short_faint_sound_is_heard_and_the_silence_after_it_is_not() {
        let activity = Activity::of(&with_tone(noise(40, 0.0002), SECOND..SECOND * 5 / 4, 0.002));
        assert!((2 * SECOND..3 * SECOND).contains(&activity.samples_to_hear().unwrap()));
        assert!(activity.touches(Duration::ZERO..Duration::from_secs(1)));
        assert!(!activity.touches(Duration::from_secs(5)..Duration::from_secs(30)));
    }

    #[test]
    fn only_segments_with_no_spoken_word_are_annotations() {
        assert!(
            [" [BLANK_AUDIO]", " (birds chirping) [Music]", " *sigh*", " ♪♪", " ..."].into_iter().all(is_annotation)
        );
        assert!(![" (laughs) Yes.", " 2 * 3", " 好"].into_iter().any(is_annotation));
    }
}
