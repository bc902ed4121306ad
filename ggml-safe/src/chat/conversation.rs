//! A conversation that keeps its history.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::prompt::{Prompt, Prompter};
use super::schema::Schemas;
use super::session::Known;
use super::{
    Abilities, History, Message, Reasoning, Reply, ReplyInfo, ReplyOptions, Responder, ResponderOptions, Role,
};
use crate::owner::Owner;
use crate::resident::sealed::HasOwner;
use crate::{Context, ContextOptions, Llama, Result, Sampler, Sampling, Token};

/// How to hold a [`Chat`]. [`Chat::options_mut`] has the rest: tools, a schema, stop strings and more.
#[derive(Clone, Debug)]
pub struct ChatOptions {
    /// The context that holds the conversation.
    pub context: ContextOptions,
    /// Standing instructions, which are never dropped. They come first in any conversation that has none of its own.
    pub system: Option<String>,
    /// How replies are sampled. The default follows the model's file.
    pub sampling: Sampling,
    /// The most tokens in a reply. `None` lets it fill the context.
    pub max_tokens: Option<usize>,
    /// A Jinja chat template of up to 256 KiB to use in place of the model's own.
    pub template: Option<String>,
    /// True, the default, leaves reasoning to the template: [`Reasoning::Default`]. False is [`Reasoning::Off`].
    pub reasoning: bool,
}

impl Default for ChatOptions {
    fn default() -> Self {
        Self {
            context: ContextOptions::default(),
            system: None,
            sampling: Sampling::of_any_model(),
            max_tokens: None,
            template: None,
            reasoning: true,
        }
    }
}

/// A conversation whose history stays cached, so that each turn evaluates only what is new.
#[derive(Debug)]
pub struct Chat {
    pub(super) responder: Responder,
    pub(super) history: History,
    pub(super) files: Known,
    system: Option<Message>,
    options: ReplyOptions,
}

impl Llama {
    /// Starts a conversation. Those with the same context options share their cache, and are batched when they run at once.
    pub fn chat(&self, options: ChatOptions) -> Result<Chat> {
        let ChatOptions { context, system, sampling, max_tokens, template, reasoning } = options;
        let reasoning = if reasoning { Reasoning::Default } else { Reasoning::Off };
        let mut chat = Chat {
            responder: self.responder(ResponderOptions { context, template })?,
            history: History::default(),
            files: Known::default(),
            system: system.map(|system| Message::new(Role::System, system)),
            options: ReplyOptions { sampling, max_tokens, reasoning, ..ReplyOptions::default() },
        };
        chat.set_messages(Vec::new());
        chat.check_options().map(|()| chat)
    }
}

impl Chat {
    /// Adds the user's message, reads it, and returns the reply to be read piece by piece. If this
    /// fails, the conversation is as it was.
    ///
    /// When the context is nearly full, the model stops seeing the oldest turns; see
    /// [`ReplyInfo::dropped_messages`].
    pub fn reply(&mut self, text: &str) -> Result<Reply<'_>> {
        self.send([Message::new(Role::User, text)])
    }

    /// As [`reply`](Self::reply), with [`Context::evaluate_with`]'s `progress` while the prompt is read.
    pub fn reply_with(&mut self, text: &str, progress: impl FnMut(f32) -> ControlFlow<()>) -> Result<Reply<'_>> {
        self.send_with([Message::new(Role::User, text)], progress)
    }

    /// As [`reply`](Self::reply), for any messages, such as the results of the last reply's calls.
    pub fn send(&mut self, messages: impl IntoIterator<Item = Message>) -> Result<Reply<'_>> {
        self.send_with(messages, |_| ControlFlow::Continue(()))
    }

    /// As [`send`](Self::send), with [`Context::evaluate_with`]'s `progress` while the prompt is read.
    pub fn send_with(
        &mut self,
        messages: impl IntoIterator<Item = Message>,
        progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Reply<'_>> {
        let (added, prompter) = (Vec::from_iter(messages), Arc::clone(&self.responder.prompter));
        prompter.check(&Vec::from_iter(self.messages().iter().chain(&added)), &self.options)?;
        let (size, mut dropped) = (self.context().size(), 0);
        let prompt = |options: &ReplyOptions, schemas: &Schemas| {
            let prompt;
            (prompt, dropped) = fit(&self.history, &added, size, &prompter, options, schemas)?;
            Ok(prompt)
        };
        // With a seed, a repeated question still gets draws of its own.
        let seed_offset = self.history.messages.len() as u32;
        let mut reply = self.responder.begin(prompt, &self.options, seed_offset, progress)?;
        self.history.begin_reply(added, dropped);
        (reply.info.dropped_messages, reply.history) = (dropped, Some(&mut self.history));
        Ok(reply)
    }

    /// The options of the next reply.
    pub fn options(&self) -> &ReplyOptions {
        &self.options
    }

    /// Changes the options, from the next reply on.
    pub fn options_mut(&mut self) -> &mut ReplyOptions {
        &mut self.options
    }

    /// Gives the error that the next reply would give for its options.
    pub fn check_options(&self) -> Result<()> {
        Sampler::new(self.context().model(), &self.options.sampling)?;
        Schemas::new(&self.options).and_then(|_| self.responder.prompter.check(&[], &self.options))
    }

    /// What the model's template supports.
    pub fn abilities(&self) -> &Abilities {
        self.responder.abilities()
    }

    /// The facts of the latest reply, once it has been dropped or read to its end.
    pub fn last_reply(&self) -> Option<&ReplyInfo> {
        self.history.last_reply.as_ref()
    }

    /// The whole conversation, including what the model no longer sees.
    pub fn messages(&self) -> &[Message] {
        &self.history.messages
    }

    /// Replaces the conversation, to edit, undo or import it. The next reply reuses the cache up
    /// to the first difference.
    pub fn set_messages(&mut self, messages: Vec<Message>) {
        let dropped = self.history.dropped_of(&messages);
        self.replace(messages, dropped);
    }

    /// The tokens that the model would be given if the user now said `text`.
    pub fn prompt_for(&self, text: &str) -> Result<Vec<Token>> {
        let (added, schemas) = ([Message::new(Role::User, text)], Schemas::new(&self.options)?);
        let (prompt, _) =
            fit(&self.history, &added, self.context().size(), &self.responder.prompter, &self.options, &schemas)?;
        self.responder.check_size(&prompt.tokens).map(|()| prompt.tokens)
    }

    /// The context that holds the conversation.
    pub fn context(&self) -> &Context {
        self.responder.context()
    }

    pub(super) fn replace(&mut self, mut messages: Vec<Message>, dropped: usize) {
        if messages.first().is_none_or(|first| first.role != Role::System) {
            messages.splice(..0, self.system.clone());
        }
        self.history.replace(messages, dropped);
    }
}

/// The prompt that leaves room for a reply in a context of `size`, and how many messages it leaves out.
fn fit(
    history: &History,
    added: &[Message],
    size: usize,
    prompter: &Prompter,
    options: &ReplyOptions,
    schemas: &Schemas,
) -> Result<(Prompt, usize)> {
    let room = size - options.max_tokens.unwrap_or(usize::MAX).min(size / 4);
    history.fit(added, room, |messages| prompter.prompt(messages, options, schemas))
}

impl HasOwner for Chat {
    fn owner(&self) -> &Owner {
        self.responder.owner()
    }

    fn own_canceller(&self) -> &crate::Canceller {
        self.responder.own_canceller()
    }

    fn set_own_priority(&self, priority: Option<crate::Priority>) {
        self.responder.set_own_priority(priority);
    }
}
