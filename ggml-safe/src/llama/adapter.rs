//! LoRA adapters.

use std::fs;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use ggml_sys as sys;

use super::Llama;
use super::cache::Cache;
use crate::resident::sealed::HasOwner;
use crate::{Error, Result, native};

/// A LoRA adapter, for [`ContextOptions::adapters`](crate::ContextOptions::adapters). It takes turns with its model.
#[derive(Clone, Debug)]
pub struct Adapter(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    raw: NonNull<sys::llama_adapter_lora>,
    fingerprint: u128,
    model: Llama,
}

// SAFETY: llama.cpp only reads a loaded adapter.
unsafe impl Send for Loaded {}
// SAFETY: as for `Send`.
unsafe impl Sync for Loaded {}

impl Llama {
    /// Loads a LoRA adapter for this model from a GGUF file.
    pub fn adapter(&self, path: impl AsRef<Path>) -> Result<Adapter> {
        let path = path.as_ref();
        // llama.cpp would take a file that is cut short.
        crate::gguf::Gguf::open(path)?;
        let fingerprint = xxhash_rust::xxh3::xxh3_128(&fs::read(path).map_err(Error::io(path))?);
        let c_path = native::c_path(path)?;
        let (raw, writes) = self.owner().visit(|turn| {
            let _list = self.lock_adapters();
            // SAFETY: the model is alive and its list of adapters is locked.
            let raw = native::call(|| unsafe { sys::try_llama_adapter_lora_init(self.as_ptr(), c_path.as_ptr()) })?;
            let raw =
                NonNull::new(raw).ok_or_else(|| turn.explain(|| Error::invalid_file(path, native::logged_error())))?;
            Ok::<_, Error>((raw, turn.check_writes()))
        })?;
        let adapter = Adapter(Arc::new(Loaded { raw, fingerprint, model: self.clone() }));
        writes.map(|()| adapter)
    }
}

impl Adapter {
    pub(super) fn fingerprint(&self) -> u128 {
        self.0.fingerprint
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The caller keeps the adapters for as long as the cache.
    pub(super) fn apply(adapters: &[(Self, f32)], model: &Llama, cache: &Cache) -> Result<()> {
        if adapters
            .iter()
            .any(|(adapter, strength)| adapter.0.model.as_ptr() != model.as_ptr() || !strength.is_finite())
        {
            return Err(Error::InvalidArgument("each adapter must be this model's, with a finite strength".to_owned()));
        }
        let (mut raw, mut strengths): (Vec<_>, Vec<_>) =
            adapters.iter().map(|(adapter, strength)| (adapter.0.raw.as_ptr(), *strength)).unzip();
        // SAFETY: both lists have the length given, and the adapters are the context's model's.
        native::call(|| unsafe {
            sys::try_llama_set_adapters_lora(cache.raw.as_ptr(), raw.as_mut_ptr(), raw.len(), strengths.as_mut_ptr())
        })
        .map(drop)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.model.owner().visit(|_| {
            let _list = self.model.lock_adapters();
            // SAFETY: no context holds it any more, and the model's list is locked.
            unsafe { sys::llama_adapter_lora_free(self.raw.as_ptr()) };
        });
    }
}
