//! Safe ggml, whisper.cpp and llama.cpp, taking turns on a GPU too small for them all.

mod dtype;
mod error;
pub mod gguf;
mod native;
mod units;

pub use dtype::DType;
pub use error::{Error, Result};
pub use units::{Bytes, GIB, MIB};
