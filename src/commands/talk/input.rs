//! Tells a typed message from the path of a recording.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::console;

/// A lone word with a folder and one of these is a recording even if it is missing, which is then an error.
const EXTENSIONS: [&str; 12] = ["aac", "aif", "aiff", "caf", "flac", "m4a", "mp3", "oga", "ogg", "opus", "wav", "webm"];

#[derive(Debug, PartialEq, Eq, Deserialize)]
pub enum Input {
    #[serde(rename = "audio")]
    Recording(PathBuf),
    #[serde(rename = "text")]
    Typed(String),
}

impl Input {
    /// `None` for a blank line.
    pub fn parse(line: &[u8]) -> Result<Option<Self>> {
        let line = line.trim_ascii();
        let path = Path::new(OsStr::from_bytes(line));
        if is_file(path) {
            return Ok(Some(Self::Recording(path.to_owned())));
        }
        let text = str::from_utf8(line).context("the line is not UTF-8 text")?.trim();
        // A terminal quotes or escapes the path of a file that is dropped on it.
        if let Some([word]) = shlex::split(text).as_deref() {
            let home = word.strip_prefix("~/").zip(std::env::home_dir());
            let path = home.map_or_else(|| word.into(), |(rest, home)| home.join(rest));
            let extension = path.extension().unwrap_or_default();
            let sounds_like_audio = EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
            if is_file(&path) || (sounds_like_audio && word.contains('/') && !word.contains("://")) {
                return Ok(Some(Self::Recording(path)));
            } else if sounds_like_audio {
                console::note(format!("there is no file {word:?}, so that is taken as a message"));
            }
        }
        Ok((!text.is_empty()).then(|| Self::Typed(text.to_owned())))
    }

    /// The same for a line of JSON, which says what it is.
    pub fn parse_json(line: &[u8]) -> Result<Option<Self>> {
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let input = serde_json::from_slice(line).context(r#"the line is not {"text": "…"} or {"audio": "…"}"#)?;
        ensure!(input != Self::Typed(String::new()), "the message is empty");
        ensure!(
            input != Self::Recording("-".into()),
            "standard input holds the lines, so it cannot be a recording too"
        );
        Ok(Some(input))
    }
}

/// A plain word stays a message, whatever the folder holds.
fn is_file(path: &Path) -> bool {
    (path.extension().is_some() || path.components().count() > 1) && path.is_file()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_a_recording_however_it_is_written_and_all_else_is_text() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("my café note.dat");
        std::fs::write(&path, "").unwrap();
        let (parse, name) = (|line: &str| Input::parse(line.as_bytes()).unwrap(), path.to_str().unwrap());

        for line in [format!("{name}\r"), format!("'{name}' "), name.replace(' ', "\\ ")] {
            assert_eq!(parse(&line), Some(Input::Recording(path.clone())));
        }
        assert_eq!(parse("./missing.WAV"), Some(Input::Recording("./missing.WAV".into())));
        for line in
            ["Makefile", "song.mp3", "https://example.com/song.mp3", "What's in song.mp3", "\"hi\"", "# 1", "-", "src/"]
        {
            assert_eq!(parse(line), Some(Input::Typed(line.to_owned())));
        }
        assert_eq!(parse(" \u{A0}\r"), None);
        assert!(Input::parse(b"RIFF\xFF").is_err());
    }
}
