//! Replies without a history: messages go in, and a reply comes out.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::generation::Generation;
use super::prompt::{Prompt, Prompter};
use super::schema::Schemas;
use super::{Abilities, Message, Reply, ReplyOptions, ToolChoice};
use crate::owner::Owner;
use crate::resident::sealed::HasOwner;
use crate::{Context, ContextOptions, Error, Llama, Result, Token};

/// How to make a [`Responder`].
#[derive(Clone, Debug, Default)]
pub struct ResponderOptions {
    /// The context that holds the latest prompt and reply.
    pub context: ContextOptions,
    /// A Jinja chat template of up to 256 KiB to use in place of the model's own.
    pub template: Option<String>,
}

/// Replies to any list of messages. It keeps none of them, but reuses the longest beginning that any earlier prompt
/// and reply share with them. [`Chat`](super::Chat) adds a history.
#[derive(Debug)]
pub struct Responder {
    pub(super) context: Context,
    pub(super) prompter: Arc<Prompter>,
}

impl Llama {
    /// Creates a responder. Those with the same context options share their cache, with each other and with chats.
    pub fn responder(&self, options: ResponderOptions) -> Result<Responder> {
        Ok(Responder {
            prompter: Arc::new(Prompter::new(self, options.template.as_deref())?),
            context: self.shared_context(options.context)?,
        })
    }
}

impl Responder {
    /// Reads the messages, and returns the reply to be read piece by piece. A message can have up to 16 MiB.
    pub fn respond(&mut self, messages: &[Message], options: &ReplyOptions) -> Result<Reply<'_>> {
        self.respond_with(messages, options, |_| ControlFlow::Continue(()))
    }

    /// As [`respond`](Self::respond), with [`Context::evaluate_with`]'s `progress` while the prompt is read. If that
    /// is cancelled, the part that has been read stays cached.
    pub fn respond_with(
        &mut self,
        messages: &[Message],
        options: &ReplyOptions,
        progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Reply<'_>> {
        let (messages, prompter) = (Vec::from_iter(messages), Arc::clone(&self.prompter));
        prompter.check(&messages, options)?;
        self.begin(|options, schemas| prompter.prompt(&messages, options, schemas), options, 0, progress)
    }

    /// Another responder with the same model and options, for another thread. This takes no turn and no time.
    pub fn sibling(&self) -> Self {
        Self { context: self.context.sibling(), prompter: Arc::clone(&self.prompter) }
    }

    /// The tokens that the model would be given, even where a reply would be refused because the template leaves something out.
    pub fn prompt_for(&self, messages: &[Message], options: &ReplyOptions) -> Result<Vec<Token>> {
        Ok(self.prompter.prompt(&Vec::from_iter(messages), options, &Schemas::new(options)?)?.tokens)
    }

    /// What its template supports.
    pub fn abilities(&self) -> &Abilities {
        self.prompter.abilities()
    }

    /// The context that holds the latest prompt and reply.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// No grammar allows both calls and a text with a schema. With both, a trial finds which of them the model wants.
    pub(super) fn begin(
        &mut self,
        mut prompt: impl FnMut(&ReplyOptions, &Schemas) -> Result<Prompt>,
        options: &ReplyOptions,
        seed_offset: u32,
        mut progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Reply<'_>> {
        if options.schema.is_none() || options.most_calls() == 0 {
            return self.begin_as(prompt, options, seed_offset, progress);
        }
        let (mut chosen, mut evaluated) = (ReplyOptions { schema: None, ..options.clone() }, None);
        if !options.must_call() {
            let mut trial = self.begin_as(&mut prompt, &chosen, seed_offset, &mut progress)?;
            evaluated = Some(trial.info.prompt_tokens_evaluated);
            (chosen.tool_choice, chosen.schema) = match trial.begins_with_call(&mut progress)? {
                true => (ToolChoice::Required, None),
                false => (ToolChoice::None, options.schema.clone()),
            };
        }
        let mut reply = self.begin_as(prompt, &chosen, seed_offset, progress)?;
        reply.info.prompt_tokens_evaluated = evaluated.unwrap_or(reply.info.prompt_tokens_evaluated);
        Ok(reply)
    }

    fn begin_as(
        &mut self,
        prompt: impl FnOnce(&ReplyOptions, &Schemas) -> Result<Prompt>,
        options: &ReplyOptions,
        seed_offset: u32,
        progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Reply<'_>> {
        let schemas = Schemas::new(options)?;
        let prompt = prompt(options, &schemas)?;
        let (tokens, settled) = (prompt.tokens.clone(), prompt.settled);
        self.check_size(&tokens)?;
        let format = self.prompter.format(prompt, options, &schemas)?;
        let generation = Generation::new(self.context.model(), &tokens, format, options, schemas, seed_offset)?;
        Reply::begin(&mut self.context, &tokens, settled, generation, options.max_tokens, progress)
    }

    pub(super) fn check_size(&self, tokens: &[Token]) -> Result<()> {
        let (needed, available) = (tokens.len(), self.context.size());
        if needed > available { Err(Error::ContextFull { needed, available }) } else { Ok(()) }
    }
}

impl HasOwner for Responder {
    fn owner(&self) -> &Owner {
        self.context.owner()
    }

    fn own_canceller(&self) -> &crate::Canceller {
        self.context.own_canceller()
    }

    fn set_own_priority(&self, priority: Option<crate::Priority>) {
        self.context.set_own_priority(priority);
    }
}
