//! Finds where a recording could hold speech. Given silence or steady noise, whisper invents words.

use std::borrow::Cow;
use std::ops::Range;

use crate::Audio;

const SECOND: usize = Audio::SAMPLE_RATE as usize;
const FRAME: usize = SECOND / 50;
/// The background is judged afresh for each stretch of this length.
const STRETCH: usize = 10 * SECOND;
/// The share of frames taken to be background.
const BACKGROUND_QUANTILE: f32 = 0.1;
/// The frames of steady noise vary by under 1 dB, and speech as loud as the noise adds 3.
const ABOVE_BACKGROUND: f32 = 2.0;
/// About one step of 16-bit audio, squared.
const QUIETEST: f32 = 1e-9;
/// A click touches fewer frames, and the shortest word more.
const FEWEST_FRAMES: usize = 6;
/// Kept on each side, since words fade out below the background.
const MARGIN: usize = SECOND;

/// The parts of a recording, in order, around what is louder than its background.
pub(super) struct Activity(Vec<Range<usize>>);

impl Activity {
    /// `None` if nothing could be speech.
    pub fn of(samples: &[f32]) -> Option<Self> {
        let is_loud = samples.chunks(STRETCH).flat_map(loud_frames);
        let (mut parts, mut count) = (Vec::<Range<usize>>::new(), 0);
        for (frame, _) in is_loud.enumerate().filter(|(_, is_loud)| *is_loud) {
            let around = (frame * FRAME).saturating_sub(MARGIN)..samples.len().min(frame * FRAME + MARGIN);
            match parts.last_mut().filter(|last| last.end >= around.start) {
                Some(last) => last.end = around.end,
                None => parts.push(around),
            }
            count += 1;
        }
        (count >= FEWEST_FRAMES).then_some(Self(parts))
    }

    /// The recording with its long silences cut short.
    pub fn cut<'a>(&self, samples: &'a [f32]) -> Cow<'a, [f32]> {
        match &self.0[..] {
            [only] => Cow::Borrowed(&samples[only.clone()]),
            parts => Cow::Owned(parts.iter().map(|part| &samples[part.clone()]).collect::<Vec<_>>().concat()),
        }
    }

    /// Where samples of the cut recording lie in the whole one.
    pub fn locate(&self, Range { start, end }: Range<usize>) -> Range<usize> {
        let last = self.0.last().map_or(0, |last| last.end);
        let original = |mut position: usize| {
            for part in &self.0 {
                if position < part.len() {
                    return part.start + position;
                }
                position -= part.len();
            }
            last
        };
        // Whisper's times are rough, and must not reach across a cut for the sake of a margin.
        let inset = MARGIN.min(end.saturating_sub(start) / 2);
        let inner = original(start + inset)..original(end.max(start) - inset);
        inner.start.saturating_sub(inset)..last.min(inner.end + inset)
    }
}

fn loud_frames(samples: &[f32]) -> impl Iterator<Item = bool> {
    // Differences between samples leave out hum and rumble, whose level wanders.
    let power = |frame: &[f32]| frame.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum::<f32>() / FRAME as f32;
    let powers: Vec<_> = samples.chunks_exact(FRAME).map(power).collect();
    // Recorders often start with zeros, which say nothing of the room.
    let mut audible: Vec<_> = powers.iter().copied().filter(|&power| power > QUIETEST).collect();
    audible.sort_unstable_by(f32::total_cmp);
    let background = audible.get((audible.len() as f32 * BACKGROUND_QUANTILE) as usize).copied().unwrap_or(QUIETEST);
    powers.into_iter().map(move |power| power > background * ABOVE_BACKGROUND)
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
            assert!(Activity::of(&samples).is_none());
        }
    }

    #[test]
    fn faint_sounds_are_kept_with_their_times_and_the_silence_between_them_is_cut() {
        let quiet = with_tone(noise(40, 0.0002), 5 * SECOND..6 * SECOND, 0.002);
        let samples = [with_tone(quiet, 30 * SECOND..31 * SECOND, 0.002), noise(400, 0.5)].concat();
        let activity = Activity::of(&samples).unwrap();
        assert_eq!(activity.cut(&samples).len(), 6 * SECOND - 2 * FRAME);

        let seconds = |range: Range<usize>| [range.start, range.end].map(|sample| (sample + SECOND / 2) / SECOND);
        assert_eq!(seconds(activity.locate(0..SECOND * 13 / 4)), [4, 7]);
        assert_eq!(seconds(activity.locate(SECOND * 11 / 4..60 * SECOND)), [29, 32]);
        assert_eq!(seconds(activity.locate(SECOND..5 * SECOND)), [5, 31]);
    }

    #[test]
    fn only_segments_with_no_spoken_word_are_annotations() {
        assert!(
            [" [BLANK_AUDIO]", " (birds chirping) [Music]", " *sigh*", " ♪♪", " ..."].into_iter().all(is_annotation)
        );
        assert!(![" (laughs) Yes.", " 2 * 3", " 好"].into_iter().any(is_annotation));
    }
}
