//! The decoder's logits for tokens of the caller's choosing.

use std::ops::ControlFlow;

use ggml_sys as sys;

use super::Whisper;
use super::model::computed;
use crate::resident::sealed::HasOwner;
use crate::{Audio, Error, Priority, Result};

/// The spectrogram of up to 30 seconds of audio, ready for the encoder.
#[derive(Debug)]
pub struct Window<'a>(&'a mut Whisper);

impl Whisper {
    /// Prepares the first 30 seconds of `audio` for scoring. This runs on the CPU.
    pub fn window(&mut self, audio: &Audio) -> Result<Window<'_>> {
        self.set_sound(audio.samples()).map(|()| Window(self))
    }

    /// How many tokens there are, which is also the length of a row of logits.
    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary.size
    }
}

impl Window<'_> {
    /// Encodes the audio, feeds the decoder `tokens` one at a time, and returns the logits after the last.
    pub fn logits_after(&mut self, tokens: &[u32]) -> Result<&[f32]> {
        let whisper = &*self.0;
        let ((model, state), vocabulary) = (whisper.as_ptrs(), whisper.vocabulary_size());
        let most = whisper.most_tokens;
        if tokens.len() > most {
            return Err(Error::ContextFull { needed: tokens.len(), available: most });
        }
        if tokens.is_empty() || tokens.iter().any(|&token| token as usize >= vocabulary) {
            return Err(Error::InvalidArgument(format!("there must be tokens, each below {vocabulary}")));
        }
        whisper.owner().take_turn(Priority::Urgent, &mut |_| ControlFlow::Continue(()), |turn| {
            // SAFETY: the state holds a spectrogram, and is ours alone.
            computed(turn, || unsafe { sys::try_whisper_encode_with_state(model, state, 0, whisper.threads) })?;
            tokens.iter().zip(0..).try_for_each(|(token, position)| {
                // SAFETY: the token and its position are in range.
                computed(turn, || unsafe {
                    sys::try_whisper_decode_with_state(model, state, &token.cast_signed(), 1, position, whisper.threads)
                })
            })
        })?;
        // SAFETY: the last step wrote one row, which stays until the state is next used.
        Ok(unsafe { std::slice::from_raw_parts(sys::whisper_get_logits_from_state(state), vocabulary) })
    }
}
