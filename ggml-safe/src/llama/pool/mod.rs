//! The caches behind contexts. A [`Context`](crate::Context) has a pool to itself, and chats with the same options share one.
//!
//! A member asks for the logits that follow its tokens. The pool finds as many of those as it can in its lanes and on
//! the shelf, by their content alone, and evaluates the rest together with whatever others are asking for.

mod engine;
mod engines;
mod lane;
mod queue;
mod rota;
mod spec;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use ggml_sys as sys;
use parking_lot::Mutex;

use super::cache::Row;
use super::shelf::Blob;
use super::{ContextOptions, Llama, Token};
use crate::owner::{Owned, Owner, Progress};
use crate::resident::sealed::HasOwner;
use crate::{Canceller, Error, Priority, Result};
use engines::Engines;
pub(crate) use lane::Saved;
use queue::{Queue, Request, Served, Wait};
use spec::Spec;

type MemberId = u64;

#[derive(Debug)]
pub(super) struct Pool {
    /// Lock it only inside a turn, and never while a caller's `progress` runs.
    engines: Owned<Mutex<Engines>>,
    queue: Queue,
    /// The address of the context for a conversation that is alone.
    solo: usize,
    pub size: usize,
    pub spec: Spec,
}

/// One sequence's use of a pool.
#[derive(Debug)]
pub(super) struct Member {
    id: MemberId,
    pub canceller: Canceller,
    priority: Mutex<Option<Priority>>,
    is_seated: bool,
    /// How many tokens have been evaluated for it.
    pub evaluated: u64,
    pub pool: Arc<Pool>,
}

impl Pool {
    pub fn new(model: &Llama, options: ContextOptions, is_shared: bool) -> Result<Arc<Self>> {
        let owner = model.child("context");
        let (spec, cache, size) = Spec::new(model, &owner, options, is_shared)?;
        let solo = cache.raw.as_ptr().expose_provenance();
        let engines = Owned::loaded(owner, Mutex::new(Engines::new(cache)));
        let pool = Arc::new(Self { engines, queue: Queue::default(), solo, size, spec });
        if is_shared {
            pool.spec.gpu().shelf().watch(&pool);
        }
        Ok(pool)
    }

    /// The size of its state, if that holds a conversation that is idle.
    pub fn idle_bytes(&self) -> u64 {
        let is_idle = self.engines.try_lock().is_some_and(|engines| engines.has_idle());
        if is_idle { self.owner().footprint().allocated.state } else { 0 }
    }

    /// Forgets that conversation, and returns whether there was one.
    pub fn drop_idle(&self) -> bool {
        self.owner().visit(|_| self.engines.try_lock().is_some_and(|mut engines| engines.drop_idle()))
    }

    pub fn owner(&self) -> &Owner {
        self.engines.owner()
    }

    pub fn as_ptr(&self) -> *mut sys::llama_context {
        std::ptr::with_exposed_provenance_mut(self.solo)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.spec.gpu().shelf().remove(|pool, _| pool == self.spec.id);
    }
}

impl Member {
    pub fn new(pool: Arc<Pool>) -> Self {
        static MEMBERS: AtomicU64 = AtomicU64::new(0);
        let canceller = match pool.spec.is_shared {
            true => Canceller::for_a_part_of(pool.spec.model.owner().canceller()),
            false => pool.owner().canceller().clone(),
        };
        let id = MEMBERS.fetch_add(1, Ordering::Relaxed);
        Self { id, canceller, priority: Mutex::new(None), is_seated: false, evaluated: 0, pool }
    }

    pub fn set_priority(&self, priority: Option<Priority>) {
        *self.priority.lock() = priority;
        if !self.pool.spec.is_shared {
            self.pool.owner().set_priority(priority);
        }
    }

    /// Gives `take` the logits that follow `tokens`. In a shared pool they last only until it returns. A later request
    /// can go back to the first `settled` tokens at no cost. A failure comes with how many of the tokens were read.
    pub fn evaluate(
        &mut self,
        tokens: &Arc<Vec<Token>>,
        settled: usize,
        progress: Progress<'_>,
        take: impl FnOnce(Row),
    ) -> Result<(), (Error, usize)> {
        let (pool, cancellations, priority) = (&*self.pool, self.canceller.count(), *self.priority.lock());
        let request =
            Request { member: self.id, thread: thread::current().id(), tokens: Arc::clone(tokens), settled, priority };
        self.is_seated = true;
        let ticket = pool.queue.submit(request);
        let done = || match ticket.served() {
            Served { evaluated: 0, .. } => 0.0,
            Served { evaluated, read, .. } => evaluated as f32 / (evaluated + tokens.len() - read) as f32,
        };
        let mut report =
            |done| if self.canceller.count() == cancellations { progress(done) } else { ControlFlow::Break(()) };
        let result = loop {
            let lead = match ticket.wait() {
                Wait::Done(result) => break result,
                Wait::Interrupted if report(done()).is_break() => break Err(Error::Cancelled),
                Wait::Interrupted => continue,
                Wait::Lead(lead) => lead,
            };
            if pool.spec.is_shared {
                pool.owner().set_priority(lead.priority());
            }
            let mut culprit = None;
            let led = pool.owner().take_turn(Priority::Normal, &mut report, |turn| {
                while ticket.served().row.is_none() {
                    culprit = None;
                    turn.between_graphs(done())?;
                    lead.step(|requests| {
                        let mut engines = pool.engines.lock();
                        engines.step(turn, pool.owner(), &pool.spec, requests).inspect_err(|_| culprit = engines.alone)
                    })?;
                }
                Ok(())
            });
            match (led, culprit) {
                (Ok(()), _) => {}
                (Err(error), Some(other)) if other != self.id && !matches!(error, Error::Cancelled) => {
                    lead.fail(other, error)
                }
                (Err(error), _) => break Err(error),
            }
        };
        let Served { read, evaluated, .. } = ticket.served();
        self.evaluated += evaluated as u64;
        result.map(take).map_err(|error| (error, read))
    }

    /// Gives up its lane in a shared pool. What it has read stays cached.
    pub fn rest(&mut self) {
        let Pool { engines, queue, spec, .. } = &*self.pool;
        if spec.is_shared && std::mem::take(&mut self.is_seated) {
            queue.stop_expecting(self.id);
            // New RAM takes longer to get than to fill, and the others can go on meanwhile.
            let sizes = engines.owner().visit(|_| engines.lock().unsaved(spec, self.id));
            let blanks = sizes.into_iter().map_while(|size| Blob::new(spec.gpu(), size)).collect();
            // Saving what is new is cheap, and the next conversation then need not wait for it.
            let has_company = Arc::strong_count(&self.pool) > 1 || spec.gpu().shelf().holds_any(spec.id);
            engines.owner().visit(|_| engines.lock().leave(spec, self.id, has_company && spec.cuts_anywhere, blanks));
        }
    }

    /// Removes what follows the first `length` tokens, if the cache is its own.
    pub fn shrink(&self, length: usize) {
        let Pool { engines, spec, .. } = &*self.pool;
        if !spec.is_shared {
            engines.owner().visit(|turn| {
                let mut engines = engines.lock();
                let (lane, cache) = engines.take_solo(spec);
                lane.truncate(turn, cache, length);
            });
        }
    }

    /// How many of these tokens are cached, and their cache.
    pub fn export(&self, tokens: &[Token], settled: usize) -> Result<(usize, Saved<Vec<u8>>)> {
        let Pool { engines, spec, .. } = &*self.pool;
        engines.owner().visit(|turn| {
            let mut engines = engines.lock();
            let (lane, cache) = engines.take_solo(spec);
            lane.seek(turn, spec, cache, tokens);
            lane.settled = lane.settled.max(settled).min(lane.tokens.len());
            Ok((lane.tokens.len(), lane.export(cache)?))
        })
    }

    /// Takes what `export` gave in a pool of the same kind, and returns whether llama.cpp accepted it.
    pub fn import(&self, tokens: &[Token], saved: Saved<&[u8]>) -> bool {
        let Pool { engines, spec, .. } = &*self.pool;
        engines.owner().visit(|turn| {
            let mut engines = engines.lock();
            let (lane, cache) = engines.take_solo(spec);
            lane.import(turn, spec, cache, tokens, saved);
            lane.tokens.len() == tokens.len()
        })
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.rest();
    }
}
