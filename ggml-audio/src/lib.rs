//! Reads a recording in whatever form it comes, and writes subtitles.
//!
//! ```no_run
//! let audio = ggml_audio::open("question.m4a")?.audio;
//! # Ok::<(), ggml_audio::Error>(())
//! ```
//!
//! The format is told from the content. A recording that is cut short or partly damaged gives the sound that is left,
//! and says so in [`Decoded::damage`]. A [`Reader`] gives the sound piece by piece, for a long recording or a live stream.

#![forbid(unsafe_code)]

mod codec;
mod damage;
mod empty;
mod frames;
mod matroska;
mod mp4;
mod reader;
mod source;
pub mod subtitles;
#[cfg(test)]
mod tests;
mod track;
mod wav;

use std::io::Read;
use std::path::Path;

pub use damage::Damage;
use ggml_safe::Audio;
pub use reader::{Chunk, Reader};

/// Why a recording could not be read, as one line that names it.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {name}: {cause:#}")]
pub struct Error {
    name: String,
    cause: anyhow::Error,
}

/// A decoded recording.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Decoded {
    /// All the sound that could be decoded.
    pub audio: Audio,
    /// What is missing from it, if anything.
    pub damage: Option<Damage>,
}

/// Decodes a file, which may be a named pipe.
pub fn open(path: impl AsRef<Path>) -> Result<Decoded, Error> {
    Reader::open(path, None)?.read_to_end()
}

/// Decodes bytes that can be read only once, such as an upload. `name` stands for them in an error.
pub fn read(reader: impl Read + Send + Sync + 'static, name: &str) -> Result<Decoded, Error> {
    Reader::new(reader, name, None)?.read_to_end()
}
