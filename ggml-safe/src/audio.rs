//! Sound in the one form that whisper understands: finite, mono, 16 kHz samples.

mod mix;
mod resample;
#[cfg(feature = "whisper")]
mod stream;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{Error, Result};
use mix::Mixer;
use resample::Resampler;
#[cfg(feature = "whisper")]
pub(crate) use stream::AudioStream;

const SAMPLE_RATES: RangeInclusive<u32> = 4_000..=768_000;
const CHANNELS: RangeInclusive<usize> = 1..=64;

/// Float recorders and lossy decoders go past 1.0, but not by the 30 dB that this allows.
/// Integers that were cast to floats without scaling do.
const MAX_AMPLITUDE: f32 = 32.0;

/// A recording that is ready to be transcribed: mono, 16 kHz and free of invalid samples.
///
/// ```
/// use ggml_safe::Audio;
///
/// let one_second_of_stereo = vec![0.0; 2 * 48_000];
/// let audio = Audio::new(&one_second_of_stereo, 48_000, 2)?;
/// assert_eq!(audio.samples().len(), 16_000);
/// # Ok::<(), ggml_safe::Error>(())
/// ```
#[derive(Clone, Default, PartialEq)]
pub struct Audio {
    samples: Vec<f32>,
}

impl Audio {
    /// The rate of [`samples`](Self::samples), in hertz.
    pub const SAMPLE_RATE: u32 = 16_000;

    /// The length of the longest recording, which takes 2.6 GiB of memory.
    pub const MAX_DURATION: Duration = Duration::from_secs(12 * 3600);

    /// Mixes `interleaved` down and resamples it. Full scale is -1.0 to 1.0.
    ///
    /// Sound on one channel only, or on two in opposite phase, keeps its level. A recording that
    /// goes past full scale is turned down to fit. To convert one piece by piece, use
    /// [`AudioBuilder`].
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if
    ///
    /// - a sample is NaN, infinite or beyond ±32, as integers cast to floats are;
    /// - `sample_rate` is not from 4 to 768 kHz, or `channels` is not from 1 to 64;
    /// - the channels do not all have the same number of samples;
    /// - the recording is longer than [`MAX_DURATION`](Self::MAX_DURATION).
    pub fn new(interleaved: &[f32], sample_rate: u32, channels: usize) -> Result<Self> {
        let mut builder = AudioBuilder::new();
        builder.push(interleaved, sample_rate, channels)?;
        Ok(builder.finish())
    }

    /// Checks a length that is known in advance, to save decoding a recording that is too long.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if `duration` is above [`MAX_DURATION`](Self::MAX_DURATION).
    pub fn check_duration(duration: Duration) -> Result<()> {
        if duration > Self::MAX_DURATION {
            return Err(Error::InvalidArgument(format!(
                "the recording is longer than the limit of {} hours: split it into parts",
                Self::MAX_DURATION.as_secs() / 3600
            )));
        }
        Ok(())
    }

    /// The mono samples, at [`SAMPLE_RATE`](Self::SAMPLE_RATE).
    pub fn samples(&self) -> &[f32] {
        &self.samples
    }

    /// How long the recording plays.
    pub fn duration(&self) -> Duration {
        duration_of(self.samples.len(), Self::SAMPLE_RATE)
    }
}

impl fmt::Debug for Audio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Audio").field("duration", &self.duration()).finish_non_exhaustive()
    }
}

/// Makes an [`Audio`] from chunks as they are recorded or decoded, holding only the 16 kHz result.
///
/// The result does not depend on where the chunks were cut.
///
/// ```
/// use ggml_safe::AudioBuilder;
///
/// let mut builder = AudioBuilder::new();
/// for _ in 0..100 {
///     builder.push(&[0.0; 441], 44_100, 1)?;
/// }
/// assert_eq!(builder.finish().duration().as_millis(), 1000);
/// # Ok::<(), ggml_safe::Error>(())
/// ```
#[derive(Default)]
pub struct AudioBuilder {
    audio: Audio,
    converter: Option<Converter>,
    /// Where the converter's output begins.
    start: usize,
}

impl AudioBuilder {
    /// Starts an empty recording.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a chunk. Its rate and channel count may differ from those of the chunk before, as
    /// they do in joined files.
    ///
    /// # Errors
    ///
    /// As for [`Audio::new`]. A refused chunk leaves the recording as it was.
    pub fn push(&mut self, interleaved: &[f32], sample_rate: u32, channels: usize) -> Result<()> {
        let format = Format::new(sample_rate, channels)?;
        Audio::check_duration(self.duration() + format.duration_of(interleaved)?)?;
        check_amplitude(interleaved)?;

        if self.converter.as_ref().is_some_and(|current| current.format != format) {
            self.end_stretch();
        }
        let converter = self.converter.get_or_insert_with(|| Converter::new(format));
        converter.push(interleaved, &mut |block, _| self.audio.samples.extend_from_slice(block));
        Ok(())
    }

    fn end_stretch(&mut self) {
        let samples = &mut self.audio.samples;
        if let Some(converter) = self.converter.take() {
            let gain = converter.finish(&mut |block, _| samples.extend_from_slice(block));
            samples[self.start..].iter_mut().for_each(|sample| *sample *= gain);
            self.start = samples.len();
        }
    }

    /// The length of all that was pushed so far.
    pub fn duration(&self) -> Duration {
        self.converter.as_ref().map_or(Duration::ZERO, |converter| {
            duration_of(self.start, Audio::SAMPLE_RATE) + duration_of(converter.frames, converter.format.sample_rate)
        })
    }

    /// Converts the last samples and returns the recording.
    pub fn finish(mut self) -> Audio {
        self.end_stretch();
        self.audio.samples.shrink_to_fit();
        self.audio
    }
}

impl fmt::Debug for AudioBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AudioBuilder").field("duration", &self.duration()).finish_non_exhaustive()
    }
}

/// A sample rate and a channel count, both in range.
#[derive(Clone, Copy, PartialEq)]
struct Format {
    sample_rate: u32,
    channels: usize,
}

impl Format {
    fn new(sample_rate: u32, channels: usize) -> Result<Self> {
        check_range("the sample rate in Hz", sample_rate, SAMPLE_RATES)?;
        check_range("the number of channels", channels, CHANNELS)?;
        Ok(Self { sample_rate, channels })
    }

    fn duration_of(self, interleaved: &[f32]) -> Result<Duration> {
        let (samples, channels) = (interleaved.len(), self.channels);
        if !samples.is_multiple_of(channels) {
            return Err(Error::InvalidArgument(format!(
                "{samples} samples do not divide evenly among {channels} channels"
            )));
        }
        Ok(duration_of(samples / channels, self.sample_rate))
    }
}

/// Gets each converted block, and the gain that all the sound so far needs.
type Sink<'a> = &'a mut dyn FnMut(&[f32], f32);

/// Converts a stretch of one format, in the resampler's blocks.
struct Converter {
    format: Format,
    mixer: Mixer,
    resampler: Resampler,
    /// Interleaved input that does not yet fill a block.
    pending: Vec<f32>,
    /// Input frames so far, the pending ones included.
    frames: usize,
    /// Output samples so far.
    converted: usize,
}

impl Converter {
    fn new(format: Format) -> Self {
        let (mixer, resampler) = (Mixer::new(format.channels), Resampler::new(format.sample_rate));
        Self { format, mixer, resampler, pending: Vec::new(), frames: 0, converted: 0 }
    }

    fn push(&mut self, mut interleaved: &[f32], sink: Sink<'_>) {
        self.frames += interleaved.len() / self.format.channels;
        let block = self.resampler.block_frames() * self.format.channels;
        while let Some((fill, rest)) = interleaved.split_at_checked(block - self.pending.len()) {
            self.pending.extend_from_slice(fill);
            self.convert(usize::MAX, sink);
            interleaved = rest;
        }
        self.pending.extend_from_slice(interleaved);
    }

    /// Converts what is pending, up to this length of the whole output.
    fn convert(&mut self, length: usize, sink: Sink<'_>) {
        let mut block = Vec::new();
        self.resampler.push(self.mixer.mix(&self.pending), &mut block);
        self.pending.clear();
        block.truncate(length - self.converted);
        self.converted += block.len();
        sink(&block, self.mixer.gain());
    }

    /// Returns the gain that the whole stretch needs.
    fn finish(mut self, sink: Sink<'_>) -> f32 {
        let length = (self.frames as u64 * u64::from(Audio::SAMPLE_RATE)).div_ceil(self.format.sample_rate.into());
        // After the pending input, silence drives out the tail that the resampler's filter still holds.
        while self.converted < length as usize {
            self.convert(length as usize, sink);
        }
        self.mixer.gain()
    }
}

fn duration_of(frames: usize, sample_rate: u32) -> Duration {
    Duration::from_secs(frames as u64) / sample_rate
}

fn check_range<T>(what: &str, value: T, range: RangeInclusive<T>) -> Result<()>
where
    T: PartialOrd + fmt::Display,
{
    if range.contains(&value) {
        return Ok(());
    }
    let (low, high) = range.into_inner();
    Err(Error::InvalidArgument(format!("{what} is {value}, and must be from {low} to {high}")))
}

fn check_amplitude(samples: &[f32]) -> Result<()> {
    let valid = -MAX_AMPLITUDE..=MAX_AMPLITUDE;
    let Some(sample) = samples.iter().find(|sample| !valid.contains(sample)) else {
        return Ok(());
    };
    Err(Error::InvalidArgument(if sample.is_finite() {
        format!(
            "an audio sample is {sample:?}, but full scale is -1.0 to 1.0: \
             scale integer samples first (divide 16-bit ones by 32768)"
        )
    } else {
        format!("an audio sample is {sample}, not a finite number")
    }))
}
