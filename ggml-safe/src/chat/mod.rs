//! A conversation with a language model.

mod prompt;
mod reply;
mod session;
mod stream;
mod template;

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

pub use reply::{Reply, ReplyInfo, Stop};
pub use session::Resumed;

use crate::owner::Owner;
use crate::resident::sealed::HasOwner;
use crate::{Context, ContextOptions, Error, Llama, Result, Sampler, Sampling, Token};
use prompt::{Prompt, Prompter};
use stream::Stream;

/// Several times what the longest context holds.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// Who says a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Standing instructions, as the first message.
    System,
    /// The person.
    User,
    /// The model.
    Assistant,
}

/// One message of a conversation. Its content is always text, whatever it looks like.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Who says it.
    pub role: Role,
    /// What they say.
    pub content: String,
}

impl Message {
    /// A message.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into() }
    }
}

/// How to hold a [`Chat`].
#[derive(Clone, Debug)]
pub struct ChatOptions {
    /// The context that holds the conversation.
    pub context: ContextOptions,
    /// Standing instructions, which are never dropped.
    pub system: Option<String>,
    /// How replies are sampled.
    pub sampling: Sampling,
    /// The most tokens in a reply. `None` lets it fill the context.
    pub max_tokens: Option<usize>,
    /// A Jinja chat template to use in place of the model's own.
    pub template: Option<String>,
    /// Whether a model that can reason before it answers is asked to. The default is true.
    pub reasoning: bool,
}

impl Default for ChatOptions {
    fn default() -> Self {
        Self {
            context: ContextOptions::default(),
            system: None,
            sampling: Sampling::default(),
            max_tokens: None,
            template: None,
            reasoning: true,
        }
    }
}

/// A conversation whose history stays cached, so that each turn evaluates only what is new.
#[derive(Debug)]
pub struct Chat {
    context: Context,
    prompter: Prompter,
    sampling: Sampling,
    max_tokens: Option<usize>,
    messages: Vec<Message>,
    /// How many messages after the system prompt the model no longer sees.
    dropped: usize,
    last_reply: Option<ReplyInfo>,
}

impl Llama {
    /// Starts a conversation in a context of its own.
    pub fn chat(&self, options: ChatOptions) -> Result<Chat> {
        let prompter = Prompter::new(self, &options)?;
        Sampler::new(self, &options.sampling)?;
        let ChatOptions { context, system, sampling, max_tokens, .. } = options;
        let messages = Vec::from_iter(system.map(|system| Message::new(Role::System, system)));
        Ok(Chat {
            context: self.context(context)?,
            prompter,
            sampling,
            max_tokens,
            messages,
            dropped: 0,
            last_reply: None,
        })
    }
}

impl Chat {
    /// Adds the user's message, reads it, and returns the reply to be read piece by piece. If this
    /// fails, the conversation is as it was.
    ///
    /// When the context is nearly full, the model stops seeing the oldest turns; see
    /// [`ReplyInfo::dropped_messages`].
    pub fn reply(&mut self, text: &str) -> Result<Reply<'_>> {
        self.reply_with(text, |_| ControlFlow::Continue(()))
    }

    /// As [`reply`](Self::reply), with [`Context::evaluate_with`]'s `progress` while the prompt is read.
    pub fn reply_with(&mut self, text: &str, progress: impl FnMut(f32) -> ControlFlow<()>) -> Result<Reply<'_>> {
        if text.len() > MAX_MESSAGE_BYTES {
            return Err(Error::InvalidArgument(format!(
                "the message has {} bytes, and the limit is {MAX_MESSAGE_BYTES}",
                text.len()
            )));
        }
        let (message, cancellations) = (Message::new(Role::User, text), self.context.owner().canceller().count());
        let (dropped, prompt) = self.fitting_prompt(&message)?;
        // Each reply needs its own grammar state, and a repeated question its own draws.
        let seed = self.sampling.seed.map(|seed| seed.wrapping_add(self.messages.len() as u32));
        let sampler = Sampler::new(self.context.model(), &Sampling { seed, ..self.sampling.clone() })?;

        // The last token is always evaluated, for its logits.
        let cached = self
            .context
            .tokens()
            .iter()
            .zip(&prompt.tokens[..prompt.tokens.len() - 1])
            .take_while(|(old, new)| old == new)
            .count();
        let evaluated_before = self.context.evaluated();
        self.context.truncate(cached);
        self.context.evaluate_with(&prompt.tokens[cached..], progress)?;

        self.dropped = dropped;
        self.messages.extend([message, Message::new(Role::Assistant, "")]);
        let info = ReplyInfo {
            stop: Stop::Cancelled,
            prompt_tokens: prompt.tokens.len(),
            prompt_tokens_evaluated: (self.context.evaluated() - evaluated_before) as usize,
            tokens: 0,
            dropped_messages: dropped,
            reasoning: String::new(),
        };
        Ok(Reply { chat: self, info, sampler, stream: Stream::after(&prompt.text), latest: None, cancellations })
    }

    /// The facts of the latest reply, once it has been dropped or read to its end.
    pub fn last_reply(&self) -> Option<&ReplyInfo> {
        self.last_reply.as_ref()
    }

    /// The whole conversation, including what the model no longer sees.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Replaces the conversation, to edit, undo or import it. The next reply reuses the cache up
    /// to the first difference.
    pub fn set_messages(&mut self, messages: Vec<Message>) {
        let is_kept = messages.get(self.system_length() + self.dropped).is_some_and(|first| first.role == Role::User);
        self.dropped = if is_kept { self.dropped } else { 0 };
        self.messages = messages;
        self.last_reply = None;
    }

    /// The tokens that the model would be given if the user now said `text`.
    pub fn prompt_for(&self, text: &str) -> Result<Vec<Token>> {
        Ok(self.fitting_prompt(&Message::new(Role::User, text))?.1.tokens)
    }

    /// The context that holds the conversation.
    pub fn context(&self) -> &Context {
        &self.context
    }

    fn system_length(&self) -> usize {
        self.messages.iter().take_while(|message| message.role == Role::System).count()
    }

    /// The prompt, and how many messages it leaves out.
    fn fitting_prompt(&self, message: &Message) -> Result<(usize, Prompt)> {
        let (system, history) = self.messages.split_at(self.system_length());
        let without = |dropped: usize| {
            let messages = system.iter().chain(history.iter().skip(dropped)).chain([message]);
            self.prompter.prompt(self.context.model().vocabulary(), messages)
        };
        let size = self.context.size();
        let room = size - self.max_tokens.unwrap_or(usize::MAX).min(size / 4);

        let (mut dropped, mut prompt) = (self.dropped, without(self.dropped)?);
        if prompt.tokens.len() > room {
            // What is kept has to be evaluated again, so make room for several turns at once.
            let starts: Vec<_> =
                (dropped + 1..history.len()).filter(|&index| history[index].role == Role::User).collect();
            let too_long =
                starts.partition_point(|&start| without(start).is_ok_and(|prompt| prompt.tokens.len() > room * 3 / 4));
            dropped = starts.get(too_long).copied().unwrap_or(history.len());
            prompt = without(dropped)?;
        }
        match prompt.tokens.len() {
            0 => Err(template::unusable("it gave an empty prompt")),
            needed if needed > size => Err(Error::ContextFull { needed, available: size }),
            _ => Ok((dropped, prompt)),
        }
    }
}

impl HasOwner for Chat {
    fn owner(&self) -> &Owner {
        self.context.owner()
    }
}
