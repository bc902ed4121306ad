//! Speech to text, on whisper.cpp.

mod activity;
mod file;
mod model;
mod scoring;
mod transcribe;

pub use model::{Whisper, WhisperOptions};
pub use scoring::Window;
#[cfg(feature = "llama")]
pub(crate) use transcribe::WINDOW;
pub use transcribe::{Segment, TranscribeOptions, Transcript};
