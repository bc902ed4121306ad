//! Checks that a single file is a model that an engine loads as it is.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use ggml_safe::gguf;

use super::Kind;

/// The first bytes of a whisper.cpp model: `ggml` as a little-endian number.
pub(super) const WHISPER_MAGIC: &[u8] = b"lmgg";

/// Refuses what can be refused by name, so that it is not downloaded first.
pub(super) fn check_request(path: &Path, tag: Option<&str>) -> Result<()> {
    ensure!(
        path.extension().is_none_or(|end| end != "safetensors"),
        "safetensors weights need the files beside them; name their folder or repository"
    );
    ensure!(tag.is_none(), "a tag applies only to a folder or a repository, and not to one file");
    Ok(())
}

/// Checks by its content that `path` is a model of the `expected` kind.
pub(super) fn check(path: &Path, expected: Option<Kind>) -> Result<()> {
    let start = read_start(path)?;
    if start.starts_with(WHISPER_MAGIC) {
        return Kind::Whisper.check(expected);
    }
    ensure!(start.starts_with(gguf::MAGIC), "the file is neither a GGUF nor a whisper.cpp ggml model");
    ensure!(
        expected != Some(Kind::Whisper),
        "this is a GGUF file, but a Whisper model in whisper.cpp's ggml format is needed"
    );
    gguf::parts(path)?;
    Ok(())
}

/// Reads a file's first bytes, and names what a failed download leaves in place of weights.
pub(super) fn read_start(path: &Path) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?.take(64).read_to_end(&mut start)?;
    let text = start.trim_ascii_start().to_ascii_lowercase();
    if start.is_empty() {
        bail!("the file is empty");
    } else if text.starts_with(b"version https://git-lfs") {
        bail!("the file is a Git LFS pointer; `git lfs pull` fetches the model itself");
    } else if text.starts_with(b"<!doctype") || text.starts_with(b"<html") {
        bail!("the file is an HTML page, not a model; download it again");
    }
    Ok(start)
}
