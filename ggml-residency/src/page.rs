//! Pages, and the buffers that they belong to.

use alloc::vec::Vec;

use crate::history::PageHistory;

slotmap::new_key_type! {
    /// A model, a context or anything else that has buffers and takes turns.
    pub struct OwnerId;
    /// A buffer.
    pub struct BufferId;
}

/// One page of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageId {
    /// Its buffer.
    pub buffer: BufferId,
    /// Its position in the buffer.
    pub index: usize,
}

/// What a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Values that graphs only read.
    Weights,
    /// Values that graphs change, and that last from call to call.
    State,
    /// State that each call builds anew.
    CallState,
    /// The intermediate results of graphs.
    Compute,
    /// A backend's own temporary memory.
    Pool,
}

impl Kind {
    /// Whether the contents mean nothing between the owner's calls.
    pub fn is_scratch(self) -> bool {
        matches!(self, Self::CallState | Self::Compute | Self::Pool)
    }
}

/// Where a page's contents are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// Evicting it takes a copy.
    pub is_dirty: bool,
    /// Restoring it takes a copy. Otherwise it comes back as zeros.
    pub is_saved: bool,
    /// RAM has been set aside for its copy.
    pub has_host: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    #[default]
    Absent,
    Arriving,
    Resident,
    /// Resident, and being copied out.
    Saving,
    Leaving,
}

impl Place {
    /// Whether it will hold device memory once any move under way has ended.
    pub fn is_staying(self) -> bool {
        !matches!(self, Self::Absent | Self::Leaving)
    }

    pub fn is_moving(self) -> bool {
        !matches!(self, Self::Absent | Self::Resident)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Page {
    pub size: u64,
    pub place: Place,
    pub contents: Contents,
    pub leases: u32,
    pub history: PageHistory,
}

#[derive(Debug)]
pub struct Buffer {
    pub owner: OwnerId,
    pub kind: Kind,
    /// As asked for, before rounding to pages.
    pub size: u64,
    pub pages: Vec<Page>,
    /// It is being freed. Its memory still counts, and nobody may ask for its pages.
    pub is_closed: bool,
}
