//! The decoder's logits for tokens of the caller's choosing.

use std::ops::ControlFlow;

use ggml_sys as sys;

use super::Whisper;
use super::model::computed;
use crate::resident::sealed::HasOwner;
use crate::{Audio, Error, Priority, Result, native};

/// The spectrogram of up to 30 seconds of audio, ready for the encoder.
#[derive(Debug)]
pub struct Window<'a>(&'a mut Whisper);

impl Whisper {
    /// Prepares the first 30 seconds of `audio` for scoring. This runs on the CPU.
    pub fn window(&mut self, audio: &Audio) -> Result<Window<'_>> {
        let mut samples = vec![0.0; (sys::WHISPER_CHUNK_SIZE * sys::WHISPER_SAMPLE_RATE) as usize];
        samples.iter_mut().zip(audio.samples()).for_each(|(slot, sample)| *slot = *sample);
        let (model, state) = self.as_ptrs();
        // SAFETY: the samples are finite and as many as stated, and the state is ours alone.
        native::call(|| unsafe {
            sys::try_whisper_pcm_to_mel_with_state(model, state, samples.as_ptr(), samples.len() as i32, self.threads)
        })?;
        Ok(Window(self))
    }

    /// How many tokens there are, which is also the length of a row of logits.
    pub fn vocabulary_size(&self) -> usize {
        // SAFETY: the context is alive.
        unsafe { sys::whisper_n_vocab(self.as_ptrs().0) as usize }
    }
}

impl Window<'_> {
    /// Encodes the audio, feeds the decoder `tokens` one at a time, and returns the logits after the last.
    pub fn logits_after(&mut self, tokens: &[u32]) -> Result<&[f32]> {
        let whisper = &*self.0;
        let ((model, state), vocabulary) = (whisper.as_ptrs(), whisper.vocabulary_size());
        // SAFETY: the context is alive.
        let most = unsafe { sys::whisper_n_text_ctx(model) } as usize;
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
