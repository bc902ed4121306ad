//! Turns a window's tokens into segments and words, with times that keep to the speech.

use std::ops::Range;

use super::Whisper;
use super::detector::frames_in_millis;
use super::language::Language;
use super::passage::Passage;
use super::rules::Choice;
use super::transcript::{Exact, Segment, Word};

/// No segment lasts through a pause this long, and no word through the shorter one.
const LONG_PAUSE: usize = frames_in_millis(1500);
const SHORT_PAUSE: usize = frames_in_millis(200);
/// Music before a word would otherwise count as a part of it.
const LONGEST_TOKEN: usize = frames_in_millis(800);
const WRITTEN_WITHOUT_SPACES: [&str; 8] = ["bo", "ja", "km", "lo", "my", "th", "yue", "zh"];

/// Tokens of text, and the frames in which they were said.
#[derive(Clone, Debug)]
pub(super) struct Phrase {
    pub choices: Vec<Choice>,
    pub frames: Range<usize>,
}

/// What the segments of one window have in common.
pub(super) struct Reading<'a> {
    pub whisper: &'a Whisper,
    pub passage: &'a Passage,
    pub language: Language,
    pub is_translated: bool,
    pub no_speech: f32,
}

impl Phrase {
    pub fn mean_weight(&self) -> f32 {
        self.choices.iter().map(|choice| choice.weight).sum::<f32>() / self.choices.len() as f32
    }
}

impl Reading<'_> {
    /// The text between timestamps. Text after the last one is kept if `is_whole`.
    pub fn phrases(&self, choices: &[Choice], is_whole: bool) -> Vec<Phrase> {
        let (mut phrases, mut open) = (Vec::new(), Phrase { choices: Vec::new(), frames: 0..self.passage.len() });
        for &choice in choices {
            match self.whisper.vocabulary.frame_of(choice.token) {
                None => open.choices.push(choice),
                Some(frame) => {
                    let start = std::mem::replace(&mut open.frames.start, frame);
                    phrases.push(Phrase { choices: std::mem::take(&mut open.choices), frames: start..frame });
                }
            }
        }
        phrases.extend(is_whole.then_some(open));
        phrases.retain(|phrase| !phrase.choices.is_empty());
        phrases
    }

    pub fn is_annotation(&self, phrase: &Phrase) -> bool {
        is_annotation(&self.text(&phrase.choices))
    }

    fn bytes(&self, choices: &[Choice]) -> Vec<u8> {
        choices.iter().flat_map(|choice| self.whisper.bytes_of(choice.token)).copied().collect()
    }

    fn text(&self, choices: &[Choice]) -> String {
        String::from_utf8_lossy(&self.bytes(choices)).into_owned()
    }

    /// A segment with whisper's own times, which are rough.
    pub fn segment(&self, Phrase { choices, frames }: Phrase) -> Segment {
        let speech = self.passage.speech_in(frames.clone(), usize::MAX).pop();
        self.assemble(Phrase { choices, frames: speech.unwrap_or(frames) }, Vec::new())
    }

    /// The words of a phrase whose tokens start at `boundaries`, which has one more for the end.
    pub fn words(&self, phrase: &Phrase, boundaries: &[usize]) -> Vec<Phrase> {
        Vec::from_iter(self.split_words(&phrase.choices).into_iter().map(|tokens| {
            // A full stop takes the pause that follows its word.
            let is_mark =
                |&index: &usize| self.bytes(&phrase.choices[index..=index]).iter().all(u8::is_ascii_punctuation);
            let spoken_end = tokens.clone().rfind(|index| !is_mark(index)).map_or(tokens.end, |last| last + 1);
            let frames = boundaries[tokens.start]..boundaries[spoken_end];
            let speech = self.passage.speech_in(frames.clone(), SHORT_PAUSE).into_iter().max_by_key(Range::len);
            let Range { start, end } = speech.unwrap_or(frames);
            let frames = start.max(end.saturating_sub(LONGEST_TOKEN * tokens.len()))..end;
            Phrase { choices: phrase.choices[tokens].to_vec(), frames }
        }))
    }

    pub fn timed_segments(&self, words: &[Phrase], with_words: bool) -> Vec<Segment> {
        let groups = words.chunk_by(|word, next| next.frames.start < word.frames.end + LONG_PAUSE);
        let segment = |words: &[Phrase]| {
            let choices = words.iter().flat_map(|word| word.choices.clone()).collect();
            let frames = words[0].frames.start..words[words.len() - 1].frames.end;
            self.assemble(
                Phrase { choices, frames },
                words.iter().filter(|_| with_words).map(|word| self.word(word)).collect(),
            )
        };
        groups.map(segment).collect()
    }

    /// A word begins with a space, or in some languages with any letter. Marks by themselves join a neighbour.
    fn split_words(&self, choices: &[Choice]) -> Vec<Range<usize>> {
        let has_spaces = self.is_translated || !WRITTEN_WITHOUT_SPACES.contains(&&*self.language.code());
        let mut words = Vec::<Range<usize>>::new();
        for index in 0..choices.len() {
            let (bytes, last) = (self.bytes(&choices[index..=index]), words.last_mut());
            let is_continuation = bytes.first().is_some_and(|byte| byte & 0xC0 == 0x80);
            let is_letter = str::from_utf8(&bytes).map_or(true, |text| text.starts_with(is_wide_letter));
            let begins = bytes.starts_with(b" ") || !has_spaces && is_letter && !is_continuation;
            match last.filter(|last| !begins || !self.text(&choices[(*last).clone()]).contains(char::is_alphanumeric)) {
                Some(last) => last.end += 1,
                None => words.push(index..index + 1),
            }
        }
        words
    }

    fn word(&self, Phrase { choices, frames }: &Phrase) -> Word {
        let Range { start, end } = self.passage.times(frames.clone());
        let confidence = choices.iter().map(|choice| choice.weight.exp()).sum::<f32>() / choices.len() as f32;
        Word { start, end, text: self.text(choices), confidence: Exact(confidence) }
    }

    fn assemble(&self, phrase: Phrase, words: Vec<Word>) -> Segment {
        let Range { start, end } = self.passage.times(phrase.frames.clone());
        Segment {
            start,
            end,
            text: self.text(&phrase.choices),
            tokens: phrase.choices.iter().map(|choice| choice.token).collect(),
            words,
            language: [self.language.code(), self.language.name()],
            log_probability: Exact(phrase.mean_weight()),
            no_speech_probability: Exact(self.no_speech),
        }
    }
}

fn is_wide_letter(letter: char) -> bool {
    letter.is_alphabetic() && !letter.is_ascii()
}

/// Whether a text only describes a sound, as `[BLANK_AUDIO]` and `(birds chirping)` do.
fn is_annotation(text: &str) -> bool {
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
    // A lone star is a key that someone has named.
    !text.chars().any(is_spoken) && (closer != Some('*') || !text.contains(char::is_alphanumeric))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_segments_with_no_spoken_word_are_annotations() {
        assert!(
            [" [BLANK_AUDIO]", " (birds chirping) [Music]", " *sigh*", " ♪♪", " ..."].into_iter().all(is_annotation)
        );
        assert!(![" (laughs) Yes.", " 2 * 3", " * to go back.", " 好"].into_iter().any(is_annotation));
    }
}
