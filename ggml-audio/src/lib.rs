//! Reads a recording in whatever form it comes, and writes subtitles.
//!
//! ```no_run
//! let audio = ggml_audio::open("question.m4a")?.audio;
//! # Ok::<(), ggml_audio::Error>(())
//! ```
//!
//! The format is told from the content. A recording that is cut short or partly damaged gives the sound that is left,
//! and says so in [`Decoded::damage`].

#![forbid(unsafe_code)]

mod codec;
mod decode;
mod empty;
mod mp4;
mod source;
pub mod subtitles;
#[cfg(test)]
mod tests;
mod wav;

use std::io::Read;
use std::path::Path;

pub use decode::{Damage, Decoded};
use source::Source;

/// Why a recording could not be read, as one line that names it.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {name}: {cause:#}")]
pub struct Error {
    name: String,
    cause: anyhow::Error,
}

/// Decodes a file, which may be a named pipe.
pub fn open(path: impl AsRef<Path>) -> Result<Decoded, Error> {
    // Quoted and escaped, so that no name breaks the line.
    let name = format!("{:?}", path.as_ref());
    Source::open(path.as_ref()).and_then(decode::decode).map_err(|cause| Error { name, cause })
}

/// Decodes bytes that can be read only once, such as an upload. `name` stands for them in an error.
pub fn read(reader: impl Read + Send + Sync + 'static, name: &str) -> Result<Decoded, Error> {
    Source::pipe(reader).and_then(decode::decode).map_err(|cause| Error { name: name.to_owned(), cause })
}
