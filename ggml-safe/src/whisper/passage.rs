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
pub(super) struct Passage {
    pub frames: Vec<Frame>,
    /// How often its sound has been given to whisper already.
    pub depth: u8,
}

impl Passage {
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub fn samples(&self) -> Vec<f32> {
        Vec::from_iter(self.frames.iter().map(|frame| frame.samples)).into_flattened()
    }

    pub fn has_speech(&self) -> bool {
        self.frames.iter().any(|frame| frame.is_speech)
    }

    /// When these frames start and end in the recording. It must have some.
    pub fn times(&self, Range { start, end }: Range<usize>) -> Range<Duration> {
        let end_of = |count: usize| self.frames[count.min(self.len()) - 1].start + FRAME_TIME;
        let first = self.frames.get(start).map_or_else(|| end_of(start), |frame| frame.start);
        first..if end > start { end_of(end) } else { first }
    }

    /// The stretches of speech within these frames, joined across pauses of fewer than `pause` frames.
    pub fn speech_in(&self, frames: Range<usize>, pause: usize) -> Vec<Range<usize>> {
        let mut stretches = Vec::<Range<usize>>::new();
        for index in (frames.start..frames.end.min(self.len())).filter(|&index| self.frames[index].is_speech) {
            match stretches.last_mut().filter(|last| index - last.end < pause) {
                Some(last) => last.end = index + 1,
                None => stretches.push(index..index + 1),
            }
        }
        stretches
    }

    pub fn count_speech(&self, frames: Range<usize>) -> usize {
        self.speech_in(frames, 1).iter().map(Range::len).sum()
    }

    /// The middle of the half second among these frames that is least like speech, or of the last such.
    pub fn quietest(&self, frames: Range<usize>) -> usize {
        const STRETCH: usize = frames_in_millis(500);
        let likeness = |stretch: &[Frame]| {
            stretch.iter().filter(|frame| frame.is_speech).map(|frame| 1.0 + frame.score).sum::<f32>()
        };
        let stretches = self.frames[frames.clone()].windows(STRETCH).map(likeness).enumerate().rev();
        frames.start
            + stretches.min_by(|one, other| one.1.total_cmp(&other.1)).map_or(0, |(start, _)| start + STRETCH / 2)
    }

    pub fn part(&self, frames: Range<usize>) -> Self {
        Self { frames: self.frames[frames].to_vec(), depth: self.depth.saturating_add(1) }
    }
}
