//! Speech to text over Wyoming, the protocol of Home Assistant's voice pipelines.

mod utterance;
mod wire;

use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::App;
use crate::connections::Stream;
use crate::error::{ApiError, Result};
use utterance::{Utterance, Wishes};
use wire::{Event, encode};

/// An error ends the connection, since clients wait for a transcript until it does.
pub async fn converse(app: &App, stream: &mut Stream) {
    let mut connection = Connection { app, stream: BufReader::new(stream), wishes: Wishes::default(), utterance: None };
    if let Err(error) = connection.run().await {
        app.monitor.record_request("wyoming", error.status);
        connection.stream.write_all(&error_event(&error)).await.ok();
    }
}

pub fn error_event(error: &ApiError) -> Vec<u8> {
    encode("error", &json!({"text": error.message, "code": error.code}))
}

struct Connection<'a> {
    app: &'a App,
    stream: BufReader<&'a mut Stream>,
    wishes: Wishes,
    utterance: Option<Utterance>,
}

impl Connection<'_> {
    async fn run(&mut self) -> Result<()> {
        let patience = self.app.settings.limits.patience;
        let too_slow =
            |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "too_slow", "the next event did not come in time");
        loop {
            let next = tokio::select! {
                next = timeout(patience, has_more(&mut self.stream)) => next,
                () = self.app.draining.cancelled(), if self.utterance.is_none() => return Ok(()),
            };
            match next {
                Ok(true) => {}
                Err(elapsed) if self.utterance.is_some() => return Err(too_slow(elapsed)),
                _ => return Ok(()),
            }
            let event = timeout(patience, Event::read(&mut self.stream)).await.map_err(too_slow)??;
            if let Some(answer) = self.answer(event).await?
                && self.stream.write_all(&answer).await.is_err()
            {
                return Ok(());
            }
        }
    }

    async fn answer(&mut self, event: Event) -> Result<Option<Vec<u8>>> {
        match &*event.kind {
            "describe" => return Ok(Some(encode("info", &info(self.app)))),
            "ping" => return Ok(Some(encode("pong", &event.data()?))),
            "transcribe" => {
                self.wishes = event.data()?;
                self.utterance = Some(Utterance::begin(self.app, &self.wishes).await?);
            }
            "audio-start" | "audio-chunk" => {
                let mut utterance = self.take_utterance().await?;
                if event.kind == "audio-chunk" {
                    utterance.push(&event)?;
                }
                self.utterance = Some(utterance);
            }
            "audio-stop" => return self.transcribe().await,
            // The protocol asks that other events be dropped, so that it can grow.
            _ => {}
        }
        Ok(None)
    }

    async fn take_utterance(&mut self) -> Result<Utterance> {
        match self.utterance.take() {
            Some(utterance) => Ok(utterance),
            None => Utterance::begin(self.app, &self.wishes).await,
        }
    }

    async fn transcribe(&mut self) -> Result<Option<Vec<u8>>> {
        let work = self.take_utterance().await?.finish(self.app);
        let transcript = tokio::select! {
            transcript = work => transcript?,
            false = has_more(&mut self.stream) => return Ok(None),
        };
        self.app.monitor.record_request("wyoming", StatusCode::OK);
        let context = std::mem::take(&mut self.wishes).context;
        Ok(Some(encode(
            "transcript",
            &json!({"text": transcript.text(), "language": transcript.language(), "context": context}),
        )))
    }
}

/// Waits until the client sends something, or goes away.
async fn has_more(stream: &mut BufReader<&mut Stream>) -> bool {
    stream.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty())
}

fn info(app: &App) -> Value {
    let artifact = |name: &str, maker: &str, url: &str, version: Option<&str>| json!({"name": name, "description": name, "attribution": {"name": maker, "url": url}, "installed": true, "version": version});
    let mut program = artifact(
        "ggml-turns",
        "whisper.cpp",
        "https://github.com/ggml-org/whisper.cpp",
        Some(env!("CARGO_PKG_VERSION")),
    );
    program["models"] = Value::from_iter(app.models.speech().map(|entry| {
        let mut model = artifact(entry.name(), "OpenAI", "https://github.com/openai/whisper", None);
        model["languages"] = entry.model.offer().languages().into();
        model
    }));
    json!({"asr": [program]})
}
