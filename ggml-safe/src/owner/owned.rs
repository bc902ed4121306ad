//! An engine's objects, kept with the owner of their buffers.

use std::mem::ManuallyDrop;
use std::ops::Deref;

use super::Owner;
#[cfg(feature = "llama")]
use super::{Progress, Turn};

/// Changes and frees its value only inside the owner's turns.
#[derive(Debug)]
pub(crate) struct Owned<T> {
    value: ManuallyDrop<T>,
    owner: Owner,
}

impl<T> Owned<T> {
    /// Takes what `owner` has finished loading, and prepares for its first switch.
    pub fn loaded(owner: Owner, value: T) -> Self {
        let owned = Self { value: ManuallyDrop::new(value), owner };
        owned.owner.prepare_switches();
        owned
    }

    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// See [`Owner::take_turn`].
    #[cfg(feature = "llama")]
    pub fn take_turn<R>(
        &mut self,
        progress: Progress<'_>,
        mut call: impl FnMut(&Turn<'_>, &mut T) -> crate::Result<R>,
    ) -> crate::Result<R> {
        self.owner.take_turn(crate::Priority::Normal, progress, |turn| call(turn, &mut self.value))
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        self.owner.visit(|_| unsafe { ManuallyDrop::drop(&mut self.value) });
    }
}
