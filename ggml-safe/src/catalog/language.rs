//! A catalog's language and embedding models.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::slot::{Slot, lock};
use super::{Holder, Kind, Model};
use crate::owner::Progress;
use crate::resident::sealed::HasOwner;
use crate::{
    Completer, ContextOptions, Device, Embedder, Error, Llama, Message, ModelFacts, Reply, ReplyOptions, Resident,
    Responder, ResponderOptions, Result, Token, host,
};

/// An embedder takes memory for its longest text. It starts with room for this many tokens, and is made again for more.
const FIRST_EMBEDDER_SIZE: usize = 512;

#[derive(Debug)]
pub(super) struct Language {
    pub holder: Holder,
    llama: Llama,
    context: ContextOptions,
    /// These keep the conversations cached. Each call works on a sibling.
    responder: Slot<Responder>,
    completer: Slot<Completer>,
    embedder: Mutex<Option<Embedder>>,
}

impl Model {
    /// Loads a language or embedding model, for its vocabulary and its recommended sampling.
    pub fn llama(&self, mut progress: impl FnMut(f32) -> ControlFlow<()>) -> Result<Llama> {
        self.require(&[Kind::Language, Kind::Embedding], "read text")?;
        self.with_room(|| Ok(self.language(&mut progress)?.llama.clone()))
    }

    /// As [`Responder::respond_with`], with `read` taking the reply. Calls on different threads are batched.
    pub fn respond<T>(
        &self,
        messages: &[Message],
        options: &ReplyOptions,
        progress: impl FnMut(f32) -> ControlFlow<()>,
        read: impl FnOnce(Reply<'_>) -> Result<T>,
    ) -> Result<T> {
        self.generate(progress, read, |language, progress, read| {
            let create = || {
                let (context, template) = (language.context.clone(), self.offer().template.clone());
                language.llama.responder(ResponderOptions { context, template })
            };
            let mut responder = language.responder.get_or_load(progress, create)?.sibling();
            responder.respond_with(messages, options, progress).map(read)
        })
    }

    /// The same for [`Completer::complete`].
    pub fn complete<T>(
        &self,
        prompt: &[Token],
        options: &ReplyOptions,
        progress: impl FnMut(f32) -> ControlFlow<()>,
        read: impl FnOnce(Reply<'_>) -> Result<T>,
    ) -> Result<T> {
        self.generate(progress, read, |language, progress, read| {
            let create = || language.llama.completer(language.context.clone());
            language.completer.get_or_load(progress, create)?.sibling().complete(prompt, options, progress).map(read)
        })
    }

    /// As [`Embedder::embed_with`], for a text of any length that the model was trained for.
    pub fn embed(&self, tokens: &[Token], mut progress: impl FnMut(f32) -> ControlFlow<()>) -> Result<Vec<f32>> {
        self.require(&[Kind::Language, Kind::Embedding], "make embeddings")?;
        self.with_room(|| {
            let language = self.language(&mut progress)?;
            let most = language.llama.trained_context().min(self.offer().context.size.unwrap_or(u32::MAX)) as usize;
            if tokens.len() > most {
                return Err(Error::ContextFull { needed: tokens.len(), available: most });
            }
            let mut held = lock(&language.embedder, &mut progress)?;
            let size = tokens.len().next_power_of_two().max(FIRST_EMBEDDER_SIZE).min(most);
            let fitting = held.take().filter(|embedder| embedder.size() >= size);
            held.insert(fitting.map_or_else(|| language.llama.embedder(size as u32), Ok)?)
                .embed_with(tokens, &mut progress)
        })
    }

    /// `begin` may run several times, until it has handed a reply on.
    fn generate<T>(
        &self,
        mut progress: impl FnMut(f32) -> ControlFlow<()>,
        read: impl FnOnce(Reply<'_>) -> Result<T>,
        begin: impl Fn(&Language, Progress<'_>, &mut dyn FnMut(Reply<'_>) -> Result<T>) -> Result<Result<T>>,
    ) -> Result<T> {
        self.require(&[Kind::Language], "generate text")?;
        self.catalog.0.succession.lock().answering(Instant::now(), self.index);
        let mut read = Some(read);
        let mut read = |reply: Reply<'_>| read.take().expect("a reply that has begun is not tried again")(reply);
        self.with_room(|| {
            let language = self.language(&mut progress)?;
            let result = begin(&language, &mut progress, &mut read);
            let is_last_caller = Arc::strong_count(&language) == 2;
            if is_last_caller {
                self.step_aside();
            }
            result
        })?
    }

    pub(super) fn prefetch_language(&self) {
        if let Some(responder) = self.entry().language.get().and_then(|language| language.responder.get()) {
            responder.prefetch();
        }
    }

    fn language(&self, progress: Progress<'_>) -> Result<Arc<Language>> {
        let (gpu, offer) = (self.gpu(), self.offer());
        self.entry().language.get_or_load(progress, || {
            let (weights, context, ram) = if offer.kind() == Kind::Language {
                let plan = Llama::fit(gpu, offer.path(), &offer.weights, &offer.context)?;
                (plan.model, plan.context, plan.estimate.host.total())
            } else {
                let ModelFacts { layer_bytes, other_bytes, .. } = ModelFacts::read(offer.path())?;
                let ram = other_bytes + if gpu.device() == Device::Cpu { layer_bytes.iter().sum() } else { 0 };
                host::check_room(ram)?;
                (offer.weights.clone(), offer.context.clone(), ram)
            };
            let llama = Llama::load(gpu, offer.path(), weights)?;
            llama.set_name(offer.name());
            let (holder, (responder, completer, embedder)) =
                (Holder { owner: llama.owner().id(), ram }, Default::default());
            Ok(Language { holder, llama, context, responder, completer, embedder })
        })
    }
}
