//! What chats and completions share: their options, and sending their choices as one body or as a stream.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use axum::Json;
use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use ggml_safe::{Event, Llama, Message, Reply, ReplyInfo, ReplyOptions, Sampling, Stop, Token};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fields::Fields;
use crate::body::Ticket;
use crate::error::{ApiError, Result};
use crate::offered::Entry;
use crate::work::{self, Receiver, Sender};
use crate::{App, Monitor, Tuning};

const MOST_CHOICES: usize = 16;
/// OpenAI's bias that rules a token out.
const BAN: f32 = -100.0;

/// How an endpoint writes a choice, apart from its index and why it ended.
pub trait Wording {
    const ID_PREFIX: &str;
    /// The object's type, in a whole response and in a stream.
    const OBJECTS: [&str; 2];

    /// The pieces of a stream for one step.
    fn pieces(&mut self, events: Vec<Event>) -> Vec<Value>;
    /// The piece that comes with the reason why it ended.
    fn last_piece(&self) -> Value;
    /// `tokens` are all the [`Event::Token`]s.
    fn whole(self, message: Message, tokens: Vec<Event>) -> Value;
}

pub struct Request {
    pub entry: Arc<Entry>,
    /// The choices for each prompt.
    pub count: usize,
    /// All but the sampling, which needs the model.
    pub options: ReplyOptions,
    tuning: Tuning,
    name: String,
    is_streamed: bool,
    streams_usage: bool,
    received: Instant,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stops {
    One(String),
    Several(Vec<String>),
}

#[derive(Default, Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl Request {
    pub fn take(app: &App, fields: &mut Fields) -> Result<Self> {
        let name: String = fields.required("model")?;
        let (entry, count) = (app.models.find(&name)?, fields.optional("n")?.unwrap_or(1));
        if !(1..=MOST_CHOICES).contains(&count) {
            return Err(ApiError::invalid(format!("n must be from 1 to {MOST_CHOICES}")).at("n"));
        }
        let tuning = Tuning {
            temperature: fields.optional("temperature")?,
            top_p: fields.optional("top_p")?,
            // Other servers take -1 for all tokens.
            top_k: fields.optional::<i32>("top_k")?.map(|count| count.max(0).cast_unsigned()),
            min_p: fields.optional("min_p")?,
            repeat_penalty: fields.optional("repeat_penalty")?,
            presence_penalty: fields.optional("presence_penalty")?,
            frequency_penalty: fields.optional("frequency_penalty")?,
        };
        let mut logit_bias: BTreeMap<Token, f32> = fields.or_default("logit_bias")?;
        logit_bias.values_mut().filter(|bias| **bias <= BAN).for_each(|bias| *bias = f32::NEG_INFINITY);
        let seed = fields.optional::<i64>("seed")?.map(|seed| seed.rem_euclid(u32::MAX.into()) as u32);
        let options = ReplyOptions {
            sampling: Sampling { logit_bias, seed, grammar: fields.optional("grammar")?, ..Sampling::default() },
            max_tokens: fields.optional("max_tokens")?,
            stop: match fields.optional("stop")? {
                Some(Stops::One(stop)) => vec![stop],
                Some(Stops::Several(stops)) => stops,
                None => Vec::new(),
            },
            ..ReplyOptions::default()
        };
        let streams_usage = fields.or_default::<StreamOptions>("stream_options")?.include_usage == Some(true);
        let (is_streamed, received) = (fields.or_default("stream")?, Instant::now());
        Ok(Self { entry, count, options, tuning, name, is_streamed, streams_usage, received })
    }

    /// The options for one of a prompt's choices. The request comes first, then the server's settings, then the model's file.
    pub fn options_for(&self, llama: &Llama, choice: usize) -> ReplyOptions {
        let Sampling { logit_bias, seed, grammar, .. } = self.options.sampling.clone();
        let seed = seed.map(|seed| seed.wrapping_add(choice as u32));
        let tuned = self.tuning.apply(self.entry.settings.tuning.apply(llama.sampling()));
        ReplyOptions { sampling: Sampling { logit_bias, seed, grammar, ..tuned }, ..self.options.clone() }
    }

    /// Has `generate` write each choice, and responds. An error before the first token gets its own status.
    pub async fn respond<W: Wording>(
        self,
        app: &App,
        ticket: Ticket,
        generate: impl FnOnce(&Self, &mut Output<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Response> {
        let (queue, monitor, is_streamed) = (Arc::clone(&self.entry.running), app.monitor.clone(), self.is_streamed);
        let mut work = work::start(app, Some(&queue), ticket, move |client| {
            let envelope = json!({
                "id": format!("{}-{:032x}", W::ID_PREFIX, fastrand::u128(..)),
                "object": W::OBJECTS[usize::from(is_streamed)],
                "created": SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
                "model": self.name,
            });
            let mut output =
                Output { client, request: &self, monitor, envelope, choices: Vec::new(), infos: Vec::new() };
            generate(&self, &mut output)?;
            Ok(output.finish()?)
        })
        .await;
        let first = work.first().await?;
        Ok(if is_streamed { event_stream(first, work) } else { Json(first).into_response() })
    }
}

pub fn event_stream(first: Value, rest: Receiver<Value>) -> Response {
    let rest =
        stream::unfold(rest, async |mut rest| Some((rest.next().await?.unwrap_or_else(|error| error.body()), rest)));
    let texts =
        stream::iter([first]).chain(rest).map(|value| value.to_string()).chain(stream::iter(["[DONE]".to_owned()]));
    Sse::new(texts.map(|text| Ok::<_, Infallible>(sse::Event::default().data(text)))).into_response()
}

pub struct Output<'a> {
    pub client: &'a Sender<Value>,
    request: &'a Request,
    monitor: Monitor,
    envelope: Value,
    /// Those of a response that is not streamed.
    choices: Vec<Value>,
    infos: Vec<ReplyInfo>,
}

impl Output<'_> {
    /// Reads a reply as the next choice.
    pub fn write(&mut self, mut reply: Reply<'_>, mut wording: impl Wording) -> ggml_safe::Result<()> {
        let (name, mut tokens) = (self.request.entry.name(), Vec::new());
        if self.infos.is_empty() {
            self.monitor.record_first_token(name, self.request.received.elapsed());
        }
        let read = std::iter::from_fn(|| reply.step_events()).try_for_each(|events| {
            if self.request.is_streamed {
                wording.pieces(events?).into_iter().try_for_each(|piece| self.send_piece(piece, None))?;
            } else {
                tokens.extend(events?.into_iter().filter(|event| matches!(event, Event::Token { .. })));
            }
            self.client.check()
        });
        self.monitor.record_reply(name, reply.info());
        read?;
        let reason = Some(match reply.info().stop {
            Stop::ToolCalls => "tool_calls",
            Stop::MaxTokens | Stop::ContextFull => "length",
            _ => "stop",
        });
        if self.request.is_streamed {
            self.send_piece(wording.last_piece(), reason)?;
        } else {
            self.choices.push(self.choice(wording.whole(reply.message(), tokens), reason));
        }
        self.infos.push(reply.info().clone());
        Ok(())
    }

    fn choice(&self, mut choice: Value, reason: Option<&str>) -> Value {
        (choice["index"], choice["finish_reason"]) = (self.infos.len().into(), reason.into());
        choice
    }

    fn send_piece(&self, piece: Value, reason: Option<&str>) -> ggml_safe::Result<()> {
        let mut chunk = self.envelope.clone();
        chunk["choices"] = vec![self.choice(piece, reason)].into();
        self.client.send(chunk)
    }

    fn finish(self) -> ggml_safe::Result<()> {
        let Self { client, request, mut envelope, choices, infos, .. } = self;
        // A prompt counts once, however many choices it has.
        let prompts = infos.iter().step_by(request.count);
        let (prompt, evaluated) =
            prompts.fold((0, 0), |(all, new), info| (all + info.prompt_tokens, new + info.prompt_tokens_evaluated));
        let completion: usize = infos.iter().map(|info| info.tokens).sum();
        envelope["choices"] = choices.into();
        envelope["usage"] = json!({
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": prompt.saturating_sub(evaluated)},
        });
        if request.is_streamed && !request.streams_usage { Ok(()) } else { client.send(envelope) }
    }
}

/// How many of the likeliest tokens to report, with OpenAI's limit.
pub fn take_alternatives(fields: &mut Fields, name: &str) -> Result<Option<usize>> {
    match fields.optional(name)? {
        Some(21..) => Err(ApiError::invalid(format!("{name} must be from 0 to 20")).at(name)),
        count => Ok(count),
    }
}

/// JSON has no infinity. OpenAI writes this for what is very unlikely.
pub fn finite(log_probability: f32) -> f32 {
    log_probability.max(-9999.0)
}
