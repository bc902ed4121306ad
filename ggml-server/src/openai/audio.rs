//! `/v1/audio/transcriptions` and `/v1/audio/translations`.

use std::convert::Infallible;
use std::io::Cursor;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use ggml_audio::subtitles;
use ggml_safe::{Audio, Segment, TranscribeOptions, Transcript};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fields::Fields;
use crate::error::{ApiError, Result};
use crate::{App, body, work};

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
    let options = TranscribeOptions {
        translate,
        language: fields.optional("language")?.or(entry.settings.language.clone()),
        prompt: fields.optional("prompt")?,
        temperature: fields.or_default("temperature")?,
        ..TranscribeOptions::default()
    };
    let (format, is_streamed): (Format, bool) = (fields.or_default("response_format")?, fields.or_default("stream")?);
    if is_streamed && !matches!(format, Format::Json | Format::Text) {
        return Err(ApiError::unsupported("stream", "streaming in formats other than json and text"));
    }
    fields.only("timestamp_granularities", json!(["segment"]))?;
    fields.only("chunking_strategy", json!("auto"))?;
    fields.finish()?;

    let (queue, monitor) = (Arc::clone(&entry.running), app.monitor.clone());
    let mut work = work::start(app, Some(&queue), ticket, move |client| {
        // The model travels while the recording is decoded.
        entry.model.prepare_to_transcribe(client.progress())?;
        let decoded = ggml_audio::read(Cursor::new(file), "the file");
        let audio = decoded.map_err(|error| ApiError::invalid(error.to_string()).at("file"))?.audio;
        let transcript = entry.model.transcribe(&audio, &options, client.progress())?;
        monitor.record_audio(entry.name(), audio.duration());
        Ok(client.send(match format {
            _ if is_streamed => events(&transcript),
            Format::Json => Json(json!({"text": transcript.text()})).into_response(),
            Format::Text => format!("{}\n", transcript.text()).into_response(),
            Format::Srt => subtitles::srt(subtitles::cues(&transcript)).into_response(),
            Format::Vtt => ([(CONTENT_TYPE, "text/vtt; charset=utf-8")], subtitles::vtt(subtitles::cues(&transcript)))
                .into_response(),
            Format::VerboseJson => Json(verbose(&transcript, &audio, &options)).into_response(),
        })?)
    })
    .await;
    work.first().await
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

fn events(transcript: &Transcript) -> Response {
    let (mut texts, whole) =
        (Vec::from_iter(transcript.segments().iter().map(|segment| &*segment.text)), transcript.text());
    texts.first_mut().into_iter().for_each(|first| *first = first.trim_start());
    texts.last_mut().into_iter().for_each(|last| *last = last.trim_end());
    let deltas = texts.into_iter().map(|text| json!({"type": "transcript.text.delta", "delta": text}));
    let events = deltas.chain([json!({"type": "transcript.text.done", "text": whole})]);
    Sse::new(stream::iter(Vec::from_iter(events.map(|event| Event::default().json_data(event))))).into_response()
}

fn verbose(transcript: &Transcript, audio: &Audio, options: &TranscribeOptions) -> Value {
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
            "avg_logprob": super::generation::finite(segment.log_probability()),
            "compression_ratio": segment.text.len() as f64 / compressed.len() as f64,
            "no_speech_prob": segment.no_speech_probability(),
        })
    };
    json!({
        "task": if options.translate { "translate" } else { "transcribe" },
        "language": if options.translate { "english" } else { transcript.language_name().unwrap_or_default() },
        "duration": audio.duration().as_secs_f64(),
        "text": transcript.text(),
        "segments": Vec::from_iter(transcript.segments().iter().enumerate().map(describe)),
    })
}
