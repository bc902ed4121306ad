//! Opening a file or a pipe, and telling from its first bytes how it has to be read.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail};
use file_format::{FileFormat, Kind};
use symphonia::core::io::{MediaSource, ReadOnlySource};

use super::track::Hint;
use super::{codec, empty, frames, matroska, mp4, wav};

/// Enough to hold all that comes before the sound in a WAV file.
const HEAD_BYTES: usize = 1 << 20;
/// The head is read in steps that double from this size, so that a live stream is not kept waiting.
const FIRST_STEP: usize = 4 << 10;

/// The bytes of a recording, ready for a demuxer.
pub struct Source {
    /// The content, from its start.
    pub bytes: Box<dyn MediaSource>,
    /// Whether a length in the header can be believed.
    pub announces_length: bool,
    /// Whether the content is a valid header with no sound after it.
    pub is_header_only: bool,
    pub hints: Vec<Hint>,
    /// Whether it is known to be, where the demuxer would not notice.
    pub is_cut_short: bool,
}

impl Source {
    /// Opens a file, which may be a named pipe.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        if file.metadata()?.is_file() { Self::new(file.try_clone()?, Some(file)) } else { Self::pipe(file) }
    }

    /// Opens input that can be read only once, from front to back.
    pub fn pipe(reader: impl Read + Send + Sync + 'static) -> Result<Self> {
        Self::new(reader, None)
    }

    /// `file` is the regular file that `reader` reads, if it reads one.
    fn new(mut reader: impl Read + Send + Sync + 'static, file: Option<File>) -> Result<Self> {
        let (mut head, is_all) = read_head(&mut reader)?;
        let (container, start) = Container::find(&head)?;
        head.drain(..start);
        let is_header_only = is_all && empty::is_header_only(&head) == Some(true);
        let (mut hints, mut is_cut_short) = (matroska::hints(&head), false);
        let announces_length = match container {
            Container::Wav => wav::prepare_header(&mut head)?,
            // Written to a pipe, it has a made-up length that looks like a real one.
            Container::Aiff => false,
            _ => true,
        };

        let stream = Cursor::new(head).chain(reader);
        let bytes: Box<dyn MediaSource> = match (container, file) {
            (Container::Mp4, file) => {
                let file = seekable(file, stream)?;
                (hints, is_cut_short) = (mp4::hints(&file), mp4::is_cut_short(&file));
                Box::new(file)
            }
            (Container::Caf, file) | (Container::Ogg, file @ Some(_)) => Box::new(seekable(file, stream)?),
            _ => Box::new(ReadOnlySource::new(stream)),
        };
        Ok(Self { bytes, announces_length, is_header_only, hints, is_cut_short })
    }
}

/// Reads up to the first sound, and returns that with whether the input has ended.
fn read_head(reader: &mut impl Read) -> Result<(Vec<u8>, bool)> {
    let mut head = Vec::new();
    loop {
        let step = head.len().max(FIRST_STEP);
        let has_ended = reader.take(step as u64).read_to_end(&mut head)? < step;
        let is_enough = match Container::find(&head) {
            Ok((Container::Wav, _)) => wav::is_header_whole(&head),
            Ok(_) => empty::is_header_only(&head) == Some(false),
            Err(_) => head.len() > 2 * frames::LONGEST_SEARCH,
        };
        if has_ended || is_enough || head.len() >= HEAD_BYTES {
            return Ok((head, has_ended));
        }
    }
}

/// The formats that can be read, grouped by what reading them takes.
#[derive(Clone, Copy)]
enum Container {
    Wav,
    Aiff,
    /// Needs seeking: its index may follow the sound.
    Mp4,
    /// Needs seeking, as MP4 does.
    Caf,
    /// Can be streamed, but seeking finds its length in advance.
    Ogg,
    /// FLAC, MP3, AAC and Matroska. A demuxer that can seek would guess an MP3's missing length
    /// from its first frames, and give up on a Matroska file that is cut short.
    Streamed,
}

impl Container {
    /// With the place where it starts. A stream that was joined midway, or padded, starts at its first whole frame.
    fn find(head: &[u8]) -> Result<(Self, usize)> {
        Self::identify(head).map(|container| (container, 0)).or_else(|error| {
            // Other containers hold such frames too, between data that is not sound.
            let is_unknown = !matches!(FileFormat::from_bytes(head).kind(), Kind::Audio | Kind::Video | Kind::Archive);
            frames::first(head).filter(|_| is_unknown).map(|start| (Self::Streamed, start)).ok_or(error)
        })
    }

    /// The demuxer is not left to do this: it searches unknown data for anything that looks like
    /// an MP3 frame, and raw samples can.
    fn identify(head: &[u8]) -> Result<Self> {
        use FileFormat as F;

        // `FileFormat` does not know these, and splits MP4 into dozens of brands.
        match head {
            [b'R', b'F', b'6', b'4', ..] => return Ok(Self::Wav),
            [b'c', b'a', b'f', b'f', ..] => return Ok(Self::Caf),
            [_, _, _, _, b'f', b't', b'y', b'p', ..] => return Ok(Self::Mp4),
            [b'R', b'I', b'F', b'X', ..] => return Err(codec::unsupported("big-endian WAV (RIFX)")),
            [b'r', b'i', b'f', b'f', 0x2e, 0x91, ..] => return Err(codec::unsupported("Wave64 (W64)")),
            _ => {}
        }
        Ok(match FileFormat::from_bytes(head) {
            F::WaveformAudio => Self::Wav,
            F::AudioInterchangeFileFormat => Self::Aiff,
            F::OggFlac | F::OggOpus | F::OggVorbis | F::OggTheora | F::OggMultiplexedMedia => Self::Ogg,
            F::ExtensibleBinaryMetaLanguage
            | F::MatroskaAudio
            | F::MatroskaVideo
            | F::Webm
            | F::FreeLosslessAudioCodec
            | F::Id3v2
            | F::Mpeg12AudioLayer2
            | F::Mpeg12AudioLayer3
            | F::AdvancedAudioCoding => Self::Streamed,
            F::Empty => bail!("it is empty (0 bytes)"),
            F::ArbitraryBinaryData => {
                bail!("it is not in a known audio format (raw samples need a WAV header)")
            }
            other => {
                let name = match other.short_name() {
                    Some(short) => format!("{} ({short})", other.name()),
                    None => other.name().to_owned(),
                };
                match other.kind() {
                    Kind::Audio | Kind::Video => return Err(codec::unsupported(&name)),
                    _ => bail!("it holds {name}, not audio"),
                }
            }
        })
    }
}

/// `file` at its start, or else a nameless temporary file with all of `stream`.
fn seekable(file: Option<File>, mut stream: impl Read) -> Result<File> {
    let mut file = match file {
        Some(file) => file,
        None => tempfile::tempfile()
            .and_then(|mut copy| io::copy(&mut stream, &mut copy).map(|_| copy))
            .context("copying it to a temporary file failed")?,
    };
    file.rewind()?;
    Ok(file)
}
