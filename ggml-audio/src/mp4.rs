//! Naming the codecs in MP4 and 3GP files that the demuxer passes over without a word.

use std::io::{self, Read, Seek, SeekFrom};

use anyhow::Result;

use super::codec;

/// The boxes that lead to a track's sample descriptions, outermost first.
const PATH_TO_CODEC: [&[u8; 4]; 6] = [b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd"];

/// Fails if a track of `file` is AMR, as phones record, or is encrypted.
pub fn check_codec(file: &mut (impl Read + Seek)) -> Result<()> {
    // A malformed file is left for the demuxer to report.
    match find_undecodable(file, u64::MAX, &PATH_TO_CODEC) {
        Ok(Some(name)) => Err(codec::unsupported(name)),
        Ok(None) | Err(_) => Ok(()),
    }
}

/// Follows `path` through the boxes between the current position and `end`.
fn find_undecodable(file: &mut (impl Read + Seek), end: u64, path: &[&[u8; 4]]) -> io::Result<Option<&'static str>> {
    let Some((wanted, rest)) = path.split_first() else {
        // Version and flags, the number of entries, and the first entry's size precede its type.
        file.seek_relative(12)?;
        return Ok(match &read_array(file)? {
            b"samr" => Some("AMR"),
            b"sawb" => Some("AMR-WB"),
            b"enca" | b"drms" => Some("encrypted audio"),
            _ => None,
        });
    };
    let mut start = file.stream_position()?;
    while start < end {
        file.seek(SeekFrom::Start(start))?;
        let (size, kind) = (u32::from_be_bytes(read_array(file)?), read_array(file)?);
        let size = match size {
            0 => end - start,
            1 => u64::from_be_bytes(read_array(file)?),
            size => size.into(),
        };
        start = start.saturating_add(size.max(8));
        if &kind == *wanted
            && let Some(name) = find_undecodable(file, start.min(end), rest)?
        {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

fn read_array<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}
