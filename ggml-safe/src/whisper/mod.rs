//! Speech to text. whisper.cpp runs the model, and all that decides what it hears and says is here.
//!
//! A [`Listener`] has the `detector` score each frame, and the `cutter` gather the speech into passages of up to a
//! window's length. `hearing` encodes several passages and runs the `search` on them together. Each `window`
//! then judges its tokens, and makes `segments` of them.

mod align;
mod backlog;
mod cutter;
mod decoder;
mod detector;
mod file;
mod hearing;
mod language;
mod listener;
mod mel;
mod model;
mod omissions;
mod passage;
mod rules;
mod scoring;
mod search;
mod segments;
mod transcribe;
mod transcript;
mod vocabulary;
mod window;

#[cfg(feature = "llama")]
pub(crate) use language::Language;
#[cfg(feature = "llama")]
pub(crate) use listener::{Ear, Work};
pub use listener::{Heard, Listener};
pub use model::{Whisper, WhisperOptions};
pub use scoring::Window;
pub use transcribe::TranscribeOptions;
pub use transcript::{Segment, Transcript, Word};
