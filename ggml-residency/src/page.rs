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
    /// State that is mostly unused. A page counts for nothing until it has contents.
    Cache,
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
    /// It can be read again from a file, and so needs no copy.
    pub is_backed: bool,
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
    /// Absent, while its copy is made or freed.
    Stocking,
}

impl Place {
    /// Whether it will have memory once any move under way has ended.
    pub fn is_staying(self) -> bool {
        !matches!(self, Self::Absent | Self::Leaving | Self::Stocking)
    }

    pub fn has_memory(self) -> bool {
        !matches!(self, Self::Absent | Self::Stocking)
    }

    pub fn is_moving(self) -> bool {
        !matches!(self, Self::Absent | Self::Resident)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Page {
    pub size: u64,
    pub place: Place,
    pub contents: Contents,
    pub leases: u32,
    pub history: PageHistory,
    /// Its memory, if it has any, is RAM that the device reads over the link.
    pub is_spilled: bool,
    /// Whether that is what leases wait for. It changes only while no graph can be using the page.
    pub should_spill: bool,
}

impl Page {
    pub fn has_arrived(&self) -> bool {
        self.place == Place::Resident && self.is_spilled == self.should_spill
    }

    /// Whether it will hold device memory once any move under way has ended.
    pub fn stays_on_device(&self) -> bool {
        self.place.is_staying() && !self.is_spilled
    }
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
    /// Its file has changed, so no more of its contents may be left to that.
    pub has_lost_source: bool,
}

impl Buffer {
    pub fn is_blank(&self, page: &Page) -> bool {
        self.kind == Kind::Cache && !page.contents.is_dirty && !page.contents.is_saved
    }

    pub fn backs(&self, page: &Page) -> bool {
        page.contents.is_backed && !self.has_lost_source
    }
}
