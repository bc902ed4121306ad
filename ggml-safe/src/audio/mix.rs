//! Mixing channels down to one without losing speech.
//!
//! A plain average cancels a microphone that is wired in opposite phase, and turns down speech
//! that is on one channel only.

/// The share of the evidence on a channel's polarity that is kept from one block to the next.
const MEMORY: f32 = 0.8;

/// How much more energy the other polarity must give before a channel changes to it. Unrelated
/// channels give about the same either way, and each needless change would be a click.
const MARGIN: f32 = 2.0;

/// Adds channels up, block by block, inverting those that would cancel the others.
pub(super) struct Mixer {
    polarities: Vec<Polarity>,
    sum: Vec<f32>,
    input_peak: f32,
    sum_peak: f32,
}

impl Mixer {
    pub(super) fn new(channels: usize) -> Self {
        Self { polarities: vec![Polarity::default(); channels], sum: Vec::new(), input_peak: 0.0, sum_peak: 0.0 }
    }

    /// The sum of the channels of one block, still to be multiplied by the final
    /// [`gain`](Self::gain).
    pub(super) fn mix(&mut self, interleaved: &[f32]) -> &[f32] {
        let channels = self.polarities.len();
        self.sum.clear();
        self.sum.resize(interleaved.len() / channels, 0.0);

        for (index, polarity) in self.polarities.iter_mut().enumerate() {
            let channel = interleaved.chunks_exact(channels).map(|frame| frame[index]);
            let sign = polarity.update(&self.sum, channel.clone());
            for (sum, sample) in self.sum.iter_mut().zip(channel) {
                *sum += sign * sample;
            }
        }
        self.input_peak = self.input_peak.max(peak(interleaved));
        self.sum_peak = self.sum_peak.max(peak(&self.sum));
        &self.sum
    }

    /// The factor that turns the sums down to the peak of the loudest channel, or to full scale
    /// if that is lower.
    pub(super) fn gain(&self) -> f32 {
        let target = self.input_peak.min(1.0);
        if self.sum_peak > target { target / self.sum_peak } else { 1.0 }
    }
}

/// Whether a channel is in opposite phase to the sum of the channels before it.
#[derive(Clone, Default)]
struct Polarity {
    inverted: bool,
    energy_if_added: f32,
    energy_if_subtracted: f32,
}

impl Polarity {
    /// Weighs one more block, and returns the sign to add it with.
    fn update(&mut self, others: &[f32], channel: impl Iterator<Item = f32>) -> f32 {
        self.energy_if_added *= MEMORY;
        self.energy_if_subtracted *= MEMORY;
        for (other, sample) in others.iter().zip(channel) {
            self.energy_if_added += (other + sample).powi(2);
            self.energy_if_subtracted += (other - sample).powi(2);
        }
        if self.energy_if_subtracted > MARGIN * self.energy_if_added {
            self.inverted = true;
        } else if self.energy_if_added > MARGIN * self.energy_if_subtracted {
            self.inverted = false;
        }
        if self.inverted { -1.0 } else { 1.0 }
    }
}

fn peak(samples: &[f32]) -> f32 {
    samples.iter().fold(0.0, |peak, sample| peak.max(sample.abs()))
}
