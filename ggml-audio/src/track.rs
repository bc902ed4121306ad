//! Choosing an audio track, and decoding its packets.

use std::num::NonZero;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use symphonia::core::codecs::audio::well_known::{CODEC_ID_MP2, CODEC_ID_MP3};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::core::formats::FormatReader;
use symphonia::core::packet::Packet;
use symphonia::core::units;

use super::{Chunk, codec};

/// What a container says of a track, and the demuxer leaves out.
#[derive(Clone, Debug, Default)]
pub struct Hint {
    pub id: u32,
    pub is_default: bool,
    /// How long after the others it starts, beyond what its packets say.
    pub delay: Duration,
    /// How much of its beginning has been edited out.
    pub skip: Duration,
    /// The name of a codec that the demuxer passes over without a word.
    pub undecodable: Option<&'static str>,
}

pub struct Track {
    pub id: u32,
    pub length: Option<Duration>,
    /// That of the whole file, if there are other tracks and it has none of its own.
    pub whole: Option<Duration>,
    pub delay: Duration,
    pub skip: Duration,
    params: AudioCodecParameters,
    decoder: Box<dyn AudioDecoder>,
}

impl Track {
    /// `number` counts the audio tracks from 1. Without it, the default track is taken.
    pub fn select(demuxer: &dyn FormatReader, hints: &[Hint], number: Option<NonZero<usize>>) -> Result<Self> {
        let hint = |id| hints.iter().find(|hint| hint.id == id).cloned().unwrap_or_default();
        let tracks = demuxer.tracks().iter().filter_map(|track| Some((track, track.codec_params.as_ref()?.audio()?)));
        let tracks = Vec::from_iter(tracks.filter(|(track, _)| hint(track.id).undecodable.is_none()));
        let &(track, params) = match (number, hints.iter().find_map(|hint| hint.undecodable)) {
            (_, Some(name)) if tracks.is_empty() => return Err(codec::unsupported(name)),
            _ if tracks.is_empty() => bail!("it has no audio track in a known codec"),
            (None, _) => tracks.iter().find(|(track, _)| hint(track.id).is_default).unwrap_or(&tracks[0]),
            (Some(number), _) => tracks
                .get(number.get() - 1)
                .with_context(|| format!("it has no audio track {number}: the last is number {}", tracks.len()))?,
        };
        let duration = |base: Option<units::TimeBase>, ticks: Option<units::Duration>| {
            Duration::try_from_secs_f64(base?.calc_duration_saturating(ticks?).as_secs_f64()).ok()
        };
        // Matroska gives a length only for the whole file, where a video may outlast its sound.
        let (own, info) = (duration(track.time_base, track.duration), demuxer.media_info());
        let whole = duration(info.time_base, info.duration).filter(|_| own.is_none());
        let (length, whole) = if demuxer.tracks().len() == 1 { (own.or(whole), None) } else { (own, whole) };
        let decoder = codec::decoder(params).map_err(|error| match tracks.len() {
            1 => error,
            count => error.context(format!("it has {count} audio tracks, and the chosen one cannot be read")),
        })?;
        let Hint { delay, skip, .. } = hint(track.id);
        Ok(Self { id: track.id, length, whole, delay, skip, params: params.clone(), decoder })
    }

    /// The rate is the decoder's, not the container's: HE-AAC that passes for plain AAC decodes at
    /// half the rate that its container gives.
    pub fn decode(&mut self, mut packet: Packet) -> Result<Chunk> {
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
        let (buffer, mut samples) = (result?, Vec::new());
        buffer.copy_to_vec_interleaved(&mut samples);
        Ok(Chunk { samples, sample_rate: buffer.spec().rate(), channels: buffer.spec().channels().count() })
    }
}
