//! Gathers scored frames into passages, and finds where utterances begin and end.

use std::time::Duration;

use super::detector::{FRAME, FRAME_TIME, frames_in_millis};
use super::passage::{Frame, Passage};

/// This many frames in a row with this score are worth hearing. Whisper then has the last word.
const SPEECH: (usize, f32) = (6, 0.5);
/// An utterance is announced only on better evidence, since that may interrupt something.
const CLEAR_SPEECH: (usize, f32) = (4, 0.7);
/// Kept on each side of speech, since the detector misses faint words.
const MARGIN: usize = frames_in_millis(1500);
/// The margin at the end of an utterance. The rest of its pause is time in which to transcribe it.
pub(super) const TAIL: usize = frames_in_millis(400);
/// Whisper takes words at the very end of its 30 seconds to be cut off, and leaves them out.
const LONGEST: usize = frames_in_millis(29_000);
/// A passage that is full is cut after this many frames or more.
const SHORTEST_CUT: usize = frames_in_millis(18_000);

#[derive(Default)]
pub(super) struct Cutter {
    open: Passage,
    pub now: Duration,
    /// How many of the latest frames reach each score.
    run: usize,
    clear_run: usize,
    /// When the utterance's speech began, and when it last ended.
    pub utterance: Option<(Duration, Duration)>,
    /// The frames since then.
    pub silence: usize,
}

impl Cutter {
    pub fn starting_at(now: Duration) -> Self {
        Self { now, ..Self::default() }
    }

    /// Returns a passage if this frame has filled one.
    pub fn push(&mut self, samples: [f32; FRAME], score: f32) -> Option<Passage> {
        self.open.frames.push(Frame { start: self.now, score, is_speech: false, samples });
        self.now += FRAME_TIME;
        self.run = if score >= SPEECH.1 { self.run + 1 } else { 0 };
        self.clear_run = if score >= CLEAR_SPEECH.1 { self.clear_run + 1 } else { 0 };
        self.silence += 1;
        if self.run >= SPEECH.0 {
            self.open.frames.iter_mut().rev().take(SPEECH.0).for_each(|frame| frame.is_speech = true);
            let start = self.utterance.map_or(self.now - FRAME_TIME * SPEECH.0 as u32, |(start, _)| start);
            (self.utterance, self.silence) = (Some((start, self.now)), 0);
        } else {
            self.shorten_silence();
        }
        (self.open.len() >= LONGEST).then(|| self.cut()).filter(Passage::has_speech)
    }

    pub fn is_clear_speech(&self) -> bool {
        self.silence == 0 && self.clear_run >= CLEAR_SPEECH.0
    }

    /// Leaves a margin after the last speech, and one before any that may come.
    fn shorten_silence(&mut self) {
        let frames = &mut self.open.frames;
        let kept = frames.iter().rposition(|frame| frame.is_speech).map_or(0, |last| last + 1 + MARGIN);
        if frames.len() > kept + MARGIN {
            frames.remove(kept);
        }
    }

    fn cut(&mut self) -> Passage {
        let end = self.open.quietest(SHORTEST_CUT..LONGEST);
        self.take(end)
    }

    fn take(&mut self, count: usize) -> Passage {
        Passage { frames: self.open.frames.drain(..count).collect(), depth: 0 }
    }

    /// How many of the open frames go with their speech, if `tail` may follow it.
    fn spoken(&self, tail: usize) -> usize {
        let last = self.open.frames.iter().rposition(|frame| frame.is_speech);
        last.map_or(0, |last| self.open.len().min(last + 1 + tail))
    }

    /// The open passage, as it would be if the utterance ended now.
    pub fn peek(&self) -> Option<Passage> {
        Some(Passage { frames: self.open.frames[..self.spoken(TAIL)].to_vec(), depth: 0 }).filter(Passage::has_speech)
    }

    /// Ends the utterance, and returns its last passage.
    pub fn close(&mut self, is_end_of_input: bool) -> Option<Passage> {
        let spoken = self.spoken(if is_end_of_input { MARGIN } else { TAIL });
        (self.utterance, self.run) = (None, 0);
        Some(self.take(spoken)).filter(Passage::has_speech)
    }

    /// Nothing before this time is still to be transcribed here.
    pub fn settled(&self) -> Duration {
        self.open.frames.first().map_or(self.now, |frame| frame.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_frame_of_speech_is_in_one_passage_with_its_margins_and_cuts_fall_in_pauses() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut scores = Vec::new();
        for _ in 0..200 {
            let pause = if random.u8(..5) == 0 { random.usize(200..3000) } else { random.usize(40..100) };
            scores.extend([vec![0.9; random.usize(SPEECH.0..500)], vec![0.1; pause]].concat());
        }
        let mut cutter = Cutter::default();
        let mut passages = Vec::from_iter(scores.iter().filter_map(|&score| cutter.push([0.0; FRAME], score)));
        passages.extend(cutter.close(true));

        let frames = Vec::from_iter(passages.iter().flat_map(|passage| &passage.frames));
        let index = |frame: &Frame| (frame.start.as_millis() / FRAME_TIME.as_millis()) as usize;
        let speech = frames.iter().filter(|frame| frame.is_speech).map(|frame| index(frame));
        assert!(speech.eq((0..scores.len()).filter(|&index| scores[index] > 0.5)));
        assert!(frames.len() < scores.len() * 3 / 4);
        for passage in &passages {
            assert!(passage.len() <= LONGEST && !passage.frames[passage.len() - 1].is_speech);
            for stretch in passage.speech_in(0..LONGEST, 1) {
                let around = stretch.start.saturating_sub(MARGIN - SPEECH.0)..passage.len().min(stretch.end + MARGIN);
                assert_eq!(
                    index(&passage.frames[around.end - 1]) - index(&passage.frames[around.start]),
                    around.len() - 1
                );
            }
        }
    }

    #[test]
    fn a_click_is_not_speech_and_silence_takes_no_memory() {
        let mut cutter = Cutter::default();
        for index in 0..10_000 {
            assert!(cutter.push([0.0; FRAME], if index % 100 < SPEECH.0 - 1 { 1.0 } else { 0.0 }).is_none());
        }
        assert!(cutter.open.len() == MARGIN && cutter.utterance.is_none() && cutter.close(true).is_none());
    }
}
