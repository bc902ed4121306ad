//! `/v1/completions`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use ggml_safe::{Event, LogProbability, Message, Vocabulary};
use serde_json::{Map, Value, json};

use super::fields::Fields;
use super::generation::{Output, Request, Wording, finite, take_alternatives};
use super::texts::{self, Text};
use crate::App;
use crate::error::{ApiError, Result};

/// As in OpenAI's API.
const DEFAULT_MAX_TOKENS: usize = 16;

pub async fn answer(State(app): State<Arc<App>>, body: Body) -> Result<Response> {
    let (ticket, mut fields) = Fields::from_json(&app, body).await?;
    let (mut request, prompts) = (Request::take(&app, &mut fields)?, texts::take(&mut fields, "prompt")?);
    request.options.max_tokens.get_or_insert(DEFAULT_MAX_TOKENS);
    request.options.log_probabilities = take_alternatives(&mut fields, "logprobs")?;
    let (echoes, has_tokens): (bool, _) = (fields.or_default("echo")?, request.options.log_probabilities.is_some());
    if echoes && has_tokens {
        return Err(ApiError::unsupported("echo", "log probabilities for the prompt"));
    }
    fields.only("best_of", request.count.into())?;
    fields.only("suffix", "".into())?;
    fields.finish()?;

    let generate = move |request: &Request, output: &mut Output<'_>| {
        let (model, progress) = (&request.entry.model, output.client.progress());
        for prompt in &prompts {
            for choice in 0..request.count {
                let llama = model.llama(progress)?;
                let (tokens, options) = (
                    prompt.tokens(|text| llama.vocabulary().tokenize_prompt(text))?,
                    request.options_for(&llama, choice),
                );
                let text = as_text(prompt, llama.vocabulary())?;
                let wording = Completion {
                    offset: text.chars().count(),
                    echo: if echoes { text } else { String::new() },
                    has_tokens,
                };
                model.complete(&tokens, &options, progress, |reply| output.write(reply, wording))?;
            }
        }
        Ok(())
    };
    request.respond::<Completion>(&app, ticket, generate).await
}

fn as_text(prompt: &Text, vocabulary: Vocabulary<'_>) -> Result<String> {
    Ok(match prompt {
        Text::String(text) => text.clone(),
        Text::Tokens(tokens) => {
            let pieces = tokens.iter().map(|&token| vocabulary.bytes(token)).collect::<ggml_safe::Result<Vec<_>>>()?;
            String::from_utf8_lossy(&pieces.concat()).into_owned()
        }
    })
}

struct Completion {
    /// What has yet to be sent of the prompt.
    echo: String,
    /// The characters before the next token, the prompt's included.
    offset: usize,
    has_tokens: bool,
}

impl Completion {
    fn piece(&mut self, mut text: String, events: Vec<Event>) -> Value {
        let name = |token: &LogProbability| String::from_utf8_lossy(&token.bytes).into_owned();
        let (mut tokens, mut values, mut tops, mut offsets) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for event in events {
            match event {
                Event::Text(more) => text += &more,
                Event::Token { chosen, alternatives } => {
                    let top =
                        alternatives.iter().chain([&chosen]).map(|token| (name(token), finite(token.value).into()));
                    tops.push(Map::from_iter(top));
                    tokens.push(name(&chosen));
                    values.push(finite(chosen.value));
                    offsets.push(self.offset);
                    self.offset += chosen.bytes.iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
                }
                _ => {}
            }
        }
        let log_probabilities =
            json!({"tokens": tokens, "token_logprobs": values, "top_logprobs": tops, "text_offset": offsets});
        json!({"text": std::mem::take(&mut self.echo) + &text, "logprobs": self.has_tokens.then_some(log_probabilities)})
    }
}

impl Wording for Completion {
    const ID_PREFIX: &str = "cmpl";
    const OBJECTS: [&str; 2] = ["text_completion"; 2];

    fn pieces(&mut self, events: Vec<Event>) -> Vec<Value> {
        Vec::from_iter((!events.is_empty() || !self.echo.is_empty()).then(|| self.piece(String::new(), events)))
    }

    fn last_piece(&self) -> Value {
        json!({"text": "", "logprobs": null})
    }

    fn whole(mut self, message: Message, tokens: Vec<Event>) -> Value {
        self.piece(message.content, tokens)
    }
}
