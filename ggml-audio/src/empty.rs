//! Recognising a file that is all header, as a recorder leaves it when stopped at once.
//!
//! The demuxers of these formats look ahead for the first sound, so they take such a file for one
//! that was cut short.

/// No MP3 frame is longer.
const MP3_FRAME_BYTES: usize = 1441;

/// Whether `file` has a complete header that announces no sound, and nothing after it. `None` if it ends too soon to tell.
pub fn is_header_only(file: &[u8]) -> Option<bool> {
    match file {
        [b'f', b'L', b'a', b'C', blocks @ ..] => flac(blocks),
        [b'O', b'g', b'g', b'S', ..] => ogg(file),
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => Some(mp4(file)),
        [0x1a, 0x45, 0xdf, 0xa3, ..] => matroska(file),
        [b'I', b'D', b'3', tagged @ ..] => mp3(after_id3_tag(tagged)?),
        [0xff, ..] => mp3(file),
        _ => Some(false),
    }
}

/// Metadata blocks up to the end, the first of which counts no samples.
fn flac(mut blocks: &[u8]) -> Option<bool> {
    let has_no_samples = blocks.get(18..22)? == [0; 4];
    loop {
        let (&[flags, high, middle, low], rest) = blocks.split_first_chunk()?;
        blocks = rest.get(u32::from_be_bytes([0, high, middle, low]) as usize..)?;
        let is_last = flags & 0x80 != 0;
        if is_last {
            return Some(has_no_samples && blocks.is_empty());
        }
    }
}

/// Whole pages up to the end, more than the first, and all at granule position zero.
fn ogg(mut pages: &[u8]) -> Option<bool> {
    let mut count = 0;
    while !pages.is_empty() {
        let (header, rest) = pages.split_first_chunk::<27>()?;
        if header[6..14] != [0; 8] {
            return Some(false);
        }
        let (segment_sizes, rest) = rest.split_at_checked(header[26].into())?;
        pages = rest.get(segment_sizes.iter().map(|&size| usize::from(size)).sum()..)?;
        count += 1;
    }
    Some(count > 1)
}

/// A movie header, an empty data box and no track.
fn mp4(file: &[u8]) -> bool {
    contains(file, b"mvhd") && contains(file, b"\0\0\0\x08mdat") && !contains(file, b"trak")
}

/// A duration of zero and no cluster.
fn matroska(file: &[u8]) -> Option<bool> {
    let has_cluster = contains(file, b"\x1f\x43\xb6\x75");
    (has_cluster || contains(file, b"\x44\x89\x88\0\0\0\0\0\0\0\0")).then_some(!has_cluster)
}

/// Just the frame that counts the others, with a count of zero.
fn mp3(frames: &[u8]) -> Option<bool> {
    let counts_none = |tag: &[u8]| matches!(&tag[..4], b"Xing" | b"Info") && tag[8..] == [0; 4];
    if frames.len() > MP3_FRAME_BYTES { Some(false) } else { frames.windows(12).any(counts_none).then_some(true) }
}

/// `tagged` follows the marker: version, flags, and the tag's size at seven bits a byte.
fn after_id3_tag(tagged: &[u8]) -> Option<&[u8]> {
    let (header, rest) = tagged.split_first_chunk::<7>()?;
    let size = header[3..].iter().fold(0, |size, &byte| size << 7 | usize::from(byte));
    rest.get(size..)
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}
