//! One utterance, from its first sound to its transcript.

use std::sync::Arc;
use std::time::Duration;

use ggml_safe::{AudioBuilder, TranscribeOptions, Transcript};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::wire::Event;
use crate::App;
use crate::error::{ApiError, Result};
use crate::offered::Entry;
use crate::work::{self, Receiver};

const LONGEST: Duration = Duration::from_secs(300);

/// The data of `transcribe`.
#[derive(Default, Deserialize)]
pub struct Wishes {
    name: Option<String>,
    language: Option<String>,
    /// Words that are likely to be said.
    transcript_names: Option<Vec<String>>,
    transcript_terms: Option<Vec<String>>,
    /// It goes back with the transcript.
    pub context: Option<Value>,
}

#[derive(Deserialize)]
struct Format {
    rate: u32,
    width: usize,
    channels: usize,
}

pub struct Utterance {
    entry: Arc<Entry>,
    options: TranscribeOptions,
    audio: AudioBuilder,
    /// The start of a frame whose end is in the next chunk.
    partial: Vec<u8>,
    place: OwnedSemaphorePermit,
    /// Dropping it cancels the fetch of the model, whose failure the transcription would repeat.
    _preparation: Receiver<()>,
}

impl Utterance {
    /// Starts fetching the model, while the person is still talking.
    pub async fn begin(app: &App, wishes: &Wishes) -> Result<Self> {
        let entry = wishes
            .name
            .as_ref()
            .filter(|name| !name.is_empty())
            .map_or_else(|| app.models.default_speech(), |name| app.models.find(name))?;
        let words = [&wishes.transcript_names, &wishes.transcript_terms].into_iter().flatten().flatten();
        let options = TranscribeOptions {
            language: wishes
                .language
                .clone()
                .filter(|language| !language.is_empty())
                .or(entry.settings.language.clone()),
            prompt: Some(Vec::from_iter(words.map(String::as_str)).join(", ")).filter(|prompt| !prompt.is_empty()),
            ..TranscribeOptions::default()
        };
        let place = Arc::clone(&app.utterances).try_acquire_owned().map_err(|_| ApiError::busy("utterances"))?;
        let model = entry.model.clone();
        let preparation =
            work::start(app, None, (), move |client| Ok(model.prepare_to_transcribe(client.progress())?)).await;
        Ok(Self { entry, options, audio: AudioBuilder::new(), partial: Vec::new(), place, _preparation: preparation })
    }

    /// Takes an `audio-chunk`, which has signed little-endian samples. They are resampled as they come.
    pub fn push(&mut self, chunk: &Event) -> Result<()> {
        let Format { rate, width, channels } = chunk.data()?;
        if !(1..=4).contains(&width) || !(1..=64).contains(&channels) {
            return Err(ApiError::invalid("a sample must have 1 to 4 bytes, and a frame 1 to 64 channels"));
        }
        self.partial.extend(&chunk.payload);
        let whole = self.partial.len() - self.partial.len() % (width * channels);
        let sample = |bytes: &[u8]| {
            let mut widened = [0; 4];
            widened[4 - width..].copy_from_slice(bytes);
            i32::from_le_bytes(widened) as f32 / -(i32::MIN as f32)
        };
        let samples = Vec::from_iter(self.partial.drain(..whole).as_slice().chunks(width).map(sample));
        self.audio.push(&samples, rate, channels)?;
        if self.audio.duration() > LONGEST {
            return Err(ApiError::invalid(format!("an utterance can last up to {} seconds", LONGEST.as_secs())));
        }
        Ok(())
    }

    /// Someone is waiting for this, so it does not queue behind uploads.
    pub async fn finish(self, app: &App) -> Result<Transcript> {
        let (Self { entry, options, audio, place, .. }, monitor) = (self, app.monitor.clone());
        let mut work = work::start(app, None, place, move |client| {
            let audio = audio.finish();
            let transcript = entry.model.transcribe(&audio, &options, client.progress())?;
            monitor.record_audio(entry.name(), audio.duration());
            Ok(client.send(transcript)?)
        })
        .await;
        work.first().await
    }
}
