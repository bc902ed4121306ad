//! Reading what the demuxer leaves out of the tracks of MP4 and 3GP files.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::track::Hint;

/// A box's body, by its place in the file.
#[derive(Clone)]
struct Body<'a>(&'a File, Range<u64>);

/// None if the file is malformed, which is left for the demuxer to report.
pub fn hints(file: &File) -> Vec<Hint> {
    let Some(movie) = Body(file, 0..u64::MAX).find(&[b"moov"]) else {
        return Vec::new();
    };
    let ticks_per_second = movie.find(&[b"mvhd"]).and_then(|header| header.after_dates());
    let mut hints = Vec::from_iter(movie.children(b"trak").filter_map(|track| hint(&track, ticks_per_second?)));
    let earliest = hints.iter().map(|hint| hint.delay).min().unwrap_or_default();
    hints.iter_mut().for_each(|hint| hint.delay -= earliest);
    hints
}

/// Whether the sound or its index ends before it says that it does.
pub fn is_cut_short(file: &File) -> bool {
    let (all, length) = (Body(file, 0..u64::MAX), file.metadata().map_or(0, |metadata| metadata.len()));
    // A size of zero means up to the end.
    [b"mdat", b"moof"]
        .into_iter()
        .flat_map(|kind| all.children(kind))
        .any(|body| (length + 1..u64::MAX).contains(&body.1.end))
}

fn hint(track: &Body<'_>, ticks_per_second: u32) -> Option<Hint> {
    let header = track.find(&[b"tkhd"])?;
    let edit = |index| track.find(&[b"edts", b"elst"])?.edit(index);
    // An edit that starts at -1 plays nothing.
    let delay = edit(0).filter(|&(_, start)| start == -1).map(|(length, _)| length);
    let skip = edit(delay.is_some().into()).and_then(|(_, start)| u64::try_from(start).ok());
    let own_ticks_per_second = track.find(&[b"mdia", b"mdhd"])?.after_dates()?;
    // Version and flags, the number of entries, and the first entry's size precede its type.
    let codec = track.find(&[b"mdia", b"minf", b"stbl", b"stsd"]).and_then(|descriptions| descriptions.bytes(12));
    Some(Hint {
        id: header.after_dates()?,
        // Of alternatives, only the default is enabled.
        is_default: header.bytes::<4>(0)?[3] & 1 != 0,
        delay: Duration::from_secs(delay.unwrap_or(0)).checked_div(ticks_per_second).unwrap_or_default(),
        skip: Duration::from_secs(skip.unwrap_or(0)).checked_div(own_ticks_per_second).unwrap_or_default(),
        undecodable: match codec.as_ref() {
            Some(b"samr") => Some("AMR"),
            Some(b"sawb") => Some("AMR-WB"),
            Some(b"enca" | b"drms") => Some("encrypted audio"),
            _ => None,
        },
    })
}

impl Body<'_> {
    fn bytes<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let (mut bytes, start) = ([0; N], self.1.start.checked_add(offset).filter(|&start| start < self.1.end)?);
        self.0.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
    }

    fn children(&self, wanted: &[u8; 4]) -> impl Iterator<Item = Self> {
        let mut rest = self.clone();
        let boxes = std::iter::from_fn(move || {
            let (size, header) = match u32::from_be_bytes(rest.bytes(0)?) {
                0 => (u64::MAX, 8),
                1 => (u64::from_be_bytes(rest.bytes(8)?), 16),
                size => (size.into(), 8),
            };
            let (kind, start) = (rest.bytes::<4>(4)?, rest.1.start);
            rest.1.start = start.saturating_add(size.max(header)).min(rest.1.end);
            Some((kind, Self(rest.0, start + header..rest.1.start)))
        });
        boxes.filter_map(move |(kind, body)| (&kind == wanted).then_some(body))
    }

    fn find(&self, path: &[&[u8; 4]]) -> Option<Self> {
        path.iter().try_fold(self.clone(), |parent, kind| parent.children(kind).next())
    }

    /// Version 1 of a box has times of 64 bits.
    fn is_wide(&self) -> bool {
        self.bytes(0) == Some([1])
    }

    /// The number that follows the two dates of a header.
    fn after_dates(&self) -> Option<u32> {
        self.bytes(if self.is_wide() { 20 } else { 12 }).map(u32::from_be_bytes)
    }

    /// An edit's length in the movie's ticks, and its start in the track's.
    fn edit(&self, index: u64) -> Option<(u64, i64)> {
        let at = 8 + index * if self.is_wide() { 20 } else { 12 };
        Some(match self.is_wide() {
            true => (u64::from_be_bytes(self.bytes(at)?), i64::from_be_bytes(self.bytes(at + 8)?)),
            false => (u32::from_be_bytes(self.bytes(at)?).into(), i32::from_be_bytes(self.bytes(at + 4)?).into()),
        })
    }
}
