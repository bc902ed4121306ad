//! Opening a file or a pipe, and telling from its first bytes how it has to be read.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail};
use file_format::{FileFormat, Kind};
use symphonia::core::io::{MediaSource, ReadOnlySource};

use super::{codec, empty, mp4, wav};

/// Enough to hold all that comes before the sound in a WAV file.
const HEAD_BYTES: u64 = 1 << 20;

/// The bytes of a recording, ready for a demuxer.
pub struct Source {
    /// The content, from its start.
    pub bytes: Box<dyn MediaSource>,
    /// Whether a length in the header can be believed.
    pub announces_length: bool,
    /// Whether the content is a valid header with no sound after it.
    pub is_header_only: bool,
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
        let mut head = Vec::new();
        reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        let container = Container::identify(&head)?;
        let is_header_only = (head.len() as u64) < HEAD_BYTES && empty::is_header_only(&head);
        let announces_length = match container {
            Container::Wav => wav::prepare_header(&mut head)?,
            // Written to a pipe, it has a made-up length that looks like a real one.
            Container::Aiff => false,
            _ => true,
        };

        let stream = Cursor::new(head).chain(reader);
        let bytes: Box<dyn MediaSource> = match (container, file) {
            (Container::Mp4, file) => {
                let mut file = seekable(file, stream)?;
                mp4::check_codec(&mut file)?;
                file.rewind()?;
                Box::new(file)
            }
            (Container::Caf, file) | (Container::Ogg, file @ Some(_)) => Box::new(seekable(file, stream)?),
            _ => Box::new(ReadOnlySource::new(stream)),
        };
        Ok(Self { bytes, announces_length, is_header_only })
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
    /// The demuxer is not left to do this: it searches unknown data for anything that looks like
    /// an MP3 frame, and raw samples can.
    fn identify(head: &[u8]) -> Result<Self> {
        use FileFormat as F;

        // `FileFormat` does not know the first two, and splits MP4 into dozens of brands.
        match head {
            [b'R', b'F', b'6', b'4', ..] => return Ok(Self::Wav),
            [b'c', b'a', b'f', b'f', ..] => return Ok(Self::Caf),
            [_, _, _, _, b'f', b't', b'y', b'p', ..] => return Ok(Self::Mp4),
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
