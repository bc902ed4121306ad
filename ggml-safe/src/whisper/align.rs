//! Finds when each token was said, from where the decoder attends while it reads them.

use ggml_sys as sys;

use super::Whisper;
use super::decoder::{Decoder, Output, Row};
use super::detector::{FRAME_TIME, frames_in};
use super::vocabulary::{TICK, Token};
use crate::Result;

/// The tokens read in one step, which limits the memory for their attention.
const STEP: usize = 128;
/// Where a model's own heads are not known, up to this many from the middle of its decoder stand in.
const MOST_HEADS: usize = 24;
/// The width of the median filter along time, in ticks.
const SMOOTHING: usize = 7;
/// The heads turn to a token about this many ticks before it is said.
const LEAD: usize = 5;
/// In frames.
const SHORTEST_TOKEN: usize = 2;

/// The frame at which each token of `text` starts, and the one at which the last ends. `opening` is the start token
/// and the task.
pub(super) fn boundaries(
    decoder: &mut Decoder<'_, '_>,
    window: usize,
    frames: usize,
    opening: &[Token],
    text: &[Token],
) -> Result<Vec<usize>> {
    let (heads, most_ticks) = decoder.whisper.alignment_heads();
    let ticks = (FRAME_TIME * frames as u32).div_duration_f32(TICK) as usize;
    let (ticks, tokens) = (ticks.clamp(1, most_ticks), [opening, text, &[decoder.whisper.vocabulary.end]].concat());
    let (mut rows, mut attention) = ([Row::new(window)], vec![Vec::new(); heads.len()]);
    decoder.begin(tokens.len());
    for part in tokens.chunks(STEP) {
        let into = &mut vec![0.0; heads.len() * part.len() * ticks];
        decoder.feed(&mut rows, part, Output::Attention { heads: &heads, ticks, into })?;
        attention.iter_mut().zip(into.chunks(part.len() * ticks)).for_each(|(all, part)| all.extend_from_slice(part));
    }
    // A token is looked for while the one before it is read.
    let affinity = affinity(&attention, ticks);
    let starts = warp(&affinity[(opening.len() - 1) * ticks..(tokens.len() - 1) * ticks], ticks);
    let mut earliest = 0;
    let frame = |tick| {
        earliest = frames_in(TICK * (tick + LEAD) as u32).max(earliest + SHORTEST_TOKEN);
        earliest.min(frames)
    };
    Ok(starts.into_iter().map(frame).collect())
}

/// How much more each token attends to each tick than the others do, in standard deviations summed over the heads.
fn affinity(heads: &[Vec<f32>], ticks: usize) -> Vec<f32> {
    let mut sums = vec![0.0; heads[0].len()];
    let count = (sums.len() / ticks) as f32;
    for head in heads {
        let (mut means, mut scales) = (vec![0.0; ticks], vec![0.0; ticks]);
        for row in head.chunks(ticks) {
            for ((mean, square), value) in means.iter_mut().zip(&mut scales).zip(row) {
                (*mean, *square) = (*mean + value / count, *square + value * value / count);
            }
        }
        scales
            .iter_mut()
            .zip(&means)
            .for_each(|(scale, mean)| *scale = (*scale - mean * mean).max(1e-20).sqrt().recip());
        for (sums, row) in sums.chunks_mut(ticks).zip(head.chunks(ticks)) {
            for ((sum, value), (mean, scale)) in sums.iter_mut().zip(row).zip(means.iter().zip(&scales)) {
                *sum += (value - mean) * scale;
            }
        }
    }
    sums.chunks(ticks).flat_map(|row| (0..ticks).map(|tick| median_around(row, tick))).collect()
}

fn median_around(row: &[f32], middle: usize) -> f32 {
    let mut values: [f32; SMOOTHING] =
        std::array::from_fn(|offset| row[(middle + offset).saturating_sub(SMOOTHING / 2).min(row.len() - 1)]);
    // A fixed order of exchanges has no branch to mispredict.
    for (round, index) in (0..SMOOTHING).flat_map(|round| (0..SMOOTHING / 2).map(move |pair| (round, 2 * pair))) {
        let [one, other] = [index + round % 2, index + round % 2 + 1];
        (values[one], values[other]) = (values[one].min(values[other]), values[one].max(values[other]));
    }
    values[SMOOTHING / 2]
}

/// Dynamic time warping: the tick at which each row begins, on the path through all rows with the greatest affinity.
fn warp(affinity: &[f32], ticks: usize) -> Vec<usize> {
    let (rows, width) = (affinity.len() / ticks, ticks + 1);
    let mut best = vec![f32::NEG_INFINITY; (rows + 1) * width];
    best[0] = 0.0;
    for (row, values) in affinity.chunks(ticks).enumerate() {
        let (above, here) = best[row * width..].split_at_mut(width);
        for (tick, value) in values.iter().enumerate() {
            here[tick + 1] = value + above[tick].max(above[tick + 1]).max(here[tick]);
        }
    }
    let (mut starts, mut tick) = (vec![0; rows], ticks);
    for row in (1..=rows).rev() {
        let (above, here) = (&best[(row - 1) * width..], &best[row * width..]);
        while tick > 1 && here[tick - 1] > above[tick - 1].max(above[tick]) {
            tick -= 1;
        }
        starts[row - 1] = tick - 1;
        tick -= usize::from(tick > 1 && above[tick - 1] >= above[tick]);
    }
    starts
}

impl Whisper {
    /// The heads that follow the words, and the most ticks that they see.
    fn alignment_heads(&self) -> (Vec<sys::whisper_ahead>, usize) {
        let (model, _) = self.as_ptrs();
        // SAFETY: the context is alive, and the list of heads is static.
        unsafe {
            let (known, layers) = (sys::whisper_alignment_heads(model), sys::whisper_model_n_text_layer(model));
            let heads = if known.n_heads > 0 {
                std::slice::from_raw_parts(known.heads, known.n_heads).to_vec()
            } else {
                let of_layer = |n_text_layer| {
                    (0..sys::whisper_model_n_text_head(model))
                        .map(move |n_head| sys::whisper_ahead { n_text_layer, n_head })
                };
                (layers / 2..layers).flat_map(of_layer).take(MOST_HEADS).collect()
            };
            (heads, sys::whisper_n_audio_ctx(model) as usize)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_start_where_their_attention_does_in_spite_of_noise() {
        let (mut random, edges) = (fastrand::Rng::with_seed(1), [0, 12, 20, 55, 64, 80]);
        let mut head = || -> Vec<f32> {
            let cells = edges.windows(2).flat_map(|edge| (0..80).map(|tick| (edge[0]..edge[1]).contains(&tick)));
            cells.map(|is_own| f32::from(is_own) + 0.3 * random.f32()).collect()
        };
        assert_eq!(warp(&affinity(&[head(), head()], 80), 80), edges[..5]);
        assert_eq!(warp(&[f32::NAN; 3], 1), [0; 3]);
    }
}
