//! A value that is loaded once, however many threads want it, and unloaded only while none is using it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::owner::Progress;
use crate::{Error, Result};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Slot<T> {
    /// Held for a whole load, so that `value` never is for long.
    loading: Mutex<()>,
    value: Mutex<Option<Arc<T>>>,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { loading: Mutex::new(()), value: Mutex::new(None) }
    }
}

impl<T> Slot<T> {
    pub fn get(&self) -> Option<Arc<T>> {
        self.value.lock().clone()
    }

    /// Unlike `get`, this does not keep it from being unloaded.
    pub fn inspect<R>(&self, read: impl FnOnce(&T) -> R) -> Option<R> {
        self.value.lock().as_deref().map(read)
    }

    pub fn get_or_load(&self, progress: Progress<'_>, load: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let _loading = lock(&self.loading, progress)?;
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let value = Arc::new(load()?);
        *self.value.lock() = Some(Arc::clone(&value));
        Ok(value)
    }

    /// Returns whether there was a value that nobody was using.
    pub fn unload(&self) -> bool {
        let idle = self.value.lock().take_if(|value| Arc::strong_count(value) == 1);
        idle.is_some()
    }
}

/// Waits for a lock for as long as `progress` says to go on.
pub(super) fn lock<'a, T>(mutex: &'a Mutex<T>, progress: Progress<'_>) -> Result<MutexGuard<'a, T>> {
    while progress(0.0).is_continue() {
        if let Some(guard) = mutex.try_lock_for(PROGRESS_INTERVAL) {
            return Ok(guard);
        }
    }
    Err(Error::Cancelled)
}
