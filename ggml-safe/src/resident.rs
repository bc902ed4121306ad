//! What every holder of device memory can do.

use crate::{Canceller, Footprint, Priority, Result};

pub(crate) mod sealed {
    pub trait HasOwner {
        fn owner(&self) -> &crate::owner::Owner;

        /// These two are the owner's, unless that is shared.
        fn own_canceller(&self) -> &crate::Canceller {
            self.owner().canceller()
        }

        fn set_own_priority(&self, priority: Option<crate::Priority>) {
            self.owner().set_priority(priority);
        }
    }
}

/// Control over where a model or context is. None of it is needed: every call fetches what it
/// uses and evicts what it must. On the CPU it all does nothing.
///
/// Chats and responders with the same model and context options share their device memory
/// and its name. Each has a priority and a canceller of its own.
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
        self.owner().restore(false)
    }

    /// Restores it, and keeps it and a context's model on the device whoever else needs room and
    /// however long it is idle. Only [`park`](Self::park) and [`Gpu::release`](crate::Gpu::release) move it.
    fn pin(&self) -> Result<()> {
        self.owner().restore(true)
    }

    /// Lets it be evicted again.
    fn unpin(&self) {
        self.owner().unpin();
    }

    /// Sets the priority of its later calls, and for a model, of its contexts that have none of
    /// their own. With `None`, the default, transcribing up to 30 seconds is urgent and all else is normal.
    fn set_priority(&self, priority: Option<Priority>) {
        self.set_own_priority(priority);
    }

    /// A handle with which another thread can cancel its calls. It keeps the [`Gpu`](crate::Gpu) open.
    fn canceller(&self) -> Canceller {
        self.own_canceller().clone()
    }

    /// What it is called in status, switches and errors. A model is named after its file and a
    /// context after its model, with a number if that name is taken on the same GPU. A graph has its network's name.
    fn name(&self) -> String {
        self.owner().name()
    }

    /// Gives it another name.
    fn set_name(&self, name: &str) {
        self.owner().set_name(name);
    }

    /// Its own device memory. This never wakes the device.
    fn footprint(&self) -> Footprint {
        self.owner().footprint()
    }
}

impl<T: sealed::HasOwner> Resident for T {}
