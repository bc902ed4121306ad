//! Finding the default tracks of a Matroska file. Writers leave the flag out of those, which the demuxer reads as unset.

use super::track::Hint;

const SEGMENT: u64 = 0x1853_8067;
const TRACKS: u64 = 0x1654_ae6b;
const TRACK_ENTRY: u64 = 0xae;
const TRACK_NUMBER: u64 = 0xd7;
const FLAG_DEFAULT: u64 = 0x88;

/// None if `head` is not the start of such a file.
pub fn hints(head: &[u8]) -> Vec<Hint> {
    let file = if head.starts_with(b"\x1a\x45\xdf\xa3") { head } else { &[] };
    let tracks = children(file, SEGMENT).flat_map(|segment| children(segment, TRACKS));
    let hint = |entry| {
        let value = |id| children(entry, id).next().map(number);
        Some(Hint { id: value(TRACK_NUMBER)? as u32, is_default: value(FLAG_DEFAULT) != Some(0), ..Hint::default() })
    };
    tracks.flat_map(|tracks| children(tracks, TRACK_ENTRY)).filter_map(hint).collect()
}

/// The bodies of the elements with this id, as far as `bytes` has them.
fn children(mut bytes: &[u8], wanted: u64) -> impl Iterator<Item = &[u8]> {
    let elements = std::iter::from_fn(move || {
        let (id, size) = (take_field(&mut bytes)?, take_field(&mut bytes)?);
        let size = number(size) & ((1 << (7 * size.len())) - 1);
        Some((number(id), bytes.split_off(..size.min(bytes.len() as u64) as usize)?))
    });
    elements.filter_map(move |(id, body)| (id == wanted).then_some(body))
}

/// The zeros that a field begins with tell its length.
fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    bytes.split_off(..=bytes.first().filter(|&&first| first != 0)?.leading_zeros() as usize)
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
