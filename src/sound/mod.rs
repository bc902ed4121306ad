//! The sound that the command is given: a file, `-` for standard input, or the microphone.

mod feed;
#[cfg(feature = "mic")]
mod microphone;
mod progress;

use std::path::Path;

use anyhow::{Result, anyhow};
pub use feed::{Feed, PAUSE};

pub fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// Catches a mistyped name before any model is loaded.
pub fn check_exists(path: &Path) -> Result<()> {
    if !is_standard_input(path) {
        path.metadata().map_err(|cause| anyhow!("cannot read {path:?}: {cause}"))?;
    }
    Ok(())
}

#[cfg(not(feature = "mic"))]
impl Feed {
    pub fn microphone() -> Result<Self> {
        Err(anyhow!(
            "this build has no microphone: install it with `--features mic`, or pipe one in with `arecord -f cd | ggml-turns talk -`"
        ))
    }
}
