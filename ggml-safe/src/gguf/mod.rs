//! Reading and writing GGUF files, with ggml's own parser and writer.
//!
//! ```
//! use ggml_safe::DType;
//! use ggml_safe::gguf::{Gguf, GgufWriter};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("tiny.gguf");
//! let mut writer = GgufWriter::new();
//! writer.set("general.name", "tiny")?;
//! writer.add_tensor("bias", DType::F16, &[3])?;
//! writer.write(&path, |tensor| tensor.dtype.quantize(&[1.0, 2.0, 3.0]))?;
//!
//! let file = Gguf::open(&path)?;
//! assert_eq!(file.get::<String>("general.name")?.as_deref(), Some("tiny"));
//! assert_eq!(DType::F16.dequantize(&file.read_tensor("bias")?)?, [1.0, 2.0, 3.0]);
//! # Ok::<(), ggml_safe::Error>(())
//! ```

mod header;
mod reader;
mod split;
#[cfg(test)]
mod tests;
mod value;
mod writer;

pub use header::TensorInfo;
pub use reader::Gguf;
pub use split::{part_paths, parts, total_bytes};
pub use value::Value;
pub use writer::GgufWriter;

/// The first bytes of every GGUF file.
pub const MAGIC: &[u8] = b"GGUF";
