//! Writes a GGUF file one tensor at a time.

use std::ffi::c_char;
use std::fs::File;
use std::io::Write;
use std::mem;
use std::path::Path;

use ggml_sys as sys;

use super::header::{Header, MAX_DIMS, c_string};
use super::{TensorInfo, Value};
use crate::{DType, Error, Result};

const ALIGNMENT: usize = sys::GGUF_DEFAULT_ALIGNMENT as usize;
/// ggml checks this key, but keeps laying tensors out at its default alignment.
const ALIGNMENT_KEY: &str = "general.alignment";

/// Collects metadata and tensor descriptions, then [`write`](Self::write)s the file.
#[derive(Debug)]
pub struct GgufWriter {
    header: Header,
    /// Tracked here because ggml adds up the offsets without checking for overflow.
    data_size: usize,
}

impl Default for GgufWriter {
    fn default() -> Self {
        Self::new()
    }
}

impl GgufWriter {
    /// A file with no metadata and no tensors.
    pub fn new() -> Self {
        Self { header: Header::empty(), data_size: 0 }
    }

    /// Sets `key`, replacing any earlier value.
    ///
    /// # Errors
    ///
    /// If the key is empty or `general.alignment`, or a text contains NUL.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) -> Result<()> {
        if key.is_empty() || key == ALIGNMENT_KEY {
            return Err(Error::InvalidArgument(format!("{key:?} cannot be set as a GGUF key")));
        }
        self.header.set(&c_string(key)?, &value.into())
    }

    /// Describes the next tensor. `shape` is in ggml's order, the row length first.
    ///
    /// # Errors
    ///
    /// If the name is taken, contains NUL or is longer than 63 bytes; or if the shape has not
    /// one to four extents above zero, is too large, or has rows that are not whole blocks.
    pub fn add_tensor(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<()> {
        let refuse = |reason: &str| Error::InvalidArgument(format!("tensor {name} {shape:?}: {reason}"));
        // SAFETY: a tensor is numbers and nullable pointers, for which zero is valid.
        let mut tensor: sys::ggml_tensor = unsafe { mem::zeroed() };

        let c_name = c_string(name)?;
        if name.len() >= tensor.name.len() {
            return Err(refuse("the name is too long"));
        }
        // SAFETY: the context is live and the name is a C string.
        if unsafe { sys::gguf_find_tensor(self.header.as_ptr(), c_name.as_ptr()) } >= 0 {
            return Err(refuse("the name is taken"));
        }
        for (slot, byte) in tensor.name.iter_mut().zip(name.bytes()) {
            *slot = byte as c_char;
        }

        if !(1..=MAX_DIMS).contains(&shape.len()) || shape.contains(&0) {
            return Err(refuse("a shape needs one to four extents above zero"));
        }
        let row_size = dtype.row_size(shape[0])?;
        // With at most eight bytes an element, every product below stays within an `i64`.
        let elements = shape.iter().try_fold(1_usize, |count, &n| count.checked_mul(n));
        let room = (isize::MAX as usize - ALIGNMENT).saturating_sub(self.data_size);
        if elements.is_none_or(|count| count > room / size_of::<f64>()) {
            return Err(refuse("it is too large"));
        }
        tensor.type_ = dtype.id();
        (tensor.ne[0], tensor.nb[0]) = (shape[0] as i64, dtype.block_bytes());
        let mut size = row_size;
        for dimension in 1..MAX_DIMS {
            let extent = shape.get(dimension).copied().unwrap_or(1);
            (tensor.ne[dimension], tensor.nb[dimension]) = (extent as i64, size);
            size *= extent;
        }

        // SAFETY: the name is new, the strides are those of a contiguous tensor, and ggml copies
        // the description without looking at its data.
        unsafe { sys::gguf_add_tensor(self.header.as_mut_ptr(), &raw const tensor) };
        self.data_size += size.next_multiple_of(ALIGNMENT);
        Ok(())
    }

    /// Writes the file, calling `data` for the bytes of each tensor in the order they were added.
    /// Only one tensor is in memory at a time.
    ///
    /// A failure leaves an incomplete file, so write under a temporary name and rename it after.
    ///
    /// # Errors
    ///
    /// If the file cannot be written, or `data` fails or returns the wrong number of bytes.
    pub fn write<E: From<Error>>(
        &self,
        path: impl AsRef<Path>,
        mut data: impl FnMut(&TensorInfo) -> Result<Vec<u8>, E>,
    ) -> Result<(), E> {
        let path = path.as_ref();
        // SAFETY: the context is live.
        let mut header = vec![0_u8; unsafe { sys::gguf_get_meta_size(self.header.as_ptr()) }];
        // SAFETY: the buffer has the size that ggml asked for.
        unsafe { sys::gguf_get_meta_data(self.header.as_ptr(), header.as_mut_ptr().cast()) };

        let mut file = File::create(path).map_err(Error::io(path))?;
        file.write_all(&header).map_err(Error::io(path))?;
        for tensor in self.header.tensors(header.len() as u64) {
            let bytes = data(&tensor)?;
            let TensorInfo { name, size, .. } = tensor;
            if bytes.len() != size {
                let reason = format!("tensor {name} takes {size} bytes, not {}", bytes.len());
                return Err(Error::InvalidArgument(reason).into());
            }
            let padding = &[0; ALIGNMENT][..size.next_multiple_of(ALIGNMENT) - size];
            file.write_all(&bytes).and_then(|()| file.write_all(padding)).map_err(Error::io(path))?;
        }
        Ok(())
    }
}
