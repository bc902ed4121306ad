//! An open GGUF file.

use std::any::type_name;
use std::ffi::CString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ggml_sys as sys;

use super::header::Header;
use super::{MAGIC, TensorInfo, Value};
use crate::{Error, Result, native};

/// A GGUF file whose header has been read. Tensor data stays on disk until it is asked for.
#[derive(Debug)]
pub struct Gguf {
    path: PathBuf,
    file: File,
    header: Header,
    tensors: Vec<TensorInfo>,
}

impl Gguf {
    /// Reads the header of one file, and checks that the file is long enough for every tensor.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is not GGUF, or is damaged or cut short.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(Error::io(path))?;
        let mut magic = Vec::new();
        (&file).take(MAGIC.len() as u64).read_to_end(&mut magic).map_err(Error::io(path))?;
        if magic != MAGIC {
            return Err(Error::invalid_file(path, "not a GGUF file"));
        }

        let header = Header::parse(path)?;
        // SAFETY: the context is live.
        let data_start = unsafe { sys::gguf_get_data_offset(header.as_ptr()) };
        let tensors = header.tensors(data_start as u64);

        let len = file.metadata().map_err(Error::io(path))?.len();
        let ends = tensors.iter().map(|tensor| tensor.offset.saturating_add(tensor.size as u64));
        if let Some(needed) = ends.max().filter(|&needed| needed > len) {
            let reason = format!("the file is cut short: it has {len} of {needed} bytes");
            return Err(Error::invalid_file(path, reason));
        }
        Ok(Self { path: path.to_owned(), file, header, tensors })
    }

    /// The metadata keys, in file order.
    pub fn keys(&self) -> impl Iterator<Item = String> {
        // SAFETY: the context is live.
        let count = unsafe { sys::gguf_get_n_kv(self.header.as_ptr()) };
        // SAFETY: `id` is below the count, and every key is a C string.
        (0..count).map(|id| unsafe { native::string(sys::gguf_get_key(self.header.as_ptr(), id)) })
    }

    /// The value of `key`, whatever its type.
    pub fn value(&self, key: &str) -> Option<Value> {
        self.header.value(&CString::new(key).ok()?)
    }

    /// The value of `key` as a `T`, such as `u32`, `String` or `Vec<f32>`; `None` if it is absent.
    ///
    /// # Errors
    ///
    /// If the file stores another type under that key.
    pub fn get<T: TryFrom<Value>>(&self, key: &str) -> Result<Option<T>> {
        let value = self.value(key).map(T::try_from).transpose();
        value.map_err(|_| Error::invalid_file(&self.path, format!("{key} is not of type {}", type_name::<T>())))
    }

    /// Every tensor, in file order.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    /// The tensor called `name`.
    pub fn tensor(&self, name: &str) -> Option<&TensorInfo> {
        self.tensors.iter().find(|tensor| tensor.name == name)
    }

    /// Reads the data of the tensor called `name`.
    ///
    /// # Errors
    ///
    /// If there is no such tensor, or the file can no longer be read.
    pub fn read_tensor(&self, name: &str) -> Result<Vec<u8>> {
        let missing = || Error::invalid_file(&self.path, format!("there is no tensor {name}"));
        let tensor = self.tensor(name).ok_or_else(missing)?;
        let mut data = vec![0; tensor.size];
        self.file.read_exact_at(&mut data, tensor.offset).map_err(Error::io(&self.path))?;
        Ok(data)
    }
}
