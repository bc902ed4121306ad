//! The callers' models, and the true state of each page.

use ggml_residency::{BufferId, Contents, Kind, OwnerId, PageId};
use slotmap::SecondaryMap;

/// Contents are version numbers, where 0 means zeros.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub size: u64,
    pub is_mapped: bool,
    pub is_moving: bool,
    pub on_device: u32,
    pub is_dirty: bool,
    pub saved: Option<u32>,
    pub has_host: bool,
    pub is_spilled: bool,
    /// The version in its file, until it is written.
    pub backed: Option<u32>,
    /// What its owner last wrote, while that matters.
    pub expected: Option<u32>,
    /// The running graphs that have touched it.
    pub readers: u32,
}

impl Page {
    pub fn contents(&self) -> Contents {
        Contents {
            is_dirty: self.is_dirty,
            is_saved: self.saved.is_some(),
            has_host: self.has_host,
            is_backed: self.backed.is_some(),
        }
    }

    pub fn version(&self) -> u32 {
        if self.is_mapped { self.on_device } else { self.saved.or(self.backed).unwrap_or(0) }
    }

    pub fn device_bytes(&self) -> u64 {
        if self.is_mapped && !self.is_spilled { self.size } else { 0 }
    }
}

#[derive(Debug)]
pub struct Buffer {
    pub owner: OwnerId,
    pub kind: Kind,
    pub pages: Vec<Page>,
    pub has_file_changed: bool,
}

#[derive(Debug, Default)]
pub struct Buffers(pub SecondaryMap<BufferId, Buffer>);

impl Buffers {
    pub fn page(&mut self, id: PageId) -> Option<&mut Page> {
        self.0.get_mut(id.buffer).map(|buffer| &mut buffer.pages[id.index])
    }

    pub fn pages_of(&self, owner: OwnerId, is_chosen: impl Fn(Kind) -> bool) -> impl Iterator<Item = PageId> {
        let buffers = self.0.iter().filter(move |(_, buffer)| buffer.owner == owner && is_chosen(buffer.kind));
        buffers.flat_map(|(id, buffer)| (0..buffer.pages.len()).map(move |index| PageId { buffer: id, index }))
    }

    pub fn bytes(&self, is_counted: impl Fn(&Buffer, &Page) -> bool) -> u64 {
        let pages = self.0.values().flat_map(|buffer| buffer.pages.iter().map(move |page| (buffer, page)));
        pages.filter(|(buffer, page)| is_counted(buffer, page)).map(|(_, page)| page.size).sum()
    }
}

/// What one caller runs.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub owner: OwnerId,
    /// Weights that other callers' models use too.
    pub parent: Option<OwnerId>,
    /// Each graph of a call uses another part of the weights, as an encoder and a decoder do.
    pub has_stages: bool,
    pub is_pinned: bool,
    pub spills: bool,
    /// How many pages of its cache are in use.
    pub reach: usize,
}

impl Model {
    pub fn includes(&self, owner: OwnerId) -> bool {
        owner == self.owner || Some(owner) == self.parent
    }
}
