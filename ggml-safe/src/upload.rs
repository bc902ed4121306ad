//! Fills a model's tensors from its files on many threads, so that the link sets the pace.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{ptr, slice, thread};

use ggml_sys as sys;

use crate::{Error, Gpu, Result, host};

/// Small enough to stay in the processor's cache between the read and the copy.
const CHUNK: usize = 2 << 20;
/// One thread reads the page cache at about a tenth of a PCIe 5 link's speed.
const MAX_THREADS: usize = 12;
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
    path: PathBuf,
    /// Each with its length.
    files: Vec<(File, u64)>,
    tensors: Vec<Placed>,
}

impl Upload {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), files: Vec::new(), tensors: Vec::new() }
    }

    pub fn add_file(&mut self, file: File) -> Result<usize> {
        let length = file.metadata().map_err(Error::io(&self.path))?.len();
        self.files.push((file, length));
        Ok(self.files.len() - 1)
    }

    /// Notes where a tensor's data is, and returns its size.
    ///
    /// # Safety
    ///
    /// The tensor is allocated, and stays so until [`Self::run`] has returned.
    pub unsafe fn add(&mut self, tensor: *mut sys::ggml_tensor, file: usize, offset: u64) -> Result<usize> {
        // SAFETY: the caller's promise.
        let size = unsafe { sys::ggml_nbytes(tensor) };
        if offset.saturating_add(size as u64) > self.files[file].1 {
            return Err(Error::invalid_file(&self.path, "the file ends in the middle of a tensor: download it again"));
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
                self.files[file].0.read_exact_at(sample, offset + start as u64).map_err(Error::io(&self.path))?;
                hash.update(sample);
            }
        }
        Ok(hash)
    }

    pub fn run(mut self, gpu: &Gpu) -> Result<()> {
        if self.tensors.is_empty() {
            return Err(Error::invalid_file(&self.path, "the file ends before its tensors: download it again"));
        }
        self.refuse_zero_tail()?;
        host::check_room(self.in_ram().map(|placed| placed.size as u64).sum())?;
        self.ask_for_huge_pages();
        // The order in which their pages are being mapped.
        // SAFETY: `add`'s promise.
        self.tensors.sort_by_key(|placed| unsafe { (*placed.tensor).data });
        let parts: Vec<_> =
            self.tensors.iter().flat_map(|placed| placed.parts().map(move |part| (placed, part))).collect();
        let next = AtomicUsize::new(0);
        let fill = || {
            let mut staging = Staging::new(gpu, CHUNK)?;
            while let Some((placed, (start, length))) = parts.get(next.fetch_add(1, Ordering::Relaxed)) {
                self.fill(placed, *start, *length, &mut staging)?;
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
        })
    }

    fn in_ram(&self) -> impl Iterator<Item = &Placed> {
        self.tensors.iter().filter(|placed| !placed.is_paged())
    }

    fn fill(&self, placed: &Placed, start: usize, length: usize, staging: &mut Staging) -> Result<()> {
        let read = |into: &mut [u8]| {
            self.files[placed.file].0.read_exact_at(into, placed.offset + start as u64).map_err(Error::io(&self.path))
        };
        // SAFETY: the tensor is allocated, the range lies within it, and no other thread has this range.
        unsafe {
            if sys::ggml_backend_buffer_is_host((*placed.tensor).buffer) {
                return read(slice::from_raw_parts_mut((*placed.tensor).data.cast::<u8>().add(start), length));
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
        }
        Ok(())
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
                    &self.path,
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
            self.files[placed.file]
                .0
                .read_exact_at(&mut block[..length], placed.offset + start as u64)
                .map_err(Error::io(&self.path))?;
            if block[..length].iter().any(|&byte| byte != 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Placed {
    fn is_paged(&self) -> bool {
        // SAFETY: the tensor is allocated.
        unsafe { sys::ggml_backend_buffer_page_size((*self.tensor).buffer) > 0 }
    }

    /// Each part's start and length.
    fn parts(&self) -> impl Iterator<Item = (usize, usize)> {
        // SAFETY: the tensor is allocated.
        let is_plain = self.is_paged() || unsafe { sys::ggml_backend_buffer_is_host((*self.tensor).buffer) };
        // The CPU's repacking buffers rearrange a tensor as it is set, and need it whole.
        let step = if is_plain { CHUNK } else { self.size.max(1) };
        (0..self.size).step_by(step).map(move |start| (start, step.min(self.size - start)))
    }
}

/// The memory that the device copies fastest from.
pub(crate) struct Staging(sys::ggml_backend_buffer_t);

impl Staging {
    pub fn new(gpu: &Gpu, size: usize) -> Result<Self> {
        // SAFETY: the device is alive, and the new buffer is cleared before it is read.
        unsafe {
            let pinned = sys::ggml_backend_dev_host_buffer_type(gpu.as_ptr());
            let kind = if pinned.is_null() { sys::ggml_backend_cpu_buffer_type() } else { pinned };
            let buffer = ptr::NonNull::new(sys::ggml_backend_buft_alloc_buffer(kind, size));
            let buffer =
                buffer.ok_or_else(|| Error::OutOfHostMemory { needed: size as u64, available: host::memory().free })?;
            sys::ggml_backend_buffer_clear(buffer.as_ptr(), 0);
            Ok(Self(buffer.as_ptr()))
        }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it is an initialised host buffer of that size, and ours alone.
        unsafe {
            slice::from_raw_parts_mut(
                sys::ggml_backend_buffer_get_base(self.0).cast(),
                sys::ggml_backend_buffer_get_size(self.0),
            )
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: it is ours, and each copy from it has finished.
        unsafe { sys::ggml_backend_buffer_free(self.0) };
    }
}
