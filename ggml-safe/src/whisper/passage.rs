//! What whisper hears at once: up to a window of sound, with its long silences left out.

use std::ops::Range;
use std::time::Duration;

use super::detector::{FRAME, FRAME_TIME, frames_in_millis};

#[derive(Clone)]
pub(super) struct Frame {
    pub start: Duration,
    pub score: f32,
    pub is_speech: bool,
    pub samples: [f32; FRAME],
}

/// Places in it are counted in frames.
#[derive(Clone, Default)]
pub(super) struct Passage(pub Vec<Frame>);

impl Passage {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn samples(&self) -> Vec<f32> {
        Vec::from_iter(self.0.iter().map(|frame| frame.samples)).into_flattened()
    }

    pub fn has_speech(&self) -> bool {
        self.0.iter().any(|frame| frame.is_speech)
    }

    /// When these frames start and end in the recording. It must have some.
    pub fn times(&self, Range { start, end }: Range<usize>) -> Range<Duration> {
        let last = self.len() - 1;
        let first = self.0[start.min(last)].start;
        first..if end > start { self.0[(end - 1).min(last)].start + FRAME_TIME } else { first }
    }

    /// The stretches of speech within these frames, joined across pauses of fewer than `pause` frames.
    pub fn speech_in(&self, frames: Range<usize>, pause: usize) -> Vec<Range<usize>> {
        let mut stretches = Vec::<Range<usize>>::new();
        for index in (frames.start..frames.end.min(self.len())).filter(|&index| self.0[index].is_speech) {
            match stretches.last_mut().filter(|last| index - last.end < pause) {
                Some(last) => last.end = index + 1,
                None => stretches.push(index..index + 1),
            }
        }
        stretches
    }

    /// The middle of the half second among these frames that is least like speech, or of the last such.
    pub fn quietest(&self, frames: Range<usize>) -> usize {
        const STRETCH: usize = frames_in_millis(500);
        let likeness = |stretch: &[Frame]| {
            stretch.iter().filter(|frame| frame.is_speech).map(|frame| 1.0 + frame.score).sum::<f32>()
        };
        let stretches = self.0[frames.clone()].windows(STRETCH).map(likeness).enumerate().rev();
        frames.start
            + stretches.min_by(|one, other| one.1.total_cmp(&other.1)).map_or(0, |(start, _)| start + STRETCH / 2)
    }

    pub fn part(&self, frames: Range<usize>) -> Self {
        Self(self.0[frames].to_vec())
    }
}
