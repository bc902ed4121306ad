//! Reads the recordings that the command is given, where `-` is standard input.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use ggml_safe::Audio;

/// Catches a mistyped name before any model is loaded.
pub fn check_exists(path: &Path) -> Result<()> {
    if path != Path::new("-") {
        path.metadata().map_err(|cause| anyhow!("cannot read {path:?}: {cause}"))?;
    }
    Ok(())
}

/// A recording that is partly damaged gives the sound that is left, with a warning.
pub fn read(path: &Path) -> Result<Audio> {
    let (name, decoded) = if path == Path::new("-") {
        let name = "standard input";
        ensure!(
            !io::stdin().is_terminal(),
            "cannot read {name}: it is a terminal: pipe a recording in, or name a file"
        );
        (name.to_owned(), ggml_audio::read(io::stdin(), name)?)
    } else {
        (format!("{path:?}"), ggml_audio::open(path)?)
    };
    if let Some(damage) = decoded.damage {
        crate::console::note(format!("warning: {name} {damage}"));
    }
    Ok(decoded.audio)
}
