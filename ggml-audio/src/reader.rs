//! Reading a recording piece by piece, by its container's clock.

use std::fmt;
use std::io::{ErrorKind, Read};
use std::num::NonZero;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use ggml_safe::{Audio, AudioBuilder};
use symphonia::core::errors::Error as MediaError;
use symphonia::core::formats::FormatReader;
use symphonia::core::io::MediaSourceStream;
use symphonia::core::packet::Packet;

use super::source::Source;
use super::track::{Hint, Track};
use super::{Damage, Decoded, Error};

/// How far short of its announced length a whole recording may be, through rounding and delays.
const LENGTH_TOLERANCE: Duration = Duration::from_millis(500);
/// A packet that is due this much later than the sound before it ends comes after silence.
const LEAST_GAP: Duration = Duration::from_millis(150);
const SILENT_PIECE: Duration = Duration::from_secs(1);

/// A piece of sound, as `Listener::push` and `AudioBuilder::push` take it.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    /// With the channels interleaved.
    pub samples: Vec<f32>,
    /// In hertz.
    pub sample_rate: u32,
    /// How many there are.
    pub channels: usize,
}

impl Chunk {
    /// How long it plays.
    pub fn duration(&self) -> Duration {
        Duration::from_secs((self.samples.len() / self.channels.max(1)) as u64) / self.sample_rate.max(1)
    }
}

/// Gives the sound of one track in chunks, as soon as each can be read. It ends after an error.
///
/// Where a video's sound starts late or has holes, it gives silence, so that times agree with the picture.
pub struct Reader {
    name: String,
    announced: Option<Duration>,
    /// `None` after the end.
    decoding: Option<Decoding>,
    damage: Option<Damage>,
}

struct Decoding {
    demuxer: Box<dyn FormatReader>,
    /// There are some only in containers whose packets have times of their own.
    hints: Vec<Hint>,
    number: Option<NonZero<usize>>,
    track: Track,
    /// The time of the first packet of any track, in seconds.
    origin: Option<f64>,
    /// And that at which the latest ends.
    latest: f64,
    /// How much has been dropped because it was edited out.
    skipped: Duration,
    /// The length of all that has been given, and of the silence in that.
    position: Duration,
    silence: Duration,
    /// A packet that waits for the silence before it.
    held: Option<Packet>,
    good_packets: u64,
    bad_packets: u64,
    first_failure: Option<anyhow::Error>,
    has_broken: bool,
}

impl Reader {
    /// Opens a file, which may be a named pipe. `track` counts the audio tracks from 1, and `None` is the default one.
    pub fn open(path: impl AsRef<Path>, track: Option<NonZero<usize>>) -> Result<Self, Error> {
        // Quoted and escaped, so that no name breaks the line.
        Self::begin(Source::open(path.as_ref()), format!("{:?}", path.as_ref()), track)
    }

    /// The same for bytes that can be read only once. `name` stands for them in an error.
    pub fn new(
        reader: impl Read + Send + Sync + 'static,
        name: &str,
        track: Option<NonZero<usize>>,
    ) -> Result<Self, Error> {
        Self::begin(Source::pipe(reader), name.to_owned(), track)
    }

    fn begin(source: Result<Source>, name: String, track: Option<NonZero<usize>>) -> Result<Self, Error> {
        let announces_length = source.as_ref().is_ok_and(|source| source.announces_length);
        match source.and_then(|source| (!source.is_header_only).then(|| Decoding::new(source, track)).transpose()) {
            Ok(decoding) => {
                let announced =
                    decoding.as_ref().and_then(|decoding| decoding.track.length).filter(|_| announces_length);
                Ok(Self { name, announced, decoding, damage: None })
            }
            Err(cause) => Err(Error { name, cause }),
        }
    }

    /// What stands for it in an error.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The length that its header gives, if any.
    pub fn announced(&self) -> Option<Duration> {
        self.announced
    }

    /// What was missing, once it has been read to the end.
    pub fn damage(&self) -> Option<&Damage> {
        self.damage.as_ref()
    }

    /// Converts all that is left, up to [`Audio::MAX_DURATION`].
    pub fn read_to_end(mut self) -> Result<Decoded, Error> {
        let (mut builder, name) = (AudioBuilder::new(), self.name.clone());
        let refuse = |cause: ggml_safe::Error| Error { name: name.clone(), cause: cause.into() };
        Audio::check_duration(self.announced.unwrap_or_default()).map_err(refuse)?;
        for chunk in &mut self {
            let Chunk { samples, sample_rate, channels } = chunk?;
            builder.push(&samples, sample_rate, channels).map_err(refuse)?;
        }
        Ok(Decoded { audio: builder.finish(), damage: self.damage })
    }
}

impl Iterator for Reader {
    type Item = Result<Chunk, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let ending = match self.decoding.as_mut()?.next_chunk() {
            Ok(Some(chunk)) => return Some(Ok(chunk)),
            ending => ending,
        };
        let decoding = self.decoding.take()?;
        let judged = ending.and_then(|_| decoding.judge(self.announced.unwrap_or_default()));
        judged.map(|damage| self.damage = damage).err().map(|cause| Err(Error { name: self.name.clone(), cause }))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Decoding {
    fn new(Source { bytes, hints, is_cut_short, .. }: Source, number: Option<NonZero<usize>>) -> Result<Self> {
        let stream = MediaSourceStream::new(bytes, Default::default());
        let demuxer = symphonia::default::get_probe()
            .probe(&Default::default(), stream, Default::default(), Default::default())
            .map_err(explain_header_error)?;
        Ok(Self {
            track: Track::select(&*demuxer, &hints, number)?,
            demuxer,
            hints,
            number,
            origin: None,
            position: Duration::ZERO,
            silence: Duration::ZERO,
            held: None,
            good_packets: 0,
            bad_packets: 0,
            first_failure: None,
            has_broken: is_cut_short,
            skipped: Duration::ZERO,
            latest: 0.0,
        })
    }

    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        while let Some(packet) = self.next_packet()? {
            let due = self.due(&packet);
            if packet.track_id != self.track.id {
                continue;
            }
            let gap = due.unwrap_or_default().saturating_sub(self.position);
            let chunk = if gap >= LEAST_GAP {
                ensure!(
                    gap <= Audio::MAX_DURATION.saturating_sub(self.silence),
                    "its clock is damaged: it skips more than 12 hours"
                );
                // It comes in pieces, of which the last must still count as a gap.
                let piece = if gap < 2 * SILENT_PIECE { gap } else { SILENT_PIECE };
                let frames = piece.as_secs_f64() * f64::from(Audio::SAMPLE_RATE);
                let silence =
                    Chunk { samples: vec![0.0; frames as usize], sample_rate: Audio::SAMPLE_RATE, channels: 1 };
                (self.held, self.silence) = (Some(packet), self.silence + silence.duration());
                silence
            } else {
                match self.track.decode(packet).inspect(|_| self.good_packets += 1) {
                    Ok(chunk) => self.trim(chunk),
                    Err(error) => {
                        self.bad_packets += 1;
                        self.first_failure.get_or_insert(error);
                        continue;
                    }
                }
            };
            self.position += chunk.duration();
            return Ok(Some(chunk));
        }
        Ok(None)
    }

    fn trim(&mut self, mut chunk: Chunk) -> Chunk {
        let (unwanted, before) = (self.track.skip.saturating_sub(self.skipped), chunk.duration());
        let frames = (unwanted.min(before).as_secs_f64() * f64::from(chunk.sample_rate)).round() as usize;
        chunk.samples.drain(..chunk.samples.len().min(frames * chunk.channels));
        self.skipped += before - chunk.duration();
        chunk
    }

    fn next_packet(&mut self) -> Result<Option<Packet>> {
        while self.held.is_none() {
            match self.demuxer.next_packet() {
                Ok(packet) => return Ok(packet),
                // This is also how a stream of unknown length ends.
                Err(error) if is_end_of_input(&error) => break,
                // The next of several joined Ogg streams begins.
                Err(MediaError::ResetRequired) => self.track = Track::select(&*self.demuxer, &self.hints, self.number)?,
                Err(MediaError::DecodeError(cause)) => {
                    ensure!(self.good_packets > 0, "it is damaged or cut short ({cause})");
                    self.has_broken = true;
                    break;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(self.held.take())
    }

    /// When the container would have a packet of our track played.
    fn due(&mut self, packet: &Packet) -> Option<Duration> {
        let track = self.demuxer.tracks().iter().find(|track| track.id == packet.track_id && !self.hints.is_empty())?;
        let seconds = track.time_base?.calc_time(packet.pts)?.as_secs_f64();
        let length = track.time_base?.calc_duration_saturating(packet.dur).as_secs_f64();
        self.latest = self.latest.max(seconds + length);
        let since_origin =
            Duration::try_from_secs_f64(seconds - *self.origin.get_or_insert(seconds)).unwrap_or_default();
        Some(since_origin.saturating_add(self.track.delay).saturating_sub(self.track.skip))
    }

    /// At the end: what is missing, or an error if that is too much.
    fn judge(self, announced: Duration) -> Result<Option<Damage>> {
        let found = self.position;
        if let Some(cause) = self.first_failure.filter(|_| self.bad_packets > self.good_packets) {
            bail!("most of its sound cannot be decoded: {cause}");
        }
        let start = Duration::try_from_secs_f64(self.origin.unwrap_or_default()).unwrap_or_default();
        let has_stopped_early = self
            .track
            .whole
            .is_some_and(|whole| self.latest + 2.0 * LENGTH_TOLERANCE.as_secs_f64() < whole.as_secs_f64());
        Ok(if (found + self.skipped + LENGTH_TOLERANCE).saturating_add(start) < announced {
            let incomplete = Damage::Incomplete { found, announced };
            ensure!(!found.is_zero(), "it {incomplete}");
            Some(incomplete)
        } else if self.has_broken || has_stopped_early {
            ensure!(!found.is_zero(), "it is cut short before its sound can be read");
            Some(Damage::UnreadableAfter(found))
        } else {
            (self.bad_packets > 0).then_some(Damage::BadPackets(self.bad_packets))
        })
    }
}

fn is_end_of_input(error: &MediaError) -> bool {
    matches!(error, MediaError::IoError(error) if error.kind() == ErrorKind::UnexpectedEof)
}

fn explain_header_error(error: MediaError) -> anyhow::Error {
    if is_end_of_input(&error) {
        anyhow!("it is cut short: its header or index is incomplete")
    } else {
        anyhow::Error::new(error).context("its header or index is damaged or not supported")
    }
}
