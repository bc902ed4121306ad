//! Fills a model's tensors from its files on many threads, so that the link sets the pace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::{slice, thread};

use ggml_sys as sys;

use crate::source::{Extent, Files, Source};
use crate::staging::Staging;
use crate::{Error, Gpu, Result, host};

/// Small enough to stay in the processor's cache between the read and the copy.
const CHUNK: usize = sys::GGML_BACKEND_SOURCE_BLOCK as usize;
/// One thread reads the page cache at about a tenth of a PCIe 5 link's speed.
pub(crate) const MAX_THREADS: usize = 12;
/// No trained model ends in this many bytes of tensors that are all zeros.
const SUSPECT_ZEROS: usize = 64 << 10;

struct Placed {
    tensor: *mut sys::ggml_tensor,
    size: usize,
    file: usize,
    offset: u64,
}

// SAFETY: threads only read the tensor's description, and write disjoint parts of its data.
unsafe impl Sync for Placed {}

/// The tensors that an engine has allocated and left for us to fill.
pub(crate) struct Upload {
    files: Files,
    tensors: Vec<Placed>,
}

impl Upload {
    pub fn new(path: &Path) -> Self {
        Self { files: Files { path: path.to_owned(), parts: Vec::new() }, tensors: Vec::new() }
    }

    pub fn add_file(&mut self, file: File) -> Result<usize> {
        let metadata = file.metadata().map_err(Error::io(&self.files.path))?;
        self.files.parts.push((file, metadata));
        Ok(self.files.parts.len() - 1)
    }

    /// Notes where a tensor's data is, and returns its size.
    ///
    /// # Safety
    ///
    /// The tensor is allocated, and stays so until [`Self::run`] has returned.
    pub unsafe fn add(&mut self, tensor: *mut sys::ggml_tensor, file: usize, offset: u64) -> Result<usize> {
        // SAFETY: the caller's promise.
        let size = unsafe { sys::ggml_nbytes(tensor) };
        if offset.saturating_add(size as u64) > self.files.parts[file].1.len() {
            return Err(Error::invalid_file(
                &self.files.path,
                "the file ends in the middle of a tensor: download it again",
            ));
        }
        self.tensors.push(Placed { tensor, size, file, offset });
        Ok(size)
    }

    /// Tells one set of weights from another by a sample of each tensor. Training changes them throughout.
    #[cfg(feature = "llama")]
    pub fn fingerprint(&self) -> Result<xxhash_rust::xxh3::Xxh3> {
        // The engine's order depends on where the layers are, and tied weights come twice.
        let mut places: Vec<_> = self.tensors.iter().map(|placed| (placed.file, placed.offset, placed.size)).collect();
        places.sort_unstable();
        places.dedup();
        let (mut hash, mut block) = (xxhash_rust::xxh3::Xxh3::new(), [0; 1024]);
        for (file, offset, size) in places {
            let sample = &mut block[..size.min(1024)];
            for start in [0, (size - sample.len()) / 2, size - sample.len()] {
                self.files.read(file, offset + start as u64, sample)?;
                hash.update(sample);
            }
        }
        Ok(hash)
    }

    pub fn run(mut self, gpu: &Gpu) -> Result<()> {
        if self.tensors.is_empty() {
            return Err(Error::invalid_file(&self.files.path, "the file ends before its tensors: download it again"));
        }
        self.refuse_zero_tail()?;
        host::check_room(self.in_ram().map(|placed| placed.size as u64).sum())?;
        self.ask_for_huge_pages();
        // The order in which their pages are being mapped.
        // SAFETY: `add`'s promise.
        self.tensors.sort_by_key(|placed| unsafe { (*placed.tensor).data });
        let parts: Vec<_> = self
            .tensors
            .iter()
            .flat_map(|placed| placed.parts().map(move |part| (placed, part, AtomicU64::new(0))))
            .collect();
        let next = AtomicUsize::new(0);
        let fill = || {
            let mut staging = Staging::new(gpu, CHUNK)?;
            while let Some((placed, (start, length), hash)) = parts.get(next.fetch_add(1, Ordering::Relaxed)) {
                hash.store(self.fill(placed, *start, *length, &mut staging)?, Ordering::Relaxed);
            }
            Ok(())
        };
        thread::scope(|scope| {
            // If no more threads can start, fewer do the work.
            let helpers = (1..host::parallelism().min(MAX_THREADS))
                .filter_map(|_| thread::Builder::new().spawn_scoped(scope, fill).ok());
            let helpers: Vec<_> = helpers.collect();
            let own = fill();
            helpers
                .into_iter()
                .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .fold(own, Result::and)
        })?;

        let mut extents = BTreeMap::<_, Vec<_>>::new();
        for (placed, (start, length), hash) in parts.into_iter().filter(|(placed, _, _)| placed.is_paged()) {
            let (file, offset, hash) = (placed.file, placed.offset + start as u64, hash.into_inner());
            extents.entry(placed.buffer()).or_default().push(Extent {
                start: placed.start() + start,
                length,
                file,
                offset,
                hash,
            });
        }
        extents.retain(|&buffer, _| self.fills(buffer));
        let files = Arc::new(self.files);
        for ((buffer, extents), residency) in extents.into_iter().zip(gpu.residency().into_iter().cycle()) {
            // SAFETY: `add`'s promise, and the buffer now holds these extents and zeros.
            unsafe { residency.set_source(buffer, Source::new(Arc::clone(&files), extents)) };
        }
        Ok(())
    }

    /// Whether the buffer has no other tensors than ours.
    fn fills(&self, buffer: sys::ggml_backend_buffer_t) -> bool {
        // SAFETY: `add`'s promise.
        unsafe {
            let alignment = sys::ggml_backend_buffer_get_alignment(buffer);
            let ours = self.tensors.iter().filter(|placed| placed.buffer() == buffer);
            let sizes = ours.map(|placed| {
                sys::ggml_backend_buffer_get_alloc_size(buffer, placed.tensor).next_multiple_of(alignment)
            });
            sizes.sum::<usize>() == sys::ggml_backend_buffer_get_size(buffer)
        }
    }

    fn in_ram(&self) -> impl Iterator<Item = &Placed> {
        self.tensors.iter().filter(|placed| !placed.is_paged())
    }

    /// Returns the part's hash, if it is paged.
    fn fill(&self, placed: &Placed, start: usize, length: usize, staging: &mut Staging) -> Result<u64> {
        let read = |into: &mut [u8]| self.files.read(placed.file, placed.offset + start as u64, into);
        // SAFETY: the tensor is allocated, the range lies within it, and no other thread has this range.
        unsafe {
            if sys::ggml_backend_buffer_is_host((*placed.tensor).buffer) {
                return read(slice::from_raw_parts_mut((*placed.tensor).data.cast::<u8>().add(start), length))
                    .map(|()| 0);
            }
            let mut whole = Vec::new();
            let bytes = if length <= CHUNK {
                &mut staging.bytes()[..length]
            } else {
                whole.resize(length, 0);
                &mut whole[..]
            };
            read(bytes)?;
            sys::ggml_backend_tensor_set(placed.tensor, bytes.as_ptr().cast(), start, length);
            Ok(if placed.is_paged() { xxhash_rust::xxh3::xxh3_64(bytes) } else { 0 })
        }
    }

    /// RAM in huge pages fills several times faster, and is read with fewer misses.
    fn ask_for_huge_pages(&self) {
        const HUGE_PAGE: usize = 2 << 20;
        // SAFETY: `add`'s promise. The advice changes no contents, and the range lies within the buffer.
        unsafe {
            for buffer in self.in_ram().map(|placed| (*placed.tensor).buffer).collect::<BTreeSet<_>>() {
                let (base, size) =
                    (sys::ggml_backend_buffer_get_base(buffer), sys::ggml_backend_buffer_get_size(buffer));
                let start = base.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
                let length = (base.addr() + size).saturating_sub(start.addr()) / HUGE_PAGE * HUGE_PAGE;
                libc::madvise(start, length, libc::MADV_HUGEPAGE);
            }
        }
    }

    /// Downloaders that reserve the whole file first leave such a tail when they are interrupted.
    fn refuse_zero_tail(&mut self) -> Result<()> {
        self.tensors.sort_by_key(|placed| (placed.file, placed.offset));
        for tensors in self.tensors.chunk_by(|one, other| one.file == other.file) {
            let mut zeros = 0;
            for placed in tensors.iter().rev() {
                if !self.is_zeros(placed)? {
                    break;
                }
                zeros += placed.size;
            }
            if zeros >= SUSPECT_ZEROS {
                return Err(Error::invalid_file(
                    &self.files.path,
                    "its last tensors are all zeros, as in an unfinished download",
                ));
            }
        }
        Ok(())
    }

    fn is_zeros(&self, placed: &Placed) -> Result<bool> {
        let mut block = [0; 16 << 10];
        for start in (0..placed.size).step_by(block.len()) {
            let length = block.len().min(placed.size - start);
            self.files.read(placed.file, placed.offset + start as u64, &mut block[..length])?;
            if block[..length].iter().any(|&byte| byte != 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Placed {
    fn buffer(&self) -> sys::ggml_backend_buffer_t {
        // SAFETY: the tensor is allocated.
        unsafe { (*self.tensor).buffer }
    }

    /// Where it is in its buffer.
    fn start(&self) -> usize {
        // SAFETY: the tensor is allocated.
        unsafe { (*self.tensor).data.addr() - sys::ggml_backend_buffer_get_base(self.buffer()).addr() }
    }

    fn is_paged(&self) -> bool {
        // SAFETY: the tensor is allocated.
        unsafe { sys::ggml_backend_buffer_page_size((*self.tensor).buffer) > 0 }
    }

    /// Each part's start and length. They end where ggml's blocks do.
    fn parts(&self) -> impl Iterator<Item = (usize, usize)> {
        // SAFETY: the tensor is allocated.
        let is_plain = self.is_paged() || unsafe { sys::ggml_backend_buffer_is_host((*self.tensor).buffer) };
        // The CPU's repacking buffers rearrange a tensor as it is set, and need it whole.
        let (step, before) = if is_plain { (CHUNK, self.start() % CHUNK) } else { (self.size.max(1), 0) };
        let edge = move |at: usize| at.saturating_sub(before).min(self.size);
        (0..before + self.size).step_by(step).map(move |at| (edge(at), edge(at + step) - edge(at)))
    }
}
