//! One sequence of tokens and its cache.

use std::ops::ControlFlow;
use std::sync::Arc;

use ggml_sys as sys;

use super::cache::Row;
use super::pool::{Member, Pool, Saved};
use super::shelf::common_length;
use super::{ContextOptions, Llama, Token};
use crate::owner::{Owner, Progress};
use crate::resident::sealed::HasOwner;
use crate::{Canceller, Priority, Result, native};

/// A sequence of tokens that a model has read, and what it predicts next.
#[derive(Debug)]
pub struct Context {
    member: Member,
    tokens: Arc<Vec<Token>>,
    /// How many of them the next prompt is likely to begin with.
    settled: usize,
    logits: Option<Row>,
    /// Where the logits are if others use the same cache.
    copied: Vec<f32>,
}

impl Context {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        Self { member: Member::new(pool), tokens: Arc::default(), settled: 0, logits: None, copied: Vec::new() }
    }

    /// An empty one that shares the same cache. Call it only on a context whose cache is shared.
    pub(crate) fn sibling(&self) -> Self {
        Self::new(Arc::clone(&self.member.pool))
    }

    /// Its model.
    pub fn model(&self) -> &Llama {
        &self.member.pool.spec.model
    }

    /// The most tokens that it holds.
    pub fn size(&self) -> usize {
        self.member.pool.size
    }

    /// The sequence so far.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// How many tokens the model has evaluated in this context, counting each time.
    pub fn evaluated(&self) -> u64 {
        self.member.evaluated
    }

    /// Appends tokens and returns the logits for the next. On failure the sequence is as it was.
    pub fn evaluate(&mut self, tokens: &[Token]) -> Result<&[f32]> {
        self.evaluate_with(tokens, |_| ControlFlow::Continue(()))
    }

    /// As [`evaluate`](Self::evaluate), but calls `progress` with the fraction done before each
    /// batch, and now and then while it waits for its turn. If it breaks, the result is [`Error::Cancelled`](crate::Error::Cancelled).
    pub fn evaluate_with(
        &mut self,
        tokens: &[Token],
        mut progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<&[f32]> {
        self.extend(tokens, false, &mut progress)?;
        self.logits().ok_or_else(native::engine_error)
    }

    /// Makes `tokens` the sequence, evaluating only those that are not cached, and the last in any case. If it fails or
    /// is cancelled, the sequence keeps those that it has read. A later call can go back to the first `settled` tokens
    /// at no cost, whatever the kind of cache.
    pub(crate) fn read(
        &mut self,
        tokens: &[Token],
        settled: usize,
        mut progress: impl FnMut(f32) -> ControlFlow<()>,
    ) -> Result<()> {
        let kept = common_length(&self.tokens, &tokens[..tokens.len().saturating_sub(1)]);
        self.member.rest();
        self.truncate(kept);
        self.settled = settled;
        self.extend(&tokens[kept..], true, &mut progress).inspect_err(|_| self.member.rest())
    }

    fn extend(&mut self, tokens: &[Token], keeps_part: bool, progress: Progress<'_>) -> Result<()> {
        /// Takes the tokens out again after a failure or a panic.
        struct Undo<'a>(&'a mut Arc<Vec<Token>>, usize);
        impl Drop for Undo<'_> {
            fn drop(&mut self) {
                Arc::make_mut(self.0).truncate(self.1);
            }
        }
        let (before, vocabulary, is_shared) =
            (self.tokens.len(), self.model().vocabulary(), self.member.pool.spec.is_shared);
        vocabulary.check_sequence(tokens, before, self.size())?;
        let width = vocabulary.size();
        self.logits = None;
        Arc::make_mut(&mut self.tokens).extend(tokens);
        let mut undo = Undo(&mut self.tokens, before);
        let result = self.member.evaluate(undo.0, self.settled, progress, |row| {
            if is_shared {
                self.copied.clear();
                // SAFETY: a row has one value for each token of the vocabulary, and lasts until this returns.
                self.copied.extend_from_slice(unsafe { std::slice::from_raw_parts(row.0.as_ptr(), width) });
            }
            self.logits = Some(row);
        });
        undo.1 = match result {
            Ok(()) => usize::MAX,
            Err((_, read)) if keeps_part => read.max(before),
            Err(_) => before,
        };
        drop(undo);
        result.map_err(|(error, _)| error).inspect_err(|_| self.member.shrink(self.tokens.len()))
    }

    /// Says that no more tokens are coming for now, so that others need not wait for them.
    pub(crate) fn rest(&mut self) {
        self.member.rest();
    }

    /// The logits for the next token, if the latest change was a successful evaluation.
    pub fn logits(&self) -> Option<&[f32]> {
        let row = self.logits?;
        if self.member.pool.spec.is_shared {
            return Some(&self.copied);
        }
        // SAFETY: a row has one value for each token of the vocabulary, and only `&mut self` changes it.
        Some(unsafe { std::slice::from_raw_parts(row.0.as_ptr(), self.model().vocabulary().size()) })
    }

    /// Keeps the first `length` tokens. A cache that grows gives back the memory of the rest. One that cannot go back
    /// that far, as a recurrent model's cannot, is rebuilt by the next evaluation.
    pub fn truncate(&mut self, length: usize) {
        if length < self.tokens.len() {
            Arc::make_mut(&mut self.tokens).truncate(length);
            self.logits = None;
            self.member.shrink(length);
        }
    }

    /// Of all that a saved cache depends on.
    pub(crate) fn fingerprint(&self) -> u128 {
        let ContextOptions { cache_type, flash_attention, adapters, .. } = &self.member.pool.spec.options;
        let adapters: Vec<_> = adapters.iter().map(|(adapter, strength)| (adapter.fingerprint(), strength)).collect();
        let settings =
            format!("{} {} {cache_type:?} {flash_attention:?} {adapters:?}", engine(), self.model().fingerprint());
        xxhash_rust::xxh3::xxh3_128(settings.as_bytes())
    }

    /// The tokens that are in the cache, and the cache.
    pub(crate) fn save(&mut self) -> Result<(&[Token], Saved<Vec<u8>>)> {
        let (length, saved) = self.member.export(&self.tokens, self.settled)?;
        Ok((&self.tokens[..length], saved))
    }

    /// Takes what `save` gave in a context with the same fingerprint, or else starts empty.
    pub(crate) fn load(&mut self, tokens: Vec<Token>, saved: Saved<&[u8]>) {
        self.truncate(0);
        if self.model().vocabulary().check_sequence(&tokens, 0, self.size()).is_ok()
            && self.member.import(&tokens, saved)
        {
            (self.tokens, self.settled) = (Arc::new(tokens), 0);
        }
    }

    /// The context for calls through ggml-sys. It is valid while this `Context` is. That of a chat is shared with the
    /// other chats that have the same options, and holds whichever last ran alone.
    pub fn as_ptr(&self) -> *mut sys::llama_context {
        self.member.pool.as_ptr()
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
        self.member.pool.owner()
    }

    fn own_canceller(&self) -> &Canceller {
        &self.member.canceller
    }

    fn set_own_priority(&self, priority: Option<Priority>) {
        self.member.set_priority(priority);
    }
}
