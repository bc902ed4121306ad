//! Judges what whisper makes of one passage: whether it is speech, in which language, and what it has left out.

use std::ops::Range;

use super::decoder::Decoder;
use super::detector::frames_in_millis;
use super::language::{Language, Odds};
use super::passage::Passage;
use super::search::{Ending, Sequence};
use super::segments::{Phrase, Reading};
use super::transcribe::Task;
use super::{Segment, Whisper, align, rules};
use crate::Result;

/// Above this probability of no speech, words count only if their mean weight reaches [`POOR`], as in whisper.cpp.
const DOUBTFUL: f32 = 0.6;
pub(super) const POOR: f32 = -1.0;
/// Words count where the detector has found no speech if their mean weight reaches this.
const GOOD: f32 = -0.5;
/// What whisper has left for later is heard again, if it got this far and that has this much speech.
const LEAST_PROGRESS: usize = frames_in_millis(500);
const LEAST_REST: usize = frames_in_millis(250);
/// Whisper sometimes stops at a pause this long, and claims to have finished.
const SUSPECT_PAUSE: usize = frames_in_millis(800);
/// Two languages are separated at a pause of this length, with this much on each side.
const SEPARATING: (usize, usize) = (frames_in_millis(300), frames_in_millis(1500));
/// A shorter passage is not heard again in halves.
const SHORTEST_HALVED: usize = frames_in_millis(8000);

/// What came of a passage.
#[derive(Clone, Default)]
pub(super) struct Outcome {
    pub segments: Vec<Segment>,
    /// Its language, if it had words and whisper was sure.
    pub language: Option<Language>,
    /// The parts that have still to be transcribed.
    pub again: Vec<Range<usize>>,
}

/// A passage in the encoder's cache.
pub(super) struct Window<'a> {
    pub index: usize,
    pub passage: &'a Passage,
    pub language: Language,
    no_speech: f32,
    odds: Odds,
}

impl<'a> Window<'a> {
    /// The decoder has read the start token for each passage. `around` was spoken before them.
    pub fn identify(
        decoder: &Decoder<'_, '_>,
        passages: &[&'a Passage],
        task: &Task,
        around: Option<Language>,
    ) -> Vec<Self> {
        let vocabulary = decoder.whisper.vocabulary;
        let mut windows = Vec::from_iter(passages.iter().enumerate().map(|(index, &passage)| {
            let logits = decoder.logits(index);
            let no_speech = (logits[vocabulary.no_speech as usize] - rules::log_sum(logits)).exp();
            Self {
                index,
                passage,
                language: Language::ENGLISH,
                no_speech,
                odds: Odds::of(&logits[vocabulary.languages()]),
            }
        }));
        let mut around = around.or(windows.iter().find_map(Self::sure_language));
        for window in &mut windows {
            window.language = task.language.unwrap_or(window.odds.choose(around));
            around = window.sure_language().or(around);
        }
        windows
    }

    pub fn is_doubtful(&self) -> bool {
        self.no_speech > DOUBTFUL
    }

    fn sure_language(&self) -> Option<Language> {
        self.odds.sure().filter(|_| !self.is_doubtful())
    }

    /// Its halves around the longest pause, if it seems to be in two languages. Whisper would skip or translate one.
    pub fn separate(&self) -> Option<Outcome> {
        let (pause, least) = SEPARATING;
        let stretches = self.passage.speech_in(0..self.passage.len(), pause);
        let inner = stretches.first()?.start + least..stretches.last()?.end.saturating_sub(least);
        let pauses = stretches.windows(2).map(|pair| pair[0].end..pair[1].start);
        let longest =
            pauses.filter(|pause| inner.contains(&pause.start) && inner.contains(&pause.end)).max_by_key(Range::len)?;
        (self.odds.is_split_in_two() && !self.is_doubtful()).then(|| self.divide(longest.start.midpoint(longest.end)))
    }

    pub fn read(&self, decoder: &mut Decoder<'_, '_>, task: &Task, sequence: &Sequence) -> Result<Outcome> {
        let (&Self { passage, language, no_speech, .. }, whisper) = (self, decoder.whisper);
        let reading = Reading { whisper, passage, language, is_translated: task.translate, no_speech };
        let is_stuck = sequence.is_stuck(&whisper.vocabulary);
        let reached = sequence.reached(&whisper.vocabulary);
        let mut rest =
            if sequence.ending == Some(Ending::Whole) { self.skipped_after(reached) } else { self.rest_from(reached) };

        let mut phrases = reading.phrases(&sequence.choices, sequence.ending.is_some() || rest.is_none());
        let weights = Vec::from_iter(phrases.iter().map(Phrase::mean_weight));
        tracing::debug!(time = ?passage.times(0..passage.len()), no_speech, language = language.code(), ?weights, is_stuck, "heard");
        if self.is_muddled(whisper, &phrases, rest) {
            return Ok(self.divide(passage.quietest(passage.len() / 3..passage.len() * 2 / 3)));
        }
        let is_noise = self.is_invented(&phrases) || self.is_doubtful() && (is_stuck || sequence.mean_weight() < POOR);
        let stretches = |phrase: &Phrase| passage.speech_in(phrase.frames.clone(), SUSPECT_PAUSE).len();
        phrases.retain(|phrase| !is_noise && (stretches(phrase) > 0 || phrase.mean_weight() >= GOOD));

        let mut segments = Vec::new();
        if phrases.iter().any(|phrase| task.word_times || stretches(phrase) > 1) {
            let opening =
                [vec![whisper.vocabulary.start], whisper.vocabulary.task(language, task.translate, false)].concat();
            let text = Vec::from_iter(phrases.iter().flat_map(|phrase| &phrase.choices).map(|choice| choice.token));
            let all = align::boundaries(decoder, self.index, rest.unwrap_or(passage.len()), &opening, &text)?;
            let (mut boundaries, mut words) = (&all[..], Vec::new());
            for phrase in &phrases {
                words = reading.words(phrase, boundaries);
                segments.extend(reading.timed_segments(&words, task.word_times));
                boundaries = &boundaries[phrase.choices.len()..];
            }
            // A translation's words do not follow the speech closely enough to show what is missing.
            if !task.translate && phrases.last().is_some_and(|last| stretches(last) > 1) {
                rest = words.last().and_then(|word| self.skipped_after(word.frames.end)).or(rest);
            }
        } else {
            segments.extend(phrases.into_iter().map(|phrase| reading.segment(phrase)));
        }
        let language = self.sure_language().filter(|_| !segments.is_empty());
        Ok(Outcome { segments, language, again: Vec::from_iter(rest.map(|first| first..passage.len())) })
    }

    /// Amid music whisper may describe that and pass over speech, or invent words. It does better on each half.
    fn is_muddled(&self, whisper: &Whisper, phrases: &[Phrase], rest: Option<usize>) -> bool {
        let is_suspect = match phrases.first() {
            Some(first) => !self.odds.sounds_like_any() && first.mean_weight() < POOR,
            // A model with one language is always sure of it.
            None => rest.is_none() && self.odds.sure().is_some() && whisper.vocabulary.languages().len() > 1,
        };
        is_suspect && !self.is_doubtful() && self.passage.len() >= SHORTEST_HALVED
    }

    /// Once whisper has invented some words, it repeats them with confidence.
    fn is_invented(&self, phrases: &[Phrase]) -> bool {
        let tokens = |phrase: &Phrase| Vec::from_iter(phrase.choices.iter().map(|choice| choice.token));
        let is_repeated =
            |index: usize| phrases[..index].iter().any(|earlier| tokens(earlier) == tokens(&phrases[index]));
        !self.odds.sounds_like_any()
            && (0..phrases.len()).all(|index| phrases[index].mean_weight() < POOR || is_repeated(index))
    }

    fn divide(&self, frame: usize) -> Outcome {
        Outcome { again: vec![0..frame, frame..self.passage.len()], ..Outcome::default() }
    }

    /// Where the first speech begins that a pause keeps wholly apart from this frame.
    fn skipped_after(&self, reached: usize) -> Option<usize> {
        let stretches = self.passage.speech_in(0..self.passage.len(), SUSPECT_PAUSE);
        self.rest_from(stretches.iter().skip(1).find(|stretch| stretch.start >= reached)?.start - SUSPECT_PAUSE / 2)
    }

    fn rest_from(&self, first: usize) -> Option<usize> {
        let speech: usize = self.passage.speech_in(first..self.passage.len(), 1).iter().map(Range::len).sum();
        (first >= LEAST_PROGRESS && speech >= LEAST_REST).then_some(first)
    }
}
