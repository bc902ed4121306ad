//! One sequence of tokens and its cache.

use std::ops::ControlFlow;
use std::ptr::NonNull;

use ggml_sys as sys;

use super::cache::Cache;
use super::options::DEFAULT_SIZE;
use super::{Adapter, ContextOptions, Llama, Token};
use crate::owner::{Owned, Owner};
use crate::resident::sealed::HasOwner;
use crate::{Error, Result, host, native};

/// A sequence of tokens that a model has read, and what it predicts next.
#[derive(Debug)]
pub struct Context {
    cache: Owned<Cache>,
    size: usize,
    tokens: Vec<Token>,
    logits: Option<Row>,
    /// Of all that a saved cache depends on.
    fingerprint: u128,
    _adapters: Vec<(Adapter, f32)>,
    model: Llama,
}

/// Host memory of the cache's.
#[derive(Debug)]
struct Row(NonNull<f32>);

// SAFETY: it moves with the cache that owns it.
unsafe impl Send for Row {}

impl Context {
    pub(super) fn new(model: &Llama, options: ContextOptions) -> Result<Self> {
        let params = options.params(model.trained_context())?;
        // SAFETY: the model is alive.
        if unsafe { sys::llama_model_has_encoder(model.as_ptr()) || sys::llama_model_is_diffusion(model.as_ptr()) } {
            return Err(Error::invalid_file(model.path(), "the model does not predict one token after another"));
        }
        // The cache of CPU layers is cleared as it is made. Up to the default size it is small beside the weights.
        if params.n_ctx > DEFAULT_SIZE
            && model.has_cpu_layers()
            && let Ok(estimate) = model.estimate_context(&options)
        {
            host::check_room(estimate.host.state)?;
        }
        let owner = model.child("context");
        let cache = owner.load(|turn| {
            // SAFETY: the context holds the model.
            let cache = unsafe { Cache::new(model.as_ptr(), turn, params) }?;
            if cache.memory().is_null() {
                return Err(Error::invalid_file(model.path(), "the model only makes embeddings"));
            }
            Adapter::apply(&options.adapters, model, &cache)?;
            turn.claim_room()?;
            Ok(cache)
        })?;

        let adapters: Vec<_> =
            options.adapters.iter().map(|(adapter, strength)| (adapter.fingerprint(), strength)).collect();
        let ContextOptions { cache_type, flash_attention, .. } = options;
        let settings = format!("{} {} {cache_type:?} {flash_attention:?} {adapters:?}", engine(), model.fingerprint());
        Ok(Self {
            cache: Owned::loaded(owner, cache),
            size: params.n_ctx as usize,
            tokens: Vec::new(),
            logits: None,
            fingerprint: xxhash_rust::xxh3::xxh3_128(settings.as_bytes()),
            _adapters: options.adapters,
            model: model.clone(),
        })
    }

    /// Its model.
    pub fn model(&self) -> &Llama {
        &self.model
    }

    /// The most tokens that it holds.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The sequence so far.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// How many tokens the model has evaluated in this context, counting each time.
    pub fn evaluated(&self) -> u64 {
        self.cache.evaluated
    }

    /// Appends tokens and returns the logits for the next. On failure the sequence is as it was.
    pub fn evaluate(&mut self, tokens: &[Token]) -> Result<&[f32]> {
        self.evaluate_with(tokens, |_| ControlFlow::Continue(()))
    }

    /// As [`evaluate`](Self::evaluate), but calls `progress` with the fraction done before each
    /// batch, and now and then while it waits for its turn. If it breaks, the result is [`Error::Cancelled`].
    pub fn evaluate_with(
        &mut self,
        tokens: &[Token],
        mut progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<&[f32]> {
        let before = self.tokens.len();
        self.model.vocabulary().check_sequence(tokens, before, self.size)?;

        self.logits = None;
        let row = self.cache.take_turn(&mut progress, |turn, cache| {
            // An earlier call may have failed or panicked with more in the cache.
            cache.truncate(before);
            let pending = [&self.tokens[cache.length..], tokens].concat();
            cache.extend(turn, &pending)?;
            // SAFETY: the latest decode asked for this row.
            Ok(NonNull::new(unsafe { sys::llama_get_logits_ith(cache.raw.as_ptr(), -1) }).map(Row))
        })?;
        self.tokens.extend(tokens);
        self.logits = row;
        self.logits().ok_or_else(native::engine_error)
    }

    /// Makes `tokens` the sequence, evaluating only those after the first difference, and the last in any case.
    /// If it fails or is cancelled, the sequence keeps those that it has read.
    pub(crate) fn read(&mut self, tokens: &[Token], progress: impl FnMut(f32) -> ControlFlow<()>) -> Result<()> {
        let before_last = &tokens[..tokens.len().saturating_sub(1)];
        let cached = self.tokens.iter().zip(before_last).take_while(|(old, new)| old == new).count();
        self.truncate(cached);
        let evaluated = self.evaluated();
        let result = self.evaluate_with(&tokens[cached..], progress).map(drop);
        // Unless something was evaluated, the end of the cache may still be that of the old sequence.
        if result.is_err() && self.evaluated() > evaluated && self.cache.length > cached {
            self.tokens.extend(&tokens[cached..self.cache.length]);
        }
        result
    }

    /// The logits for the next token, if the latest change was a successful evaluation.
    pub fn logits(&self) -> Option<&[f32]> {
        // SAFETY: a row has one value for each token of the vocabulary, and only `&mut self` changes it.
        self.logits
            .as_ref()
            .map(|row| unsafe { std::slice::from_raw_parts(row.0.as_ptr(), self.model.vocabulary().size()) })
    }

    /// Keeps the first `length` tokens. A cache that cannot go back that far, as a recurrent
    /// model's cannot, is rebuilt by the next evaluation.
    pub fn truncate(&mut self, length: usize) {
        if length < self.tokens.len() {
            self.tokens.truncate(length);
            self.logits = None;
        }
    }

    pub(crate) fn fingerprint(&self) -> u128 {
        self.fingerprint
    }

    /// The tokens that are in the cache, and the cache.
    pub(crate) fn save(&mut self) -> Result<(&[Token], Vec<u8>)> {
        let state = self.cache.visit(|_, cache| {
            cache.truncate(self.tokens.len());
            cache.save()
        })?;
        Ok((&self.tokens[..self.cache.length], state))
    }

    /// Takes what `save` gave in a context with the same fingerprint, or else starts empty.
    pub(crate) fn load(&mut self, mut tokens: Vec<Token>, state: &[u8]) {
        self.truncate(0);
        if self.model.vocabulary().check_sequence(&tokens, 0, self.size).is_ok() {
            self.cache.visit(|turn, cache| cache.load(turn, state, tokens.len()));
            tokens.truncate(self.cache.length);
            self.tokens = tokens;
        }
    }

    /// The context for calls through ggml-sys. It is valid while this `Context` is.
    pub fn as_ptr(&self) -> *mut sys::llama_context {
        self.cache.raw.as_ptr()
    }
}

/// Names this release of llama.cpp. Releases change what a cache's values mean without changing the number of the
/// cache's format, so one release could accept another's cache and misread it.
fn engine() -> String {
    let source = sys::UPSTREAM.iter().filter(|upstream| upstream.name == "llama.cpp");
    let packages: Vec<_> = source.map(|upstream| (upstream.package, upstream.version)).collect();
    // SAFETY: it returns a static C string.
    format!("{packages:?} {}", unsafe { native::string(sys::llama_version()) })
}

impl HasOwner for Context {
    fn owner(&self) -> &Owner {
        self.cache.owner()
    }
}
