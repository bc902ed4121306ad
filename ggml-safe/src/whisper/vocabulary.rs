//! Whisper's tokens. Text comes first, then the end and the other control tokens, and then the timestamps.

use std::ffi::{CStr, CString};
use std::ops::Range;
use std::time::Duration;

use ggml_sys as sys;

use super::Whisper;
use super::detector::frames_in;
use super::language::Language;
use crate::{Error, Result, native};

pub(super) type Token = u32;

/// The distance between timestamps, and between the encoder's outputs.
pub(super) const TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub(super) struct Vocabulary {
    pub size: usize,
    pub end: Token,
    pub start: Token,
    pub previous: Token,
    pub no_speech: Token,
    pub first_timestamp: Token,
    /// The first distilled models were trained without them.
    pub has_timestamps: bool,
    no_timestamps: Token,
    translate: Token,
    transcribe: Token,
}

impl Vocabulary {
    /// # Safety
    ///
    /// The context is alive.
    pub unsafe fn of(model: *mut sys::whisper_context) -> Self {
        const LARGE_V3: usize = 51866;
        // SAFETY: the caller's promise.
        unsafe {
            let size = sys::whisper_n_vocab(model) as usize;
            Self {
                size,
                end: sys::whisper_token_eot(model) as Token,
                start: sys::whisper_token_sot(model) as Token,
                previous: sys::whisper_token_prev(model) as Token,
                no_speech: sys::whisper_token_nosp(model) as Token,
                first_timestamp: sys::whisper_token_beg(model) as Token,
                has_timestamps: sys::whisper_model_n_text_layer(model) != 2 || size == LARGE_V3,
                no_timestamps: sys::whisper_token_not(model) as Token,
                translate: sys::whisper_token_translate(model) as Token,
                transcribe: sys::whisper_token_transcribe(model) as Token,
            }
        }
    }

    pub fn languages(&self) -> Range<usize> {
        let first = self.start as usize + 1;
        first..first + Language::all(self.size).len()
    }

    /// What follows the start token.
    pub fn task(&self, language: Language, translate: bool, with_timestamps: bool) -> Vec<Token> {
        let task = if translate { self.translate } else { self.transcribe };
        let multilingual = [self.start + 1 + Token::from(language.0), task].into_iter();
        let untimed = (!(with_timestamps && self.has_timestamps)).then_some(self.no_timestamps);
        multilingual.filter(|_| self.languages().len() > 1).chain(untimed).collect()
    }

    /// The frame that a token points at, if it is a timestamp.
    pub fn frame_of(&self, token: Token) -> Option<usize> {
        token.checked_sub(self.first_timestamp).map(|ticks| frames_in(TICK * ticks))
    }
}

impl Whisper {
    /// Those of a token of text, which can be a part of a character.
    pub(super) fn bytes_of(&self, token: Token) -> &[u8] {
        assert!(token < self.vocabulary.end);
        // SAFETY: the token is the model's, and its text lasts as long as the model.
        unsafe { CStr::from_ptr(sys::whisper_token_to_str(self.as_ptrs().0, token as i32)) }.to_bytes()
    }

    /// The last `most` tokens of a text.
    pub(super) fn tokenize_end(&self, text: &str, most: usize) -> Result<Vec<Token>> {
        /// No token is longer.
        const LONGEST_TOKEN: usize = 64;
        if text.contains('\0') {
            return Err(Error::InvalidArgument("the prompt contains a NUL character".to_owned()));
        }
        let end = &text[text.floor_char_boundary(text.len().saturating_sub(most * LONGEST_TOKEN))..];
        let (mut tokens, end) = (vec![0; end.len()], CString::new(end).expect("it has no NUL"));
        // SAFETY: the context is alive, and no text has more tokens than bytes.
        let count = native::call(|| unsafe {
            sys::try_whisper_tokenize(self.as_ptrs().0, end.as_ptr(), tokens.as_mut_ptr().cast(), tokens.len() as i32)
        })?;
        tokens.truncate(count as usize);
        Ok(tokens.split_off(tokens.len().saturating_sub(most)))
    }
}
