//! Finds the speech that whisper has passed over in a passage, so that it can be heard again.

use std::ops::Range;

use super::detector::frames_in_millis;
use super::passage::Passage;
use super::segments::Phrase;

/// What whisper has left for later is heard again, if it got this far and that has this much speech.
const LEAST_PROGRESS: usize = frames_in_millis(500);
const LEAST_REST: usize = frames_in_millis(250);
/// Whisper sometimes stops at a pause this long, and claims to have finished.
pub(super) const SUSPECT_PAUSE: usize = frames_in_millis(800);
/// This much speech without words is more than whisper's rough times explain.
const LEAST_HOLE: usize = frames_in_millis(3000);
/// Nobody takes this long over each token.
const SLOWEST_TOKEN: usize = frames_in_millis(400);
/// Holes are looked for in a part of a passage, and in a part of that, and no further. Music is one every time.
const MOST_DEPTH: u8 = 2;

/// Whether its times may hide speech that it has no words for.
pub(super) fn may_hide_speech(passage: &Passage, phrase: &Phrase) -> bool {
    let speech = passage.count_speech(phrase.frames.clone());
    passage.speech_in(phrase.frames.clone(), SUSPECT_PAUSE).len() > 1
        || speech >= LEAST_HOLE + SLOWEST_TOKEN / 2 * phrase.choices.len()
            && speech > SLOWEST_TOKEN * phrase.choices.len()
}

/// The rest of the passage from this frame, if that is worth hearing.
pub(super) fn rest_from(passage: &Passage, first: usize) -> Option<Range<usize>> {
    Some(first..passage.len())
        .filter(|rest| first >= LEAST_PROGRESS && passage.count_speech(rest.clone()) >= LEAST_REST)
}

/// The speech before `end` that lies outside `said`, which is in order and not empty.
pub(super) fn holes(passage: &Passage, said: &[Range<usize>], end: usize) -> Vec<Range<usize>> {
    let reached = said.last().map_or(0, |last| last.end);
    let starts = [0].into_iter().chain(said.iter().map(|frames| frames.end));
    let gaps =
        starts.zip(said.iter().map(|frames| frames.start).chain([end])).map(|(start, next)| start..next.min(end));
    let mut holes = Vec::from_iter(
        gaps.filter(|gap| passage.depth < MOST_DEPTH && passage.count_speech(gap.clone()) >= LEAST_HOLE),
    );

    // Even a word counts at the end, if a pause keeps it wholly apart from the rest.
    if end == passage.len() && holes.last().is_none_or(|hole| hole.end < end) {
        let stretches = passage.speech_in(0..end, SUSPECT_PAUSE);
        let skipped = stretches.iter().skip(1).find(|stretch| stretch.start >= reached);
        holes.extend(skipped.and_then(|stretch| rest_from(passage, stretch.start - SUSPECT_PAUSE / 2)));
    }
    holes.retain(|hole| hole.len() + LEAST_PROGRESS <= passage.len());
    holes
}

#[cfg(test)]
mod tests {
    use super::super::detector::{FRAME, FRAME_TIME};
    use super::super::passage::Frame;
    use super::*;

    fn passage(speech: &[Range<usize>]) -> Passage {
        let is_speech = |index: usize| speech.iter().any(|frames| frames.contains(&index));
        let frame = |index| Frame {
            start: FRAME_TIME * index as u32,
            score: 1.0,
            is_speech: is_speech(index),
            samples: [0.0; FRAME],
        };
        Passage { frames: (0..1500).map(frame).collect(), depth: 0 }
    }

    #[test]
    fn much_speech_without_words_is_a_hole_anywhere_and_a_little_only_after_a_pause_at_the_end() {
        let unbroken = passage(&[0..700, 700..1500]);
        assert_eq!(holes(&unbroken, &[300..600, 650..700, 1000..1200], 1500), [0..300, 700..1000, 1200..1500]);
        assert!(holes(&unbroken, &[100..600, 700..1400], 1500).is_empty());
        assert!(holes(&Passage { depth: MOST_DEPTH, ..unbroken }, &[300..600, 600..700], 1500).is_empty());
        assert_eq!(holes(&passage(&[0..600, 900..930]), &[0..300, 300..620], 1500).pop(), Some(875..1500));
    }
}
