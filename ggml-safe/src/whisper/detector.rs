//! Scores each frame of sound for speech, with earshot's network.

use std::time::Duration;

use crate::Audio;

/// The samples in a frame, which earshot fixes.
pub(super) const FRAME: usize = 256;
pub(super) const FRAME_TIME: Duration = Duration::from_millis(FRAME as u64 * 1000 / Audio::SAMPLE_RATE as u64);

/// The network misses faint speech, so sound is raised towards this peak. Raised further, noise passes for speech.
const LEAST_PEAK: f32 = 0.05;
const MOST_GAIN: f32 = 30.0;
/// What is left of the peak after a frame. It halves in about five seconds.
const PEAK_DECAY: f32 = 0.998;
/// At first the network takes any steady noise for a voice. Its scores are lowered for this many frames, by this much.
const SETTLING: (usize, f32) = (frames_in_millis(400), 0.2);

/// How many whole frames last this long.
pub(super) const fn frames_in(time: Duration) -> usize {
    (time.as_millis() / FRAME_TIME.as_millis()) as usize
}

pub(super) const fn frames_in_millis(millis: u64) -> usize {
    frames_in(Duration::from_millis(millis))
}

pub(super) struct Detector {
    network: Box<earshot::Detector>,
    peak: f32,
    frames: usize,
}

impl Detector {
    pub fn new() -> Self {
        Self { network: earshot::Detector::default_boxed(), peak: 0.0, frames: 0 }
    }

    /// From 0 for no speech to 1 for certain speech.
    pub fn score(&mut self, samples: &[f32; FRAME]) -> f32 {
        self.peak = samples.iter().fold(self.peak * PEAK_DECAY, |peak, sample| peak.max(sample.abs()));
        let gain = (LEAST_PEAK / self.peak).clamp(1.0, MOST_GAIN);
        let score = self.network.predict_f32(&samples.map(|sample| (sample * gain).clamp(-1.0, 1.0)));
        self.frames += 1;
        if self.frames <= SETTLING.0 { (score - SETTLING.1).max(0.0) } else { score }
    }
}
