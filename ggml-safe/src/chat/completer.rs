//! Going on with a text, where there is no template and no messages.

use std::ops::ControlFlow;

use super::generation::Generation;
use super::prompt::Format;
use super::schema::Schemas;
use super::{Reasoning, Reply, ReplyOptions};
use crate::owner::Owner;
use crate::resident::sealed::HasOwner;
use crate::{Context, ContextOptions, Error, Llama, Result, Token};

/// Continues prompts of your own making. It shares its cache and its batches as a [`Responder`](super::Responder) does.
#[derive(Debug)]
pub struct Completer(Context);

impl Llama {
    /// Creates a completer. The model needs no chat template.
    pub fn completer(&self, options: ContextOptions) -> Result<Completer> {
        self.shared_context(options).map(Completer)
    }
}

impl Completer {
    /// Reads the prompt, with [`Context::evaluate_with`]'s `progress`, and returns what follows it. The options for
    /// tools, a schema and reasoning need a template, and are refused.
    pub fn complete(
        &mut self,
        prompt: &[Token],
        options: &ReplyOptions,
        progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<Reply<'_>> {
        let ReplyOptions { schema, tools, reasoning, template_variables, .. } = options;
        if schema.is_some() || !tools.is_empty() || *reasoning != Reasoning::Default || !template_variables.is_empty() {
            return Err(Error::InvalidArgument(
                "a completion has no template, so it takes no tools, schema, reasoning or variables".to_owned(),
            ));
        }
        let model = self.0.model();
        model.vocabulary().check_sequence(prompt, 0, self.0.size())?;
        let generation = Generation::new(model, prompt, Format::default(), options, Schemas::new(options)?, 0)?;
        Reply::begin(&mut self.0, prompt, prompt.len() - 1, generation, options.max_tokens, progress)
    }

    /// Another completer with the same model and options, for another thread. This takes no turn and no time.
    pub fn sibling(&self) -> Self {
        Self(self.0.sibling())
    }

    /// The context that holds the latest prompt and what followed it.
    pub fn context(&self) -> &Context {
        &self.0
    }
}

impl HasOwner for Completer {
    fn owner(&self) -> &Owner {
        self.0.owner()
    }

    fn own_canceller(&self) -> &crate::Canceller {
        self.0.own_canceller()
    }

    fn set_own_priority(&self, priority: Option<crate::Priority>) {
        self.0.set_own_priority(priority);
    }
}
