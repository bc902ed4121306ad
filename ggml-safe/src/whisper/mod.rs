//! Speech to text, on whisper.cpp.

mod activity;
mod file;
mod model;
mod scoring;
mod transcribe;

pub use model::{Whisper, WhisperOptions};
pub use scoring::Window;
pub use transcribe::{Segment, TranscribeOptions, Transcript};
#[cfg(feature = "llama")]
pub(crate) use transcribe::{WINDOW, language_code};
