//! `/v1/audio/transcriptions` and `/v1/audio/translations`.

use std::convert::Infallible;
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use ggml_audio::subtitles::Writer;
use ggml_audio::{Chunk, Reader};
use ggml_safe::{Audio, Heard, Segment, TranscribeOptions, Transcript, Word};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fields::Fields;
use super::generation::{event_stream, finite};
use crate::error::{ApiError, Result};
use crate::offered::Entry;
use crate::work::{self, Sender};
use crate::{App, Monitor, body};

const MOST_PARTS: usize = 64;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Json,
    Text,
    Srt,
    Vtt,
    VerboseJson,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Granularity {
    Segment,
    Word,
}

struct Upload {
    entry: Arc<Entry>,
    file: Bytes,
    options: TranscribeOptions,
    monitor: Monitor,
}

pub async fn transcribe(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    answer(&app, request, false).await
}

pub async fn translate(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    answer(&app, request, true).await
}

async fn answer(app: &App, request: Request, translate: bool) -> Result<Response> {
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = multer::parse_boundary(content_type.unwrap_or_default());
    let boundary =
        boundary.map_err(|_| ApiError::invalid("the body must be multipart/form-data, with a file and a model"))?;
    let (ticket, bytes) = body::read(app, request.into_body(), app.settings.limits.audio_body).await?;
    let (file, mut fields) = read_form(bytes, boundary).await?;

    let entry = app.models.find(&fields.required::<String>("model")?)?;
    let (format, is_streamed): (Format, bool) = (fields.or_default("response_format")?, fields.or_default("stream")?);
    let wants_words = fields.or_default::<Vec<Granularity>>("timestamp_granularities")?.contains(&Granularity::Word);
    if is_streamed && !matches!(format, Format::Json | Format::Text) {
        return Err(ApiError::unsupported("stream", "streaming in formats other than json and text"));
    } else if wants_words && format != Format::VerboseJson {
        return Err(ApiError::invalid("word times need the response_format verbose_json").at("timestamp_granularities"));
    }
    let options = TranscribeOptions {
        translate,
        language: fields.optional("language")?.or(entry.settings.language.clone()),
        prompt: fields.optional("prompt")?,
        temperature: fields.or_default("temperature")?,
        word_times: wants_words || matches!(format, Format::Srt | Format::Vtt),
        ..TranscribeOptions::default()
    };
    fields.only("chunking_strategy", json!("auto"))?;
    fields.finish()?;

    let (queue, upload) = (Arc::clone(&entry.running), Upload { entry, file, options, monitor: app.monitor.clone() });
    if is_streamed {
        let mut work = work::start(app, Some(&queue), ticket, move |client| upload.stream(client)).await;
        return Ok(event_stream(work.first().await?, work));
    }
    work::start(app, Some(&queue), ticket, move |client| Ok(client.send(upload.respond(client, format)?)?))
        .await
        .first()
        .await
}

impl Upload {
    fn stream(&self, client: &Sender<Value>) -> Result<()> {
        let (transcript, _) = self.hear(client, |index, segment| {
            let text = if index == 0 { segment.text.trim_start() } else { &segment.text };
            client.send(json!({"type": "transcript.text.delta", "delta": text}))
        })?;
        Ok(client.send(json!({"type": "transcript.text.done", "text": transcript.text()}))?)
    }

    fn respond(&self, client: &Sender<Response>, format: Format) -> Result<Response> {
        let (transcript, duration) = self.hear(client, |_, _| Ok(()))?;
        Ok(match format {
            Format::Json => Json(json!({"text": transcript.text()})).into_response(),
            Format::Text => format!("{}\n", transcript.text()).into_response(),
            Format::Srt => Writer::srt().file(transcript.segments()).into_response(),
            Format::Vtt => {
                ([(CONTENT_TYPE, "text/vtt; charset=utf-8")], Writer::vtt().file(transcript.segments())).into_response()
            }
            Format::VerboseJson => Json(verbose(&transcript, duration, &self.options)).into_response(),
        })
    }

    /// Decodes as it transcribes, since a small file can hold hours of sound. Returns the sound's length too.
    fn hear<T>(
        &self,
        client: &Sender<T>,
        each: impl Fn(usize, &Segment) -> ggml_safe::Result<()>,
    ) -> Result<(Transcript, Duration)> {
        let refuse = |error: ggml_audio::Error| ApiError::invalid(error.to_string()).at("file");
        let mut reader = Reader::new(Cursor::new(self.file.clone()), "the file", None).map_err(refuse)?;
        Audio::check_duration(reader.announced().unwrap_or_default())?;
        let (mut listener, mut segments) = (self.entry.model.listen(&self.options, client.progress())?, Vec::new());
        let mut report = |heard| {
            if let Heard::Segment(segment) = heard {
                // If that fails, the client has gone.
                each(segments.len(), &segment).ok();
                segments.push(segment);
            }
            client.progress()(0.0)
        };
        let mut duration = Duration::ZERO;
        for chunk in &mut reader {
            let chunk = chunk.map_err(refuse)?;
            duration += chunk.duration();
            Audio::check_duration(duration)?;
            let Chunk { samples, sample_rate, channels } = chunk;
            listener.push(&samples, sample_rate, channels, &mut report)?;
        }
        listener.finish(report)?;
        reader.damage().inspect(|damage| tracing::warn!("an uploaded recording {damage}"));
        let transcript = Transcript::from_iter(segments);
        self.entry.model.expect_answer(&transcript);
        self.monitor.record_audio(self.entry.name(), duration);
        Ok((transcript, duration))
    }
}

/// The file's name is never used. An empty field counts as missing.
async fn read_form(bytes: Bytes, boundary: String) -> Result<(Bytes, Fields)> {
    let malformed = |error| ApiError::invalid(format!("the form is malformed: {error}"));
    let mut form = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(bytes)]), boundary);
    let (mut file, mut fields) = (None, Map::new());
    while let Some((index, part)) = form.next_field_with_idx().await.map_err(malformed)? {
        let name = part.name().unwrap_or_default().to_owned();
        if index == MOST_PARTS || name == "file" && file.is_some() {
            return Err(ApiError::invalid(format!("a form can have one file, and up to {MOST_PARTS} parts")));
        } else if name == "file" {
            file = Some(part.bytes().await.map_err(malformed)?);
            continue;
        }
        let text = part.text().await.map_err(malformed)?;
        let value = match &*name {
            _ if text.is_empty() => Value::Null,
            "temperature" | "stream" => serde_json::from_str(&text.to_ascii_lowercase()).unwrap_or(text.into()),
            _ => text.into(),
        };
        match name.strip_suffix("[]") {
            Some(list) => fields
                .entry(list)
                .or_insert(json!([]))
                .as_array_mut()
                .into_iter()
                .for_each(|list| list.push(value.clone())),
            None => drop(fields.insert(name, value)),
        }
    }
    Ok((file.ok_or_else(|| ApiError::invalid("file is missing").at("file"))?, Fields::new(fields)))
}

fn verbose(transcript: &Transcript, duration: Duration, options: &TranscribeOptions) -> Value {
    /// Whisper counts its place in frames of 10 ms.
    const FRAME_MS: u128 = 10;
    let describe = |(id, segment): (usize, &Segment)| {
        let compressed = miniz_oxide::deflate::compress_to_vec_zlib(segment.text.as_bytes(), 6);
        json!({
            "id": id,
            "seek": segment.start.as_millis() / FRAME_MS,
            "start": segment.start.as_secs_f64(),
            "end": segment.end.as_secs_f64(),
            "text": segment.text,
            "tokens": segment.tokens,
            "temperature": options.temperature,
            "avg_logprob": finite(segment.log_probability()),
            "compression_ratio": segment.text.len() as f64 / compressed.len() as f64,
            "no_speech_prob": segment.no_speech_probability(),
        })
    };
    let word = |word: &Word| {
        let (start, end) = (word.start.as_secs_f64(), word.end.as_secs_f64());
        json!({"word": word.text.trim(), "start": start, "end": end, "probability": word.confidence()})
    };
    let mut answer = json!({
        "task": if options.translate { "translate" } else { "transcribe" },
        "language": if options.translate { "english" } else { transcript.language_name().unwrap_or_default() },
        "duration": duration.as_secs_f64(),
        "text": transcript.text(),
        "segments": Vec::from_iter(transcript.segments().iter().enumerate().map(describe)),
    });
    if options.word_times {
        answer["words"] = transcript.segments().iter().flat_map(|segment| &segment.words).map(word).collect();
    }
    answer
}
