//! Loading a whisper model.

use std::num::NonZero;
use std::path::Path;
use std::ptr::NonNull;

use ggml_sys as sys;

use super::decoder::MOST_ROWS;
use super::file::{self, Model};
use super::language::Language;
use super::mel::Mel;
use super::vocabulary::Vocabulary;
use crate::owner::{Owned, Owner, Turn, name_for};
use crate::residency::Name;
use crate::resident::sealed::HasOwner;
use crate::staging::Staging;
use crate::upload::Upload;
use crate::{Device, Estimate, Gpu, Result, Usage, host, native};

/// How to load a [`Whisper`].
#[derive(Clone, Debug)]
pub struct WhisperOptions {
    /// Flash attention is faster and takes less memory. It is on by default.
    pub flash_attention: bool,
    /// Threads for what runs on the CPU, at most as many as can run at once. `None` means one per core.
    pub threads: Option<NonZero<usize>>,
}

impl Default for WhisperOptions {
    fn default() -> Self {
        Self { flash_attention: true, threads: None }
    }
}

/// A speech recognition model.
#[derive(Debug)]
pub struct Whisper {
    engine: Owned<Engine>,
    pub(super) threads: i32,
    pub(super) vocabulary: Vocabulary,
    /// The longest sequence that the decoder reads.
    pub(super) most_tokens: usize,
    pub(super) mel: Mel,
    /// Made at the first transcription.
    pub(super) logits: Option<Staging>,
}

// SAFETY: whisper.cpp's context and state are tied to no thread, and are idle between calls.
unsafe impl Send for Whisper {}

/// The model with its caches and compute buffers.
#[derive(Debug)]
struct Engine {
    state: NonNull<sys::whisper_state>,
    model: Model,
}

impl Whisper {
    /// Loads a whisper.cpp model file. Loading is a turn: it evicts what it must.
    pub fn load(gpu: &Gpu, path: impl AsRef<Path>, options: WhisperOptions) -> Result<Self> {
        let mel = Mel::new(&file::mel_filters(path.as_ref())?);
        let owner = Owner::with_call_state(gpu, Name::distinct(&name_for(path.as_ref())));
        let engine = owner.load(|turn| {
            let (engine, upload) = Engine::allocate(gpu, turn, path.as_ref(), &options)?;
            turn.claim_room()?;
            upload.run(gpu)?;
            Ok(engine)
        })?;
        let (model, threads) = (engine.model.0.as_ptr(), host::threads(options.threads));
        // SAFETY: the context is alive.
        let (vocabulary, most_tokens) = unsafe { (Vocabulary::of(model), sys::whisper_n_text_ctx(model) as usize) };
        Ok(Self { engine: Owned::loaded(owner, engine), threads, vocabulary, most_tokens, mel, logits: None })
    }

    /// What loading a model would take. This reads no weights and puts nothing on the GPU.
    pub fn estimate(gpu: &Gpu, path: impl AsRef<Path>, options: &WhisperOptions) -> Result<Estimate> {
        /// Eight beams take a self-attention cache four times as large.
        const GROWTH: u64 = 3;
        Owner::new(gpu, Name::exact(&name_for(path.as_ref()))).dry_run(|turn| {
            let (engine, _) = Engine::allocate(gpu, turn, path.as_ref(), options)?;
            // SAFETY: both are alive.
            let [device, host] = [false, true]
                .map(|host| unsafe { sys::whisper_get_memory(engine.model.0.as_ptr(), engine.state.as_ptr(), host) });
            let usage = |sys::whisper_memory { weights, kv_self, kv_other, compute }| Usage {
                weights: weights as u64,
                state: (kv_self + kv_other) as u64,
                compute: compute as u64,
                pools: 0,
            };
            Ok(Estimate {
                per_thousand_tokens: 0,
                device: usage(device),
                host: usage(host),
                growth: GROWTH * (device.kv_self + host.kv_self) as u64,
            })
        })
    }

    /// The codes of the languages that a model knows, from its header alone.
    pub fn languages(path: impl AsRef<Path>) -> Result<Vec<String>> {
        Ok(Language::all(file::vocabulary_size(path.as_ref())?).map(Language::code).collect())
    }

    /// The context and state for calls through ggml-sys. They are valid while this `Whisper` is.
    /// Such calls take their turn, and what they leave in the state's caches lasts until the next of this type's own.
    pub fn as_ptrs(&self) -> (*mut sys::whisper_context, *mut sys::whisper_state) {
        (self.engine.model.0.as_ptr(), self.engine.state.as_ptr())
    }

    /// How many windows are worth transcribing together. A CPU spends most of its time in the encoder, which gains nothing.
    pub(super) fn batch(&self) -> usize {
        if self.owner().gpu().device() == Device::Cpu { 1 } else { MOST_ROWS }
    }

    /// How many the budget has room for, if each takes this many cells for its tokens.
    pub(super) fn windows_that_fit(&self, cells: usize) -> usize {
        let ((model, state), owner) = (self.as_ptrs(), self.owner());
        // SAFETY: both are alive.
        let memory = unsafe { sys::whisper_get_memory(model, state, false) };
        let each = memory.kv_other + memory.kv_self * cells / self.capacity_for(0);
        let spare = owner.available(false).unwrap_or(0).saturating_sub(owner.footprint().allocated.total());
        // A quarter is left for the scratch memory that graphs have not asked for yet.
        1 + (spare as usize / 4 * 3).checked_div(each).unwrap_or(0)
    }

    pub(super) fn take_logits(&mut self) -> Result<Staging> {
        let size = MOST_ROWS * self.vocabulary.size * size_of::<f32>();
        self.logits.take().map_or_else(|| Staging::new(self.owner().gpu(), size), Ok)
    }
}

impl HasOwner for Whisper {
    fn owner(&self) -> &Owner {
        self.engine.owner()
    }
}

impl Engine {
    /// Allocates everything, and reads no weights.
    fn allocate(gpu: &Gpu, turn: &Turn<'_>, path: &Path, options: &WhisperOptions) -> Result<(Self, Upload)> {
        let params = sys::whisper_context_params {
            use_gpu: gpu.device() != Device::Cpu,
            device: gpu.as_ptr(),
            flash_attn: options.flash_attention,
            // SAFETY: it takes nothing.
            ..unsafe { sys::whisper_context_default_params() }
        };
        let (model, upload) = file::open(turn, path, params)?;
        // SAFETY: the context is alive. Creating a state plans graphs and runs none.
        let state = native::call(|| unsafe { sys::try_whisper_init_state(model.0.as_ptr()) })?;
        let state = NonNull::new(state).ok_or_else(|| turn.engine_error())?;
        Ok((Self { state, model }, upload))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its model is dropped afterwards.
        unsafe { sys::whisper_free_state(self.state.as_ptr()) };
    }
}

/// The result of a call that runs graphs. Its arguments are checked, so only memory can be lacking.
pub(super) fn computed(turn: &Turn<'_>, call: impl FnOnce() -> i32) -> Result<()> {
    if native::call(call)? == 0 { Ok(()) } else { Err(turn.out_of_memory()) }
}
