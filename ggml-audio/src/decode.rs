//! Turning the packets of a recording's audio track into samples.

use std::fmt;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use ggml_safe::{Audio, AudioBuilder};
use symphonia::core::codecs::audio::well_known::{CODEC_ID_MP2, CODEC_ID_MP3};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::core::errors::Error as MediaError;
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::MediaSourceStream;
use symphonia::core::packet::Packet;
use symphonia::core::units;

use super::codec;
use super::source::Source;

/// How far short of its announced length a whole recording may be, through rounding and delays.
const LENGTH_TOLERANCE: Duration = Duration::from_millis(500);

/// A decoded recording.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Decoded {
    /// All the sound that could be decoded.
    pub audio: Audio,
    /// What is missing from it, if anything.
    pub damage: Option<Damage>,
}

/// A fault that lost a part of a recording. It displays as the predicate of a sentence.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub enum Damage {
    /// There is less sound than the header announces.
    Incomplete {
        /// What could be read.
        found: Duration,
        /// What the header says.
        announced: Duration,
    },
    /// This many packets could not be decoded.
    BadPackets(u64),
    /// The container is malformed from this time on.
    UnreadableAfter(Duration),
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Incomplete { found, announced } => write!(
                f,
                "is incomplete: it holds {:.1} s of the {:.1} s that it announces",
                found.as_secs_f64(),
                announced.as_secs_f64()
            ),
            Self::UnreadableAfter(time) => {
                write!(f, "is damaged: only its first {:.1} s can be read", time.as_secs_f64())
            }
            Self::BadPackets(count) => write!(f, "is damaged: skipped {count} of its packets"),
        }
    }
}

/// Decodes the default audio track of `source`.
pub fn decode(source: Source) -> Result<Decoded> {
    if source.is_header_only {
        return Ok(Decoded::default());
    }
    let stream = MediaSourceStream::new(source.bytes, Default::default());
    let mut demuxer = symphonia::default::get_probe()
        .probe(&Default::default(), stream, Default::default(), Default::default())
        .map_err(explain_header_error)?;
    let mut track = Track::select(&*demuxer)?;
    let announced = track.length.filter(|_| source.announces_length).unwrap_or_default();
    Audio::check_duration(announced)?;

    let mut builder = AudioBuilder::new();
    let mut samples = Vec::new();
    let (mut good_packets, mut bad_packets) = (0, 0);
    let (mut first_failure, mut damage) = (None, None);
    loop {
        match demuxer.next_packet() {
            Ok(Some(packet)) if packet.track_id != track.id => {}
            Ok(Some(packet)) => match track.decode(packet, &mut samples) {
                Ok((sample_rate, channels)) => {
                    builder.push(&samples, sample_rate, channels)?;
                    good_packets += 1;
                }
                Err(error) => {
                    bad_packets += 1;
                    first_failure.get_or_insert(error);
                }
            },
            Ok(None) => break,
            // This is also how a stream of unknown length ends.
            Err(error) if is_end_of_input(&error) => break,
            // The next of several joined Ogg streams begins.
            Err(MediaError::ResetRequired) => track = Track::select(&*demuxer)?,
            Err(MediaError::DecodeError(cause)) => {
                ensure!(good_packets > 0, "it is damaged or cut short ({cause})");
                damage = Some(Damage::UnreadableAfter(builder.duration()));
                break;
            }
            Err(error) => return Err(error.into()),
        }
    }
    if let Some(cause) = first_failure {
        ensure!(bad_packets <= good_packets, "most of its sound cannot be decoded: {cause}");
        damage.get_or_insert(Damage::BadPackets(bad_packets));
    }

    let found = builder.duration();
    if found + LENGTH_TOLERANCE < announced {
        let incomplete = Damage::Incomplete { found, announced };
        ensure!(!found.is_zero(), "it {incomplete}");
        damage = Some(incomplete);
    }
    Ok(Decoded { audio: builder.finish(), damage })
}

/// An audio track and its decoder.
struct Track {
    id: u32,
    length: Option<Duration>,
    params: AudioCodecParameters,
    decoder: Box<dyn AudioDecoder>,
}

impl Track {
    fn select(demuxer: &dyn FormatReader) -> Result<Self> {
        let (track, params) = demuxer
            .default_track(TrackType::Audio)
            .and_then(|track| Some((track, track.codec_params.as_ref()?.audio()?)))
            .context("it has no audio track in a known codec")?;
        // Matroska gives a length only for the whole file, where a video may outlast its sound.
        let whole = demuxer.media_info();
        let whole = whole.time_base.zip(whole.duration).filter(|_| demuxer.tracks().len() == 1);
        let length = track.time_base.zip(track.duration).or(whole).and_then(|(base, ticks)| {
            Duration::try_from_secs_f64(base.calc_duration_saturating(ticks).as_secs_f64()).ok()
        });
        Ok(Self { id: track.id, length, params: params.clone(), decoder: codec::decoder(params)? })
    }

    /// Decodes `packet` into `samples` and returns their rate and channel count.
    ///
    /// The rate is the decoder's, not the container's: HE-AAC that passes for plain AAC decodes at
    /// half the rate that its container gives.
    fn decode(&mut self, mut packet: Packet, samples: &mut Vec<f32>) -> Result<(u32, usize)> {
        let is_mpeg = matches!(self.params.codec, CODEC_ID_MP2 | CODEC_ID_MP3);
        if is_mpeg {
            // The demuxer trims all that follows the announced length, which in joined files is
            // the length of the first.
            packet.trim_end = units::Duration::ZERO;
        }
        let mut result = self.decoder.decode(&packet);
        if is_mpeg && result.is_err() {
            // Joined files may also change rate or channels, which only a new decoder accepts.
            self.decoder = codec::decoder(&self.params)?;
            result = self.decoder.decode(&packet);
        }
        let buffer = result?;
        buffer.copy_to_vec_interleaved(samples);
        Ok((buffer.spec().rate(), buffer.spec().channels().count()))
    }
}

fn is_end_of_input(error: &MediaError) -> bool {
    matches!(error, MediaError::IoError(error) if error.kind() == ErrorKind::UnexpectedEof)
}

fn explain_header_error(error: MediaError) -> Error {
    if is_end_of_input(&error) {
        anyhow!("it is cut short: its header or index is incomplete")
    } else {
        Error::new(error).context("its header or index is damaged or not supported")
    }
}
