//! Loading a GGUF model.

use std::ffi::{CString, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Once, Weak};

use ggml_sys as sys;
use once_cell::sync::OnceCell;
use parking_lot::{Mutex, MutexGuard};
use xxhash_rust::xxh3::Xxh3;

use super::pieces::Pieces;
use super::pool::Pool;
use super::{Context, ContextOptions, Vocabulary, words};
use crate::owner::{Owned, Owner, Turn, name_for};
use crate::residency::Name;
use crate::resident::sealed::HasOwner;
use crate::upload::Upload;
use crate::{Device, Error, Gpu, Result, gguf, native};

/// How to load a [`Llama`].
#[derive(Clone, Debug, Default)]
pub struct LlamaOptions {
    /// How many layers to keep on the GPU, counting the output layer first. `None` means all.
    /// The rest generate on the CPU, and visit the GPU for prompts.
    pub gpu_layers: Option<u32>,
}

/// A language model's weights. Clones share them, and so do its contexts.
#[derive(Clone, Debug)]
pub struct Llama(Arc<Model>);

#[derive(Debug)]
struct Model {
    raw: Owned<RawModel>,
    path: PathBuf,
    options: LlamaOptions,
    fingerprint: u128,
    /// llama.cpp keeps a list of the model's adapters, and does not lock it.
    adapters: Mutex<()>,
    pieces: OnceCell<Arc<Pieces>>,
    /// Those that chats share.
    pools: Mutex<Vec<Weak<Pool>>>,
}

#[derive(Debug)]
pub(super) struct RawModel(pub NonNull<sys::llama_model>);

// SAFETY: llama.cpp only reads a loaded model, and supports contexts on one from several threads.
unsafe impl Send for RawModel {}
// SAFETY: as for `Send`.
unsafe impl Sync for RawModel {}

impl Llama {
    /// Loads a GGUF file, or a split one from its first part. Loading is a turn: it evicts what it must.
    ///
    /// The file stays open, so it can be replaced or deleted. If it is written to, weights that have left the GPU and
    /// have no copy in RAM are lost, and calls that need them fail with [`Error::InvalidFile`].
    pub fn load(gpu: &Gpu, path: impl AsRef<Path>, options: LlamaOptions) -> Result<Self> {
        let path = path.as_ref();
        let owner = Owner::new(gpu, Name::distinct(&name_for(path)));
        let (raw, fingerprint) = owner.load(|turn| {
            let mut deferred = Deferred { upload: Upload::new(path), descriptors: Vec::new(), path, failure: None };
            let mut params = model_params(&options);
            params.defer_tensor = Some(defer_tensor);
            params.defer_tensor_user_data = (&raw mut deferred).cast();
            let raw =
                RawModel::open(gpu, turn, path, params).map_err(|error| deferred.failure.take().unwrap_or(error))?;
            turn.claim_room()?;
            let mut fingerprint = deferred.upload.fingerprint()?;
            raw.hash_metadata(&mut fingerprint);
            deferred.upload.run(gpu)?;
            Ok((raw, fingerprint.digest128()))
        })?;
        let model = Model {
            raw: Owned::loaded(owner, raw),
            path: path.to_owned(),
            options,
            fingerprint,
            adapters: Mutex::new(()),
            pieces: OnceCell::new(),
            pools: Mutex::default(),
        };
        Ok(Self(Arc::new(model)))
    }

    /// Creates a context: one sequence of tokens with its cache.
    pub fn context(&self, options: ContextOptions) -> Result<Context> {
        Pool::new(self, options, false).map(Context::new)
    }

    /// One whose cache is shared with all others that have the same options.
    pub(crate) fn shared_context(&self, options: ContextOptions) -> Result<Context> {
        let find = |pools: &[Weak<Pool>]| {
            pools.iter().filter_map(Weak::upgrade).find(|pool| pool.spec.options.is_same(&options))
        };
        if let Some(pool) = find(&self.0.pools.lock()) {
            return Ok(Context::new(pool));
        }
        // Without the lock, since it takes a turn and can call the application back.
        let (made, mut pools) = (Pool::new(self, options.clone(), true)?, self.0.pools.lock());
        pools.retain(|pool| pool.strong_count() > 0);
        let pool = find(&pools).unwrap_or_else(|| {
            pools.push(Arc::downgrade(&made));
            Arc::clone(&made)
        });
        drop(pools);
        Ok(Context::new(pool))
    }

    /// Its tokenizer.
    pub fn vocabulary(&self) -> Vocabulary<'_> {
        Vocabulary::of(self)
    }

    /// The file that it was loaded from.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The most tokens that it was trained to attend to.
    pub fn trained_context(&self) -> u32 {
        // SAFETY: the model is alive.
        unsafe { sys::llama_model_n_ctx_train(self.as_ptr()) }.cast_unsigned()
    }

    /// The model for calls through ggml-sys. It is valid while this `Llama` is.
    pub fn as_ptr(&self) -> *mut sys::llama_model {
        self.0.raw.0.as_ptr()
    }

    /// An owner for one of its contexts, named after it.
    pub(super) fn child(&self, kind: &str) -> Owner {
        self.owner().child(Name::distinct(&format!("{} {kind}", self.owner().name())))
    }

    pub(super) fn options(&self) -> &LlamaOptions {
        &self.0.options
    }

    pub(super) fn has_cpu_layers(&self) -> bool {
        // SAFETY: the model is alive.
        let blocks = unsafe { sys::llama_model_n_layer(self.as_ptr()) }.cast_unsigned();
        self.owner().gpu().device() == Device::Cpu || self.options().gpu_layers.is_some_and(|layers| layers <= blocks)
    }

    /// Whether its attention chooses among the cached tokens, which takes further caches.
    pub(super) fn has_indexer(&self) -> bool {
        let architecture = self.metadata("general.architecture").unwrap_or_default();
        self.metadata(&format!("{architecture}.{}", crate::facts::INDEXER_KEY)).is_some()
    }

    /// Differs between models whose weights or metadata differ.
    pub(super) fn fingerprint(&self) -> u128 {
        self.0.fingerprint
    }

    /// Listed at the first use, which for most programs never comes.
    pub(crate) fn pieces(&self) -> Result<Arc<Pieces>> {
        self.0.pieces.get_or_try_init(|| Pieces::new(self.vocabulary()).map(Arc::new)).cloned()
    }

    /// A short value from the file's header, as text.
    pub(super) fn metadata(&self, key: &str) -> Option<String> {
        let (key, mut text) = (CString::new(key).ok()?, [0; 64]);
        // SAFETY: the model is alive, and the output has the length given. It is always ended with NUL.
        unsafe {
            (sys::llama_model_meta_val_str(self.as_ptr(), key.as_ptr(), text.as_mut_ptr(), text.len()) >= 0)
                .then(|| native::string(text.as_ptr()))
        }
    }

    pub(super) fn lock_adapters(&self) -> MutexGuard<'_, ()> {
        self.0.adapters.lock()
    }
}

impl HasOwner for Llama {
    fn owner(&self) -> &Owner {
        self.0.raw.owner()
    }
}

impl Drop for RawModel {
    fn drop(&mut self) {
        // SAFETY: every context and adapter holds the model, so none is left.
        unsafe { sys::llama_model_free(self.0.as_ptr()) };
    }
}

pub(super) fn model_params(options: &LlamaOptions) -> sys::llama_model_params {
    sys::llama_model_params {
        n_gpu_layers: options.gpu_layers.map_or(-1, |layers| layers.try_into().unwrap_or(i32::MAX)),
        load_mode: sys::LLAMA_LOAD_MODE_NONE,
        lazy_mode: sys::LLAMA_LAZY_MODE_OFF,
        // SAFETY: it takes nothing.
        ..unsafe { sys::llama_model_default_params() }
    }
}

impl RawModel {
    /// Has llama.cpp read the header and allocate the tensors on `gpu`.
    pub(super) fn open(gpu: &Gpu, turn: &Turn<'_>, path: &Path, mut params: sys::llama_model_params) -> Result<Self> {
        static INIT: Once = Once::new();
        let c_path = native::c_path(path)?;

        let mut devices = [if gpu.device() == Device::Cpu { ptr::null_mut() } else { gpu.as_ptr() }, ptr::null_mut()];
        // Left to itself it divides by the free memory, which can be zero.
        // SAFETY: it takes nothing.
        let split = vec![1.0; unsafe { sys::llama_max_devices() }];
        params.devices = devices.as_mut_ptr();
        params.tensor_split = split.as_ptr();
        // SAFETY: the path, the lists and any callback's data outlive the call.
        let raw = native::call(|| unsafe {
            INIT.call_once(|| {
                sys::llama_backend_init();
                sys::llama_set_regex_split(Some(words::split));
            });
            sys::try_llama_model_load_from_file(c_path.as_ptr(), params)
        })?;
        NonNull::new(raw).map(Self).ok_or_else(|| {
            turn.explain(|| {
                let refused = Error::invalid_file(path, native::logged_error());
                // Our reader says better what is wrong with a name or a file.
                gguf::parts(path).err().unwrap_or(refused)
            })
        })
    }

    fn hash_metadata(&self, hash: &mut Xxh3) {
        let mut text = [0_u8; 256];
        // SAFETY: the model is alive, each index is below the count, and the output has the length given.
        unsafe {
            for index in 0..sys::llama_model_meta_count(self.0.as_ptr()) {
                for read in [sys::llama_model_meta_key_by_index, sys::llama_model_meta_val_str_by_index] {
                    text.fill(0);
                    read(self.0.as_ptr(), index, text.as_mut_ptr().cast(), text.len());
                    hash.update(&text);
                }
            }
        }
    }
}

struct Deferred<'a> {
    upload: Upload,
    /// llama.cpp's descriptor for each of the upload's files.
    descriptors: Vec<c_int>,
    path: &'a Path,
    failure: Option<Error>,
}

unsafe extern "C" fn defer_tensor(
    tensor: *mut sys::ggml_tensor,
    descriptor: c_int,
    offset: usize,
    data: *mut c_void,
) -> bool {
    // SAFETY: `Llama::load` passes its own, and does not touch it during the call.
    let deferred = unsafe { &mut *data.cast::<Deferred<'_>>() };
    let mut note = || {
        let file = match deferred.descriptors.iter().position(|&known| known == descriptor) {
            Some(file) => file,
            None => {
                // SAFETY: llama.cpp keeps it open during the call.
                let duplicate = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
                deferred.descriptors.push(descriptor);
                deferred.upload.add_file(duplicate.map_err(Error::io(deferred.path))?.into())?
            }
        };
        // SAFETY: the tensor is the model's, and the upload runs before the model is handed out or freed.
        unsafe { deferred.upload.add(tensor, file, offset as u64) }.map(drop)
    };
    deferred.failure = native::callback(Some(Error::Cancelled), || note().err());
    deferred.failure.is_none()
}
