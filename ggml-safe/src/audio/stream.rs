//! Converting sound of any length, without keeping it.

use std::slice::Chunks;

use super::{Converter, Format, check_amplitude};
use crate::Result;

/// As an `AudioBuilder`, except that sound which goes past full scale is turned down only from there on.
#[derive(Default)]
pub(crate) struct AudioStream(Option<Converter>);

impl AudioStream {
    /// Checks a chunk, and returns its seconds to be pushed in order. A change of format adds to the output.
    pub fn accept<'a>(
        &mut self,
        interleaved: &'a [f32],
        sample_rate: u32,
        channels: usize,
        output: &mut Vec<f32>,
    ) -> Result<Chunks<'a, f32>> {
        let format = Format::new(sample_rate, channels)?;
        format.duration_of(interleaved)?;
        check_amplitude(interleaved)?;
        if self.0.as_ref().is_none_or(|current| current.format != format) {
            self.finish(output);
            self.0 = Some(Converter::new(format));
        }
        Ok(interleaved.chunks(sample_rate as usize * channels))
    }

    pub fn push(&mut self, accepted: &[f32], output: &mut Vec<f32>) {
        self.0.iter_mut().for_each(|converter| converter.push(accepted, &mut turned_down_into(output)));
    }

    pub fn finish(&mut self, output: &mut Vec<f32>) {
        if let Some(converter) = self.0.take() {
            converter.finish(&mut turned_down_into(output));
        }
    }
}

fn turned_down_into(output: &mut Vec<f32>) -> impl FnMut(&[f32], f32) {
    |block, gain| output.extend(block.iter().map(|sample| sample * gain))
}
