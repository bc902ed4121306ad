//! What was said, and when.

use std::collections::BTreeMap;
use std::time::Duration;

/// A number that can be compared exactly.
#[derive(Clone, Copy, Debug)]
pub(super) struct Exact(pub f32);

impl PartialEq for Exact {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Exact {}

/// A word with its punctuation. In languages that are written without spaces, it is one or a few characters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Word {
    /// When it starts in the recording.
    pub start: Duration,
    /// When it ends.
    pub end: Duration,
    /// Its letters, with any space that comes before it.
    pub text: String,
    pub(super) confidence: Exact,
}

impl Word {
    /// The mean of its tokens' probabilities, from 0 to 1.
    pub fn confidence(&self) -> f32 {
        self.confidence.0
    }
}

/// A stretch of speech.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// When it starts in the recording.
    pub start: Duration,
    /// When it ends.
    pub end: Duration,
    /// Its words, with the space that separates them from the segment before.
    pub text: String,
    /// The model's tokens for those words.
    pub tokens: Vec<u32>,
    /// The same text word by word, if [`TranscribeOptions::word_times`](super::TranscribeOptions::word_times) asks for that.
    pub words: Vec<Word>,
    /// Its code and its name.
    pub(super) language: [String; 2],
    pub(super) log_probability: Exact,
    pub(super) no_speech_probability: Exact,
}

impl Segment {
    /// The code of the language in which it was spoken.
    pub fn language(&self) -> &str {
        &self.language[0]
    }

    /// The mean of the natural logarithms of its tokens' probabilities.
    pub fn log_probability(&self) -> f32 {
        self.log_probability.0
    }

    /// How likely the model found it that the window around it has no speech.
    pub fn no_speech_probability(&self) -> f32 {
        self.no_speech_probability.0
    }
}

/// What was said. Collect one from the segments that a [`Listener`](super::Listener) gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transcript {
    text: String,
    segments: Vec<Segment>,
    language: Option<[String; 2]>,
}

impl Transcript {
    /// All the words. It is empty if there was no speech.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The words with their times.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The code of the language that was spoken most, if there was speech.
    pub fn language(&self) -> Option<&str> {
        self.language.as_ref().map(|[code, _]| &**code)
    }

    /// That language's name in English, in lower case.
    pub fn language_name(&self) -> Option<&str> {
        self.language.as_ref().map(|[_, name]| &**name)
    }
}

impl FromIterator<Segment> for Transcript {
    fn from_iter<T: IntoIterator<Item = Segment>>(segments: T) -> Self {
        let (segments, mut spoken) = (Vec::from_iter(segments), BTreeMap::<_, Duration>::new());
        for segment in &segments {
            *spoken.entry(&segment.language).or_default() += segment.end.saturating_sub(segment.start);
        }
        let language = spoken.into_iter().max_by_key(|&(_, time)| time).map(|(language, _)| language.clone());
        let text = segments.iter().map(|segment| &*segment.text).collect::<String>().trim().to_owned();
        Self { text, segments, language }
    }
}
