//! Safe ggml, whisper.cpp and llama.cpp, taking turns on a GPU too small for them all.

mod audio;
mod dtype;
mod error;
pub mod gguf;
mod native;
mod units;

pub use audio::{Audio, AudioBuilder};
pub use dtype::DType;
pub use error::{Error, Result};
pub use units::{Bytes, GIB, MIB};
