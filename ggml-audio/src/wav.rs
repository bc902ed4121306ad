//! Mending the lengths in a WAV header that its writer could not go back to fill in.

use anyhow::Result;

use super::codec;

/// The length that makes the demuxer read to the end of the input.
const UNKNOWN_LENGTH: [u8; 4] = [0xff; 4];
const RIFF_LENGTH_AT: usize = 4;
const FIRST_CHUNK_AT: usize = 12;

/// Rewrites `head`, the start of a WAV or RF64 file, so that all of its sound is read. Returns
/// whether the header gives the sound's real length.
///
/// Fails on a codec that cannot be decoded, which the demuxer would refuse without naming it.
pub fn prepare_header(head: &mut [u8]) -> Result<bool> {
    let mut at = FIRST_CHUNK_AT;
    while let (Some(id), Some(length)) = (field(head, at), length_at(head, at.saturating_add(4))) {
        let body = at + 8;
        if let (b"fmt ", Some(tag)) = (&id, field(head, body)) {
            check_format_tag(u16::from_le_bytes(tag))?;
        }
        if &id == b"data" {
            // No sound, followed by further chunks, is really no sound.
            let more_follows =
                length_at(head, RIFF_LENGTH_AT).is_some_and(|riff| !is_placeholder(riff) && riff as usize > at);
            let is_real = !is_placeholder(length) && (length > 0 || more_follows);
            if !is_real {
                head[at + 4..body].copy_from_slice(&UNKNOWN_LENGTH);
            }
            // RF64 is a WAV file with unknown lengths and one more chunk. Reading stops at the
            // end of the sound, so the outer length, often wrong, is never needed.
            head[..RIFF_LENGTH_AT].copy_from_slice(b"RIFF");
            head[RIFF_LENGTH_AT..][..4].copy_from_slice(&UNKNOWN_LENGTH);
            return Ok(is_real);
        }
        // Chunks are padded to an even length.
        at = body.saturating_add(length as usize).saturating_add(length as usize % 2);
    }
    Ok(true)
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
