//! Reads text as people save it: UTF-8 or UTF-16, with or without a byte order mark.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The same as the library's limit for a message.
const MAX_BYTES: u64 = 16 << 20;

/// The rest of such input is not worth reading.
#[derive(Debug)]
pub struct NotText;

impl std::fmt::Display for NotText {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("standard input is not text; to pipe in a recording, give - as the file")
    }
}

impl std::error::Error for NotText {}

pub fn read_file(path: &Path) -> Result<String> {
    let read = || {
        let text = io::read_to_string(decode(BufReader::new(File::open(path)?))?.take(MAX_BYTES + 1))?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is longer than the limit of {MAX_BYTES} bytes");
        Ok(text.replace("\r\n", "\n"))
    };
    read().with_context(|| format!("cannot read {path:?}"))
}

/// The lines stay bytes, since the path of a file need not be UTF-8.
pub fn lines(input: impl BufRead + 'static) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
    let (mut input, mut is_overlong) = (decode(input)?, false);
    let mut next = move || {
        if std::mem::take(&mut is_overlong) {
            input.skip_until(b'\n')?;
        }
        ensure!(!input.fill_buf()?.contains(&0), NotText);
        let mut line = Vec::new();
        (&mut input).take(MAX_BYTES + 1).read_until(b'\n', &mut line)?;
        ensure!(!line.contains(&0), NotText);
        is_overlong = line.len() as u64 > MAX_BYTES && !line.ends_with(b"\n");
        ensure!(!is_overlong, "the line is longer than the limit of {MAX_BYTES} bytes");
        // Files that were joined have a byte order mark at the start of each.
        Ok((!line.is_empty()).then(|| line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&line).to_vec()))
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}

fn decode(mut input: impl BufRead + 'static) -> io::Result<Box<dyn BufRead>> {
    // The decoder waits for three bytes, which a short first line does not have.
    if !matches!(input.fill_buf()?, [0xEF | 0xFE | 0xFF, ..]) {
        return Ok(Box::new(input));
    }
    Ok(Box::new(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input))))
}
