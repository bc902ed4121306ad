//! The options of a transcription, and transcribing a whole recording.

use std::ops::ControlFlow;

use super::decoder::MOST_ROWS;
use super::language::Language;
use super::vocabulary::Token;
use super::{Heard, Listener, Transcript, Whisper};
use crate::owner::Progress;
use crate::{Audio, Error, Result};

/// How to transcribe.
#[derive(Clone, Debug, Default)]
pub struct TranscribeOptions {
    /// The spoken language, as a code such as `en` or a name such as `english`. `None` detects it, and follows a change.
    pub language: Option<String>,
    /// Translate into English.
    pub translate: bool,
    /// Text that comes before the speech, to suggest spellings and style. Each window sees its last 223 tokens.
    pub prompt: Option<String>,
    /// Search with this many beams, from 1 to 8. `None` takes the likeliest token each time.
    pub beams: Option<u32>,
    /// From 0, the default, to 1. A passage that comes out badly is tried again at higher ones.
    pub temperature: f32,
    /// Give each word its times and its confidence. That takes one more pass of the decoder for each window.
    pub word_times: bool,
}

/// The options, checked against a model.
#[derive(Debug)]
pub(super) struct Task {
    pub language: Option<Language>,
    pub translate: bool,
    /// What comes before the start token.
    pub prompt: Vec<Token>,
    pub beams: usize,
    pub temperature: f32,
    pub word_times: bool,
}

impl Task {
    pub fn new(whisper: &Whisper, options: &TranscribeOptions) -> Result<Self> {
        let &TranscribeOptions { translate, temperature, word_times, .. } = options;
        let beams = options.beams.unwrap_or(1) as usize;
        if !(1..=MOST_ROWS).contains(&beams) {
            return Err(Error::InvalidArgument(format!("{beams} beams is outside the range of 1 to {MOST_ROWS}")));
        } else if !(0.0..=1.0).contains(&temperature) {
            return Err(Error::InvalidArgument(format!("temperature is {temperature}, outside 0 to 1")));
        }
        let language = Language::parse(options.language.as_deref(), whisper.vocabulary.languages().len())?;
        let mut prompt =
            whisper.tokenize_end(options.prompt.as_deref().unwrap_or_default(), whisper.most_tokens / 2 - 1)?;
        if !prompt.is_empty() {
            prompt.insert(0, whisper.vocabulary.previous);
        }
        Ok(Self { language, translate, prompt, beams, temperature, word_times })
    }

    pub fn is_greedy(&self) -> bool {
        self.beams == 1 && self.temperature == 0.0
    }
}

impl Whisper {
    /// Transcribes a recording in whichever language it is in. One in which no speech is found gives an empty
    /// transcript, and takes no turn.
    pub fn transcribe(&mut self, audio: &Audio) -> Result<Transcript> {
        self.transcribe_with(audio, &TranscribeOptions::default(), |_| ControlFlow::Continue(()))
    }

    /// Transcribes with options. `progress` gets the fraction done after each token, and now and then while it waits
    /// for its turn. If it breaks, the result is [`Error::Cancelled`]. [`listen`](Self::listen) gives each segment as
    /// it is finished.
    pub fn transcribe_with(
        &mut self,
        audio: &Audio,
        options: &TranscribeOptions,
        mut progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Transcript> {
        self.listen(options)?.transcribe(audio, &mut progress)
    }
}

impl Listener<'_> {
    pub(crate) fn transcribe(mut self, audio: &Audio, progress: Progress<'_>) -> Result<Transcript> {
        let mut segments = Vec::new();
        let mut report = |heard| match heard {
            Heard::Progress(time) => progress(time.div_duration_f32(audio.duration()).min(1.0)),
            Heard::Segment(segment) => {
                segments.push(segment);
                ControlFlow::Continue(())
            }
            _ => ControlFlow::Continue(()),
        };
        self.push(audio.samples(), Audio::SAMPLE_RATE, 1, &mut report)?;
        self.finish(report).map(|()| Transcript::from_iter(segments))
    }
}
