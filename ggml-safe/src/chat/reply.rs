//! A reply as it is generated.

use super::Chat;
use super::stream::Stream;
use crate::resident::sealed::HasOwner;
use crate::{Error, Result, Sampler, Token};

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// The model finished.
    End,
    /// It reached [`ChatOptions::max_tokens`](super::ChatOptions::max_tokens).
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

/// The pieces of a reply, each whole characters. They join to the reply in [`Chat::messages`].
///
/// It holds nothing on the GPU between pieces, so other models can run while it is half read.
/// Dropping it cancels the rest, and keeps what has been read.
#[derive(Debug)]
#[must_use = "the model generates only as the reply is read"]
pub struct Reply<'a> {
    pub(super) chat: &'a mut Chat,
    pub(super) info: ReplyInfo,
    pub(super) sampler: Sampler,
    pub(super) stream: Stream,
    /// Chosen, and not yet evaluated: that can wait until its successor is wanted.
    pub(super) latest: Option<Token>,
    /// The count of cancellations when it began.
    pub(super) cancellations: u64,
}

impl Reply<'_> {
    /// Generates one token, which may add nothing to the answer, as while the model reasons.
    /// Use it in place of `next` to be able to cancel at every token.
    pub fn step(&mut self) -> Option<Result<String>> {
        if self.info.stop != Stop::Cancelled {
            return None;
        }
        let piece = self.generate().inspect_err(|_| self.info.stop = Stop::Failed);
        if let (Ok(piece), Some(answer)) = (&piece, self.chat.messages.last_mut()) {
            answer.content += piece;
        }
        Some(piece)
    }

    /// The facts so far. Until the reply ends, its stop reason is [`Stop::Cancelled`] and its reasoning empty.
    pub fn info(&self) -> &ReplyInfo {
        &self.info
    }

    /// Reads the rest, and returns it as one text.
    pub fn text(self) -> Result<String> {
        self.collect()
    }

    fn generate(&mut self) -> Result<String> {
        let context = &mut self.chat.context;
        if context.owner().canceller().count() != self.cancellations {
            return Err(Error::Cancelled);
        }
        if self.chat.max_tokens.is_some_and(|most| self.info.tokens >= most) {
            return Ok(self.finish(Stop::MaxTokens));
        }
        if let Some(latest) = self.latest {
            if context.tokens().len() == context.size() {
                return Ok(self.finish(Stop::ContextFull));
            }
            context.evaluate(&[latest])?;
        }
        let token = self.sampler.sample(context.logits().unwrap_or_default())?;
        let vocabulary = context.model().vocabulary();
        if vocabulary.is_end(token) {
            return Ok(self.finish(Stop::End));
        }
        self.latest = Some(token);
        self.info.tokens += 1;
        Ok(self.stream.push(&vocabulary.bytes_as(token, true)?, vocabulary.is_control(token)))
    }

    fn finish(&mut self, stop: Stop) -> String {
        self.info.stop = stop;
        self.stream.finish()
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
        self.chat.last_reply =
            Some(ReplyInfo { reasoning: self.stream.reasoning.trim().to_owned(), ..self.info.clone() });
    }
}
