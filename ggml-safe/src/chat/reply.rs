//! A reply as it is generated.

use std::ops::ControlFlow;

use super::generation::Generation;
use super::{Event, History, Message};
use crate::resident::sealed::HasOwner;
use crate::{Context, Error, Result, Token};

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// The model finished.
    End,
    /// The model finished with calls, and waits for their results.
    ToolCalls,
    /// It came to one of [`ReplyOptions::stop`](super::ReplyOptions::stop).
    StopString,
    /// It reached [`ReplyOptions::max_tokens`](super::ReplyOptions::max_tokens).
    MaxTokens,
    /// It filled the context.
    ContextFull,
    /// The caller stopped reading it.
    Cancelled,
    /// The iterator gave an error.
    Failed,
}

/// The facts of a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplyInfo {
    /// Why it ended.
    pub stop: Stop,
    /// The length of its prompt.
    pub prompt_tokens: usize,
    /// How many of those were not in the cache.
    pub prompt_tokens_evaluated: usize,
    /// How many tokens it has, the reasoning included.
    pub tokens: usize,
    /// How many of the oldest messages the model no longer sees, because the context is too small.
    pub dropped_messages: usize,
    /// What the model thought before it answered.
    pub reasoning: String,
}

/// The pieces of a reply's text, each whole characters. [`events`](Self::events) gives the reasoning and the calls too.
///
/// It holds nothing on the GPU between pieces, so other models can run while it is half read.
/// Dropping it cancels the rest, and a [`Chat`](super::Chat) keeps what has been read.
#[derive(Debug)]
#[must_use = "the model generates only as the reply is read"]
pub struct Reply<'a> {
    context: &'a mut Context,
    generation: Generation,
    max_tokens: Option<usize>,
    /// The count of cancellations when it began.
    cancellations: u64,
    /// Chosen, and not yet evaluated: that can wait until its successor is wanted.
    latest: Option<Token>,
    /// It is given after the events of the step that failed.
    failure: Option<Error>,
    pub(super) info: ReplyInfo,
    /// Its last message is this reply.
    pub(super) history: Option<&'a mut History>,
}

impl<'a> Reply<'a> {
    /// Reads the prompt, from the first token that the context does not already hold.
    pub(super) fn begin(
        context: &'a mut Context,
        prompt: &[Token],
        settled: usize,
        generation: Generation,
        max_tokens: Option<usize>,
        progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Self> {
        let (cancellations, evaluated_before) = (context.own_canceller().count(), context.evaluated());
        context.read(prompt, settled, progress)?;
        let info = ReplyInfo {
            stop: Stop::Cancelled,
            prompt_tokens: prompt.len(),
            prompt_tokens_evaluated: (context.evaluated() - evaluated_before) as usize,
            tokens: 0,
            dropped_messages: 0,
            reasoning: String::new(),
        };
        Ok(Self { context, generation, max_tokens, cancellations, latest: None, failure: None, info, history: None })
    }

    /// Generates one token, which may add nothing to the text, as while the model reasons.
    /// Use it in place of `next` to be able to cancel at every token.
    pub fn step(&mut self) -> Option<Result<String>> {
        let text = |event| if let Event::Text(text) = event { Some(text) } else { None };
        Some(self.step_events()?.map(|events| events.into_iter().filter_map(text).collect()))
    }

    /// As [`step`](Self::step), with all that the token adds.
    pub fn step_events(&mut self) -> Option<Result<Vec<Event>>> {
        if self.info.stop != Stop::Cancelled {
            return self.failure.take().map(Err);
        }
        let mut events = Vec::new();
        let stop = self.generate(&mut events);
        match stop.and_then(|stop| stop.map(|stop| self.generation.finish(stop, &mut events)).transpose()) {
            Ok(None) => return Some(Ok(events)),
            Ok(Some(stop)) => self.info.stop = stop,
            Err(error) => (self.info.stop, self.failure) = (Stop::Failed, Some(error)),
        }
        self.context.rest();
        self.info.reasoning = self.message().reasoning.trim().to_owned();
        Some(self.failure.take_if(|_| events.is_empty()).map_or(Ok(events), Err))
    }

    /// The rest of the reply as events. They add up to its [`message`](Self::message).
    pub fn events(&mut self) -> impl Iterator<Item = Result<Event>> + use<'_, 'a> {
        std::iter::from_fn(|| self.step_events()).flat_map(|step| match step {
            Ok(events) => events.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    /// The facts so far. Until the reply ends, its stop reason is [`Stop::Cancelled`] and its reasoning empty.
    pub fn info(&self) -> &ReplyInfo {
        &self.info
    }

    /// The reply as far as its events have come. It has only those calls that are complete and follow their schemas.
    pub fn message(&self) -> Message {
        self.generation.message()
    }

    /// Reads the rest, and returns it as one text.
    pub fn text(self) -> Result<String> {
        self.collect()
    }

    /// Reads the rest, and returns the whole reply.
    pub fn finish(&mut self) -> Result<Message> {
        self.events().try_for_each(|event| event.map(drop))?;
        Ok(self.message())
    }

    /// Reads up to the first text or call.
    pub(super) fn begins_with_call(&mut self, mut progress: impl FnMut(f32) -> ControlFlow<()>) -> Result<bool> {
        while let Some(events) = self.step_events() {
            if let Some(first) = events?.iter().find(|event| matches!(event, Event::Text(_) | Event::Call { .. })) {
                return Ok(matches!(first, Event::Call { .. }));
            } else if progress(1.0).is_break() {
                return Err(Error::Cancelled);
            }
        }
        Ok(false)
    }

    fn generate(&mut self, events: &mut Vec<Event>) -> Result<Option<Stop>> {
        if self.context.own_canceller().count() != self.cancellations {
            return Err(Error::Cancelled);
        }
        if self.max_tokens.is_some_and(|most| self.info.tokens >= most) {
            return Ok(Some(Stop::MaxTokens));
        }
        if let Some(latest) = self.latest {
            if self.context.tokens().len() == self.context.size() {
                return Ok(Some(Stop::ContextFull));
            }
            self.context.evaluate(&[latest])?;
        }
        let ControlFlow::Continue((token, stop)) =
            self.generation.advance(self.context.logits().unwrap_or_default(), events)?
        else {
            return Ok(Some(Stop::End));
        };
        self.latest = Some(token);
        self.info.tokens += 1;
        Ok(stop)
    }
}

impl Iterator for Reply<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        std::iter::from_fn(|| self.step()).find(|piece| !piece.as_ref().is_ok_and(String::is_empty))
    }
}

impl Drop for Reply<'_> {
    fn drop(&mut self) {
        self.context.rest();
        if let Some(history) = self.history.take() {
            let message = self.generation.message();
            history
                .end_reply(ReplyInfo { reasoning: message.reasoning.trim().to_owned(), ..self.info.clone() }, message);
        }
    }
}
