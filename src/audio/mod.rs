//! Reading a recording from a file or a pipe, in whatever form it comes.

mod codec;
mod decode;
mod empty;
mod mp4;
mod source;
#[cfg(test)]
mod tests;
mod wav;

use std::path::Path;

use anyhow::{Result, anyhow};
use ggml_safe::Audio;

use decode::Decoded;
use source::Source;

/// Catches a mistyped name before any model is loaded.
pub fn check_exists(path: &Path) -> Result<()> {
    if path != Path::new("-") {
        path.metadata().map_err(|cause| anyhow!("cannot read {path:?}: {cause}"))?;
    }
    Ok(())
}

/// Decodes the recording at `path`, or on standard input if `path` is `-`.
///
/// The format is told from the content. A recording that is cut short or partly damaged gives the
/// sound that is left, with a warning on standard error. An error is one line that names the file
/// and the cause.
pub fn read(path: &Path) -> Result<Audio> {
    let (name, source) = if path == Path::new("-") {
        ("standard input".to_owned(), Source::stdin())
    } else {
        // Quoted and escaped, so that no name breaks the line.
        (format!("{path:?}"), Source::open(path))
    };
    let Decoded { audio, damage } =
        source.and_then(decode::decode).map_err(|cause| anyhow!("cannot read {name}: {cause:#}"))?;
    if let Some(damage) = damage {
        crate::console::note(format!("warning: {name} {damage}"));
    }
    Ok(audio)
}
