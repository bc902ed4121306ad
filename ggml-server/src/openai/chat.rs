//! `/v1/chat/completions`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use ggml_safe::{Event, LogProbability, Message};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fields::{Fields, schema_or_none};
use super::generation::{Output, Request, Wording, finite, take_alternatives};
use super::messages::{take_messages, take_tools};
use crate::App;
use crate::error::{ApiError, Result};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum ResponseFormat {
    Text {},
    JsonObject {
        /// Clients of llama.cpp put a schema here.
        schema: Option<Value>,
    },
    JsonSchema {
        json_schema: NamedSchema,
    },
}

/// A reply always follows the schema, so `strict` makes no difference.
#[derive(Deserialize)]
struct NamedSchema {
    schema: Option<Value>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

pub async fn answer(State(app): State<Arc<App>>, body: Body) -> Result<Response> {
    let (ticket, mut fields) = Fields::from_json(&app, body).await?;
    let (mut request, messages) = (Request::take(&app, &mut fields)?, take_messages(&mut fields)?);
    let (options, settings) = (&mut request.options, &request.entry.settings);
    (options.tools, options.tool_choice) = take_tools(&mut fields)?;
    options.parallel_calls = fields.optional("parallel_tool_calls")?.unwrap_or(true);
    options.max_tokens = fields.optional("max_completion_tokens")?.or(options.max_tokens).or(settings.max_tokens);
    options.template_variables = fields.or_default("chat_template_kwargs")?;
    options.reasoning = match fields.optional::<String>("reasoning_effort")? {
        Some(effort) => effort.as_str().into(),
        None => settings.reasoning.clone(),
    };
    let any_object = || json!({"type": "object", "additionalProperties": true});
    options.schema = match fields.optional("response_format")? {
        None | Some(ResponseFormat::Text {}) => None,
        Some(ResponseFormat::JsonObject { schema }) => Some(schema.unwrap_or_else(any_object)),
        Some(ResponseFormat::JsonSchema { json_schema: NamedSchema { schema, others } }) => {
            Some(schema_or_none(schema, &others, "response_format.json_schema.schema")?.unwrap_or_else(any_object))
        }
    };
    options.log_probabilities =
        match (fields.or_default("logprobs")?, take_alternatives(&mut fields, "top_logprobs")?.unwrap_or(0)) {
            (true, count) => Some(count),
            (false, 0) => None,
            (false, _) => return Err(ApiError::invalid("top_logprobs needs logprobs to be true").at("top_logprobs")),
        };
    fields.only("modalities", json!(["text"]))?;
    fields.only("verbosity", json!("medium"))?;
    fields.finish()?;

    let generate = move |request: &Request, output: &mut Output<'_>| {
        let (model, progress) = (&request.entry.model, output.client.progress());
        for choice in 0..request.count {
            let options = request.options_for(&model.llama(progress)?, choice);
            let wording = Chat { has_begun: false, has_tokens: options.log_probabilities.is_some() };
            model.respond(&messages, &options, progress, |reply| output.write(reply, wording))?;
        }
        Ok(())
    };
    request.respond::<Chat>(&app, ticket, generate).await
}

struct Chat {
    has_begun: bool,
    has_tokens: bool,
}

impl Wording for Chat {
    const ID_PREFIX: &str = "chatcmpl";
    const OBJECTS: [&str; 2] = ["chat.completion", "chat.completion.chunk"];

    /// One for each event, since Home Assistant reads only the first call of a chunk.
    fn pieces(&mut self, events: Vec<Event>) -> Vec<Value> {
        let opening =
            (!std::mem::replace(&mut self.has_begun, true)).then(|| json!({"role": "assistant", "content": ""}));
        let (tokens, others): (Vec<_>, Vec<_>) =
            events.into_iter().partition(|event| matches!(event, Event::Token { .. }));
        let deltas = others.into_iter().map(|event| match event {
            Event::Text(text) => json!({"content": text}),
            Event::Reasoning(text) => json!({"reasoning_content": text}),
            Event::Call { index, id, name } => {
                json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}]})
            }
            Event::Arguments { index, text } => json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]}),
            _ => json!({}),
        });
        let mut pieces = Vec::from_iter(opening.into_iter().chain(deltas).map(|delta| json!({"delta": delta})));
        if !tokens.is_empty() {
            let mut last = pieces.pop().unwrap_or_else(|| self.last_piece());
            last["logprobs"] = log_probabilities(tokens);
            pieces.push(last);
        }
        pieces
    }

    fn last_piece(&self) -> Value {
        json!({"delta": {}})
    }

    fn whole(self, Message { content, reasoning, calls, .. }: Message, tokens: Vec<Event>) -> Value {
        let content = Some(content).filter(|content| calls.is_empty() || !content.is_empty());
        let mut message = json!({"role": "assistant", "content": content, "refusal": null});
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.into();
        }
        if !calls.is_empty() {
            let describe = |call: ggml_safe::ToolCall| json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}});
            message["tool_calls"] = calls.into_iter().map(describe).collect();
        }
        json!({"message": message, "logprobs": self.has_tokens.then(|| log_probabilities(tokens))})
    }
}

fn log_probabilities(tokens: Vec<Event>) -> Value {
    let describe = |LogProbability { bytes, value, .. }| json!({"token": String::from_utf8_lossy(&bytes), "logprob": finite(value), "bytes": bytes});
    let content = tokens.into_iter().filter_map(|event| {
        let Event::Token { chosen, alternatives } = event else { return None };
        let mut token = describe(chosen);
        token["top_logprobs"] = alternatives.into_iter().map(describe).collect();
        Some(token)
    });
    json!({"content": Vec::from_iter(content), "refusal": null})
}
