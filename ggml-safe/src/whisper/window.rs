//! Judges what whisper makes of one passage: whether it is speech, in which language, and what it has left out.

use std::ops::Range;

use super::decoder::Decoder;
use super::detector::frames_in_millis;
use super::language::{Language, Odds};
use super::passage::Passage;
use super::search::{Ending, Sequence};
use super::segments::{Phrase, Reading};
use super::transcribe::Task;
use super::{Segment, Whisper, align, omissions, rules};
use crate::Result;

/// Above this probability of no speech, words count only if their mean weight reaches [`POOR`], as in whisper.cpp.
const DOUBTFUL: f32 = 0.6;
pub(super) const POOR: f32 = -1.0;
/// Words count where the detector has found no speech if their mean weight reaches this.
const GOOD: f32 = -0.5;
/// Where whisper recognises no language, words below this are invented.
const WILD: f32 = -1.5;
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
    /// The parts that have still to be transcribed, in order.
    pub again: Vec<Range<usize>>,
    /// Whether those are its two halves.
    pub is_divided: bool,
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
        let rest = omissions::rest_from(passage, reached).filter(|_| sequence.ending != Some(Ending::Whole));
        let end = rest.as_ref().map_or(passage.len(), |rest| rest.start);

        let mut phrases = reading.phrases(&sequence.choices, sequence.ending.is_some() || rest.is_none());
        // A description of a sound accounts for its time too.
        let mut said = Vec::from_iter(phrases.iter().map(|phrase| phrase.frames.clone()));
        phrases.retain(|phrase| !reading.is_annotation(phrase));
        let weights = Vec::from_iter(phrases.iter().map(Phrase::mean_weight));
        tracing::debug!(time = ?passage.times(0..passage.len()), no_speech, language = language.code(), ?weights, is_stuck, "heard");
        if self.is_muddled(whisper, &phrases, rest.is_some()) {
            return Ok(self.divide(passage.quietest(passage.len() / 3..passage.len() * 2 / 3)));
        }
        let is_noise = self.is_invented(&phrases) || self.is_doubtful() && (is_stuck || sequence.mean_weight() < POOR);
        phrases.retain(|phrase| {
            !is_noise && (passage.count_speech(phrase.frames.clone()) > 0 || phrase.mean_weight() >= GOOD)
        });

        let (is_suspect, mut segments) =
            (phrases.iter().any(|phrase| omissions::may_hide_speech(passage, phrase)), Vec::new());
        if is_suspect || task.word_times && !phrases.is_empty() {
            let opening =
                [vec![whisper.vocabulary.start], whisper.vocabulary.task(language, task.translate, false)].concat();
            let text = Vec::from_iter(phrases.iter().flat_map(|phrase| &phrase.choices).map(|choice| choice.token));
            let all = align::boundaries(decoder, self.index, end, &opening, &text)?;
            let (mut boundaries, mut timed) = (&all[..], Vec::new());
            for phrase in &phrases {
                let words = reading.words(phrase, boundaries);
                segments.extend(reading.timed_segments(&words, task.word_times));
                timed.extend(words.into_iter().map(|word| word.frames));
                boundaries = &boundaries[phrase.choices.len()..];
            }
            // A translation's words do not follow the speech closely enough to show what is missing.
            if is_suspect && !task.translate {
                said = timed;
            }
        } else {
            segments.extend(phrases.into_iter().map(|phrase| reading.segment(phrase)));
        }
        let holes = if said.is_empty() { Vec::new() } else { omissions::holes(passage, &said, end) };
        let language = self.sure_language().filter(|_| !segments.is_empty());
        Ok(Outcome { segments, language, again: holes.into_iter().chain(rest).collect(), is_divided: false })
    }

    /// Amid music whisper may describe that and pass over speech, or invent words. It does better on each half.
    fn is_muddled(&self, whisper: &Whisper, phrases: &[Phrase], has_rest: bool) -> bool {
        let is_suspect = match phrases.first() {
            Some(first) => !self.odds.sounds_like_any() && first.mean_weight() < POOR,
            // A model with one language is always sure of it.
            None => !has_rest && self.odds.sure().is_some() && whisper.vocabulary.languages().len() > 1,
        };
        is_suspect && !self.is_doubtful() && self.passage.len() >= SHORTEST_HALVED
    }

    /// Once whisper has invented some words, it repeats them with confidence.
    fn is_invented(&self, phrases: &[Phrase]) -> bool {
        let tokens = |phrase: &Phrase| Vec::from_iter(phrase.choices.iter().map(|choice| choice.token));
        let is_repeated =
            |index: usize| phrases[..index].iter().any(|earlier| tokens(earlier) == tokens(&phrases[index]));
        !self.odds.sounds_like_any()
            && (0..phrases.len()).all(|index| phrases[index].mean_weight() < WILD || is_repeated(index))
    }

    fn divide(&self, frame: usize) -> Outcome {
        Outcome { again: vec![0..frame, frame..self.passage.len()], is_divided: true, ..Outcome::default() }
    }
}
