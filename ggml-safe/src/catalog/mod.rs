//! Any number of models by name, each loaded at its first use and shared by all threads. This is what a server needs.
//!
//! Every call blocks, and takes a `progress` callback that also runs while it waits and can cancel it. The `tokio`
//! example calls them from async code.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//! use ggml_safe::catalog::{Catalog, Offer};
//! use ggml_safe::{Gpu, Message, ReplyOptions, Role};
//!
//! let catalog = Catalog::new(&Gpu::builder().build()?, [Offer::new("small", "small.gguf")?])?;
//! let model = catalog.get("small").expect("it was offered");
//! let (messages, options) = ([Message::new(Role::User, "Hello")], ReplyOptions::default());
//! let text = model.respond(&messages, &options, |_| ControlFlow::Continue(()), |reply| reply.text())?;
//! # Ok::<(), ggml_safe::Error>(())
//! ```

mod language;
mod offer;
mod slot;
mod speech;
mod succession;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use ggml_residency::OwnerId;
use parking_lot::Mutex;

use crate::{Error, Gpu, Result};
use language::Language;
pub use offer::{Kind, Offer};
use slot::Slot;
use speech::Speech;
use succession::Succession;

/// The models that are offered on one [`Gpu`]. Clones share them.
#[derive(Clone, Debug)]
pub struct Catalog(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    gpu: Gpu,
    entries: Vec<Entry>,
    succession: Mutex<Succession>,
}

#[derive(Debug)]
struct Entry {
    offer: Offer,
    language: Slot<Language>,
    speech: Slot<Speech>,
    last_used: Mutex<Option<Instant>>,
}

/// One of a catalog's models.
#[derive(Clone, Debug)]
pub struct Model {
    catalog: Catalog,
    index: usize,
}

/// Where a loaded model is, together with its contexts. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Whereabouts {
    /// On the GPU.
    pub device: u64,
    /// In RAM. Some of this can be a copy of what is on the GPU.
    pub ram: u64,
    /// Only in its file.
    pub disk: u64,
}

/// What a loaded engine's memory can be found by, while a call is using it.
#[derive(Clone, Copy, Debug)]
struct Holder {
    owner: OwnerId,
    /// The RAM that it has outside pages.
    ram: u64,
}

impl Catalog {
    /// Loads nothing. No two offers may have the same name.
    pub fn new(gpu: &Gpu, offers: impl IntoIterator<Item = Offer>) -> Result<Self> {
        let entry =
            |offer| Entry { offer, language: Slot::default(), speech: Slot::default(), last_used: Mutex::default() };
        let (entries, mut names) = (Vec::from_iter(offers.into_iter().map(entry)), HashSet::new());
        if let Some(twin) = entries.iter().find(|entry| !names.insert(entry.offer.name())) {
            return Err(Error::InvalidArgument(format!("two models are named {:?}", twin.offer.name())));
        }
        Ok(Self(Arc::new(Shared { gpu: gpu.clone(), entries, succession: Mutex::default() })))
    }

    /// The device that they share.
    pub fn gpu(&self) -> &Gpu {
        &self.0.gpu
    }

    /// All of them, in the order in which they were offered.
    pub fn models(&self) -> impl Iterator<Item = Model> {
        (0..self.0.entries.len()).map(|index| self.model(index))
    }

    /// The one with exactly this name.
    pub fn get(&self, name: &str) -> Option<Model> {
        self.0.entries.iter().position(|entry| entry.offer.name() == name).map(|index| self.model(index))
    }

    fn model(&self, index: usize) -> Model {
        Model { catalog: self.clone(), index }
    }
}

impl Model {
    /// Its name, kind, file and settings.
    pub fn offer(&self) -> &Offer {
        &self.entry().offer
    }

    /// When its latest call began or ended.
    pub fn last_used(&self) -> Option<Instant> {
        *self.entry().last_used.lock()
    }

    /// `None` if it is not loaded. This waits for no call, never wakes the device, and does not count as use.
    pub fn whereabouts(&self) -> Option<Whereabouts> {
        let Entry { language, speech, .. } = self.entry();
        let speech = speech.inspect(|speech| speech.holder).into_iter();
        let holders = Vec::from_iter(speech.chain(language.inspect(|language| language.holder)));
        let mut sum = Whereabouts { ram: holders.iter().map(|holder| holder.ram).sum(), ..Whereabouts::default() };
        for (holder, residency) in holders.iter().zip(self.gpu().residency().iter().cycle()) {
            for part in residency.with_books(|books| books.family_footprints(holder.owner)) {
                (sum.device, sum.ram, sum.disk) =
                    (sum.device + part.resident, sum.ram + part.host, sum.disk + part.on_disk);
            }
        }
        (!holders.is_empty()).then_some(sum)
    }

    /// Frees all that it holds, cached conversations included, unless a call is using it. Returns whether that freed anything.
    pub fn unload(&self) -> bool {
        let Entry { language, speech, .. } = self.entry();
        language.unload() | speech.unload()
    }

    fn entry(&self) -> &Entry {
        &self.catalog.0.entries[self.index]
    }

    fn gpu(&self) -> &Gpu {
        self.catalog.gpu()
    }

    fn require(&self, kinds: &[Kind], task: &str) -> Result<()> {
        let (name, kind) = (self.offer().name(), self.offer().kind());
        match kinds.contains(&kind) {
            true => Ok(()),
            false => Err(Error::InvalidArgument(format!("{name} is {}, and cannot {task}", kind.described()))),
        }
    }

    /// Runs `attempt` again for as long as unloading something could mend its error. An idle model still has its layers
    /// on the CPU, and perhaps a library's handle on the GPU. Work that cannot fit in any case costs the others nothing.
    fn with_room<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let touch = || *self.entry().last_used.lock() = Some(Instant::now());
        let mut may_reload = true;
        loop {
            touch();
            let result = attempt();
            touch();
            let is_mended = match &result {
                Err(Error::OverBudget { needed, available, .. }) => {
                    let handles =
                        self.gpu().residency().map(|gpu| gpu.with_books(|books| books.policy.reserved_for_owners()));
                    *needed <= available + handles.unwrap_or(0) && self.unload_another()
                }
                Err(Error::OutOfHostMemory { needed, available }) => {
                    let ram = self.others().filter_map(|other| other.whereabouts()).map(|other| other.ram);
                    (*available..=available + ram.sum::<u64>()).contains(needed) && self.unload_another()
                }
                // Its file may have been overwritten with a newer one.
                Err(Error::InvalidFile { .. }) => std::mem::take(&mut may_reload) && self.unload(),
                _ => false,
            };
            if !is_mended {
                return result;
            }
        }
    }

    fn others(&self) -> impl Iterator<Item = Self> {
        self.catalog.models().filter(|other| other.index != self.index)
    }

    fn unload_another(&self) -> bool {
        let mut others = Vec::from_iter(self.others());
        others.sort_by_cached_key(Model::last_used);
        others.iter().any(Model::unload)
    }

    /// The next request will come on another thread, and must not wait for this one to call again.
    fn step_aside(&self) {
        if let Some(residency) = self.gpu().residency() {
            residency.step_aside();
        }
    }
}
