//! One allocation of named tensors.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use ggml_sys as sys;
use parking_lot::Mutex;

use super::arena::{Arena, Shape, checked_shape};
use super::tensor::{Element, Tensor};
use super::{Network, invalid};
use crate::owner::Turn;
use crate::resident::sealed::HasOwner;
use crate::upload::Upload;
use crate::{DType, Error, Result, gguf, host};

/// Tensors allocated together. Clones share them, and they last while a [`Tensor`] or graph uses them.
#[derive(Clone, Debug)]
pub struct Buffer(pub(super) Arc<Block>);

#[derive(Debug)]
pub(super) struct Block {
    raw: NonNull<sys::ggml_backend_buffer>,
    pub entries: Vec<Entry>,
    names: BTreeMap<String, usize>,
    _arena: Arena,
    pub network: Network,
}

// SAFETY: the descriptions do not change, and the data is used only under the network's lock.
unsafe impl Send for Block {}
// SAFETY: as for `Send`.
unsafe impl Sync for Block {}

#[derive(Debug)]
pub(super) struct Entry {
    pub raw: *mut sys::ggml_tensor,
    pub dtype: DType,
    pub shape: Shape,
    pub size: usize,
    /// The least and greatest of 32-bit integers, while they are known.
    pub range: Mutex<Option<(i32, i32)>>,
}

/// The contents of a [`Buffer`] at one moment, in RAM.
#[derive(Clone, Debug)]
pub struct Snapshot(Vec<Vec<u8>>);

impl Network {
    /// Allocates tensors of zeros, each given by its name, type and shape. Keep inputs and outputs
    /// apart from weights, which then need to be copied off the device only once.
    pub fn buffer(&self, tensors: &[(&str, DType, &[usize])]) -> Result<Buffer> {
        let buffer = self.owner().load(|turn| {
            let buffer = self.allocate(turn, tensors)?;
            // SAFETY: nothing else has the buffer yet.
            unsafe { sys::ggml_backend_buffer_clear(buffer.0.raw.as_ptr(), 0) };
            turn.claim_room().map(|()| buffer)
        })?;
        self.owner().prepare_switches();
        Ok(buffer)
    }

    /// Loads every tensor of a GGUF file, or of a split one, as weights.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Buffer> {
        let path = path.as_ref();
        let parts = gguf::parts(path)?;
        let infos =
            || parts.iter().enumerate().flat_map(|(part, file)| file.tensors().iter().map(move |info| (part, info)));
        let tensors: Vec<_> = infos().map(|(_, info)| (&*info.name, info.dtype, &info.shape[..])).collect();
        let buffer = self.owner().load(|turn| {
            let (buffer, mut upload) = (self.allocate(turn, &tensors)?, Upload::new(path));
            for part in gguf::part_paths(path)? {
                upload.add_file(File::open(&part).map_err(Error::io(&part))?)?;
            }
            // SAFETY: the tensors are allocated, and nothing else has the buffer yet.
            unsafe {
                sys::ggml_backend_buffer_set_usage(buffer.0.raw.as_ptr(), sys::GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
                infos()
                    .zip(&buffer.0.entries)
                    .try_for_each(|((part, info), entry)| upload.add(entry.raw, part, info.offset).map(drop))?;
            }
            turn.claim_room()?;
            upload.run(self.owner().gpu()).map(|()| buffer)
        })?;
        self.owner().prepare_switches();
        Ok(buffer)
    }

    fn allocate(&self, turn: &Turn<'_>, tensors: &[(&str, DType, &[usize])]) -> Result<Buffer> {
        if tensors.is_empty() {
            return Err(invalid("a buffer needs at least one tensor"));
        }
        let (arena, mut entries, mut names) = (Arena::new(tensors.len(), 0)?, Vec::new(), BTreeMap::new());
        for &(name, dtype, extents) in tensors {
            let shape = checked_shape(extents)?;
            let size = dtype.row_size(shape[0])? * shape[1..].iter().product::<usize>();
            if names.insert(name.to_owned(), entries.len()).is_some() {
                return Err(invalid(format!("two tensors are named {name:?}")));
            }
            // SAFETY: the arena has room, and the shape is whole blocks. Graphs leave a named tensor unchanged.
            let raw = unsafe {
                sys::ggml_set_name(
                    sys::ggml_new_tensor(arena.as_ptr(), dtype.id(), 4, shape.map(|extent| extent as i64).as_ptr()),
                    c"tensor".as_ptr(),
                )
            };
            entries.push(Entry { raw, dtype, shape, size, range: Mutex::new(None) });
        }

        let needed = entries.iter().map(|entry| entry.size as u64).sum();
        let out_of_ram = || Error::OutOfHostMemory { needed, available: host::memory().free };
        if self.owner().gpu().residency().is_none() {
            host::check_room(needed)?;
        }
        // SAFETY: the device is alive, and the arena's tensors have no data yet.
        let raw = unsafe {
            sys::ggml_backend_alloc_ctx_tensors_from_buft(
                arena.as_ptr(),
                sys::ggml_backend_dev_buffer_type(self.owner().gpu().as_ptr()),
            )
        };
        let raw = NonNull::new(raw).ok_or_else(|| turn.explain(out_of_ram))?;
        Ok(Buffer(Arc::new(Block { raw, entries, names, _arena: arena, network: self.clone() })))
    }
}

impl Buffer {
    /// The tensor with this name, which must hold `T`.
    pub fn tensor<T: Element>(&self, name: &str) -> Result<Tensor<T>> {
        let index = *self.0.names.get(name).ok_or_else(|| invalid(format!("there is no tensor named {name:?}")))?;
        let dtype = self.0.entries[index].dtype;
        if !T::DTYPES.contains(&dtype) {
            return Err(invalid(format!("tensor {name:?} holds {dtype:?}, and not one of {:?}", T::DTYPES)));
        }
        Ok(Tensor::new(self.clone(), index))
    }

    /// The tensors' names, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.names.keys().map(String::as_str)
    }

    /// Copies the contents to RAM. This does not wake the device.
    pub fn snapshot(&self) -> Snapshot {
        // SAFETY: the network is locked.
        Snapshot(self.0.network.access(|_| self.0.entries.iter().map(|entry| unsafe { entry.read() }).collect()))
    }

    /// Puts back a snapshot of this buffer, or of one with tensors of the same sizes.
    pub fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        if !self.0.entries.iter().map(|entry| entry.size).eq(snapshot.0.iter().map(Vec::len)) {
            return Err(invalid("the snapshot is of a buffer with other tensors"));
        }
        self.0.network.access(|turn| {
            // SAFETY: the network is locked, and the sizes match.
            self.0.entries.iter().zip(&snapshot.0).for_each(|(entry, bytes)| unsafe { entry.write(bytes) });
            turn.check_writes()
        })
    }
}

impl Entry {
    /// # Safety
    ///
    /// The network is locked, and `T` is a number whose size divides the tensor's.
    pub unsafe fn read<T: Copy + Default>(&self) -> Vec<T> {
        let mut values = vec![T::default(); self.size / size_of::<T>()];
        // SAFETY: the caller's promise.
        unsafe { sys::ggml_backend_tensor_get(self.raw, values.as_mut_ptr().cast(), 0, self.size) };
        values
    }

    /// # Safety
    ///
    /// The network is locked, and `values` are numbers with the tensor's size in bytes.
    pub unsafe fn write<T>(&self, values: &[T]) {
        *self.range.lock() = None;
        // SAFETY: the caller's promise.
        unsafe { sys::ggml_backend_tensor_set(self.raw, values.as_ptr().cast(), 0, self.size) };
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: every tensor and graph that uses it holds it, so none is left.
        self.network.owner().visit(|_| unsafe { sys::ggml_backend_buffer_free(self.raw.as_ptr()) });
    }
}
