//! Giving a WAV file the plain header that the demuxer accepts, whatever its writer made of it.

use anyhow::Result;

use super::codec;

/// The length that makes the demuxer read to the end of the input.
const UNKNOWN_LENGTH: u32 = u32::MAX;
const RIFF_LENGTH_AT: usize = 4;
const FIRST_CHUNK_AT: usize = 12;
/// The part of the format that every codec has.
const PLAIN_FORMAT: usize = 16;

/// Each chunk's name, where its body begins, and the length that it claims.
fn chunks(head: &[u8]) -> impl Iterator<Item = ([u8; 4], usize, u32)> {
    let chunk_at = |at: usize| Some((field(head, at)?, at + 8, length_at(head, at.checked_add(4)?)?));
    // Chunks are padded to an even length.
    std::iter::successors(chunk_at(FIRST_CHUNK_AT), move |&(_, body, length)| {
        chunk_at(body.checked_add((length as usize).checked_next_multiple_of(2)?)?)
    })
}

/// Whether `head` reaches into the sound.
pub fn is_header_whole(head: &[u8]) -> bool {
    chunks(head).any(|(id, body, _)| &id == b"data" && body + 8 <= head.len())
}

/// Rewrites `head`, the start of a WAV or RF64 file, so that all of its sound is read. Returns whether the header
/// gives the sound's real length.
///
/// Fails on a codec that cannot be decoded, which the demuxer would refuse without naming it.
pub fn prepare_header(head: &mut Vec<u8>) -> Result<bool> {
    let format =
        chunks(head).find(|(id, ..)| id == b"fmt ").and_then(|(_, body, length)| head[body..].get(..length as usize));
    let Some((format, (_, sound, length))) = format.zip(chunks(head).find(|(id, ..)| id == b"data")) else {
        return Ok(true);
    };
    // RF64 has the length in a chunk of its own.
    let wide = chunks(head)
        .find(|(id, ..)| id == b"ds64")
        .and_then(|(_, body, _)| field(head, body + 8))
        .map(u64::from_le_bytes);
    let length = wide.and_then(|wide| u32::try_from(wide).ok()).unwrap_or(length);
    let tag = field(format, 0).map_or(0, u16::from_le_bytes);
    check_format_tag(tag)?;
    let format = match (tag, format.get(..PLAIN_FORMAT)) {
        // PCM and float.
        (0x01 | 0x03, Some(plain)) => plain.to_vec(),
        // A-law and mu-law, for which the demuxer wants to be told that nothing follows.
        (0x06 | 0x07, Some(plain)) => [plain, &[0; 2]].concat(),
        _ => format.to_vec(),
    };
    // No sound, followed by a further chunk, is really no sound.
    let riff_end =
        length_at(head, RIFF_LENGTH_AT).filter(|&riff| !is_placeholder(riff)).map_or(0, |riff| riff as usize + 8);
    let is_chunk = |(id, body, length): ([u8; 4], usize, u32)| {
        body == sound + 8 && id.iter().all(|letter| matches!(letter, b' '..=b'~')) && body + length as usize <= riff_end
    };
    let is_real = !is_placeholder(length) && (length > 0 || chunks(head).any(is_chunk));

    // Reading stops at the end of the sound, so the outer length, often wrong, is never needed.
    let lengths =
        [UNKNOWN_LENGTH, format.len() as u32, if is_real { length } else { UNKNOWN_LENGTH }].map(u32::to_le_bytes);
    let padding = &[0][..format.len() % 2];
    head.splice(
        ..sound,
        [b"RIFF", &lengths[0][..], b"WAVEfmt ", &lengths[1], &format, padding, b"data", &lengths[2]].concat(),
    );
    Ok(is_real)
}

/// Writers to a pipe put about 2 GiB (sox, arecord, espeak-ng) or 4 GiB (ffmpeg), give or take
/// the header and rounding to whole frames.
fn is_placeholder(length: u32) -> bool {
    matches!(length, 0x7fff_0000..=0x8000_ffff | 0xffff_0000..)
}

fn check_format_tag(tag: u16) -> Result<()> {
    let name = match tag {
        // PCM, Microsoft ADPCM, float, A-law, mu-law, IMA ADPCM and the extensible header.
        0x01 | 0x02 | 0x03 | 0x06 | 0x07 | 0x11 | 0xfffe => return Ok(()),
        0x22 => "TrueSpeech",
        0x31 => "GSM 6.10",
        0x45 | 0x64 => "G.726",
        0x50 => "MP2",
        0x55 => "MP3",
        0x57 | 0x58 => "AMR",
        0x65 | 0x28f => "G.722",
        0xff => "AAC",
        0x160..=0x163 => "WMA",
        0x2000 => "AC-3",
        _ => &format!("codec {tag:#06x}"),
    };
    Err(codec::unsupported(&format!("{name} in WAV")))
}

fn length_at(head: &[u8], at: usize) -> Option<u32> {
    field(head, at).map(u32::from_le_bytes)
}

fn field<const N: usize>(head: &[u8], at: usize) -> Option<[u8; N]> {
    head.get(at..)?.first_chunk().copied()
}
