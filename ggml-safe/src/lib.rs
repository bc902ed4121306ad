//! Safe ggml, whisper.cpp and llama.cpp, taking turns on a GPU too small for them all.

mod error;
mod native;
mod units;

pub use error::{Error, Result};
pub use units::{Bytes, GIB, MIB};
