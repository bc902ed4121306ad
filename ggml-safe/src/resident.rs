//! What every holder of device memory can do.

use crate::Result;
use crate::status::Footprint;

pub(crate) mod sealed {
    pub trait HasOwner {
        fn owner(&self) -> &crate::residency::Owner;
    }
}

/// Control over where a model or context is. None of it is needed: every call fetches what it
/// uses and evicts what it must. On the CPU it all does nothing.
pub trait Resident: sealed::HasOwner {
    /// Starts fetching it in the background, for a call that is coming soon.
    fn prefetch(&self) {
        self.owner().prefetch();
    }

    /// Moves its own memory off the device; a context's model stays. What a call on another
    /// thread is using stays too.
    fn park(&self) -> Result<()> {
        self.owner().park()
    }

    /// Brings its weights and state onto the device, a context's model included. If that fails,
    /// the part that had arrived leaves again.
    fn restore(&self) -> Result<()> {
        self.owner().restore()
    }

    /// Restores it, and keeps it and a context's model on the device whoever else needs room and
    /// however long it is idle. Only [`park`](Self::park) and [`Gpu::release`](crate::Gpu::release) move it.
    fn pin(&self) -> Result<()> {
        self.owner().set_pinned(true);
        self.restore().inspect_err(|_| self.unpin())
    }

    /// Lets it be evicted again.
    fn unpin(&self) {
        self.owner().set_pinned(false);
    }

    /// Its own device memory. This never wakes the device.
    fn footprint(&self) -> Footprint {
        self.owner().footprint()
    }
}

impl<T: sealed::HasOwner> Resident for T {}
