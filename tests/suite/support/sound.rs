//! Seeded sounds that are not speech, and sound as a program gets it.

use std::f32::consts::TAU;
use std::time::{Duration, Instant};

pub const SECOND: usize = 16_000;

/// White noise with this root mean square.
pub fn hiss(seconds: usize, level: f32) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..seconds * SECOND).map(|_| (random.f32() - 0.5) * 12_f32.sqrt() * level).collect()
}

/// Takes away what is above about this frequency.
pub fn dull(sound: &[f32], hertz: f32) -> Vec<f32> {
    let share = 1.0 - (-TAU * hertz / SECOND as f32).exp();
    sound
        .iter()
        .scan(0.0, |level, sample| Some(*level + share * (sample - *level)).inspect(|next| *level = *next))
        .collect()
}

/// It speeds up halfway.
pub fn fan(seconds: usize) -> Vec<f32> {
    let gain = |index: usize| 1.0 + (7.5 * index as f32 / (seconds * SECOND) as f32 - 3.0).clamp(0.0, 1.5);
    dull(&hiss(seconds, 0.015), 2000.0).iter().enumerate().map(|(index, sample)| sample * gain(index)).collect()
}

pub fn typing(seconds: usize) -> Vec<f32> {
    let since_key = |index: usize| (index % 2900).min(index % 4700) as f32;
    hiss(seconds, 0.2)
        .iter()
        .enumerate()
        .map(|(index, sample)| sample * (0.005 + (-since_key(index) / 120.0).exp()))
        .collect()
}

/// Four plucked notes a second.
pub fn music(seconds: usize) -> Vec<f32> {
    let (mut random, mut sound) = (fastrand::Rng::with_seed(1), hiss(seconds, 0.0001));
    for start in (0..sound.len()).step_by(SECOND / 4) {
        let pitch = 261.6 * (f32::from([-12_i8, 0, 4, 7, 12, 16][random.usize(..6)]) / 12.0).exp2();
        for (sample, index) in sound[start..].iter_mut().zip(0..SECOND) {
            let time = index as f32 / SECOND as f32;
            let partials = [1.0, 2.0, 3.0, 4.0].map(|partial| (TAU * pitch * partial * time).sin() / partial);
            *sample += 0.06 * (-4.0 * time).exp() * partials.iter().sum::<f32>();
        }
    }
    sound
}

pub fn pcm(sound: &[f32]) -> Vec<u8> {
    sound.iter().flat_map(|sample| ((sample * 32767.0) as i16).to_le_bytes()).collect()
}

/// With no length in its header, as a recorder writes it to a pipe.
pub fn wav(sound: &[f32]) -> Vec<u8> {
    [&std::fs::read("samples/word.wav").unwrap()[..40], &[0xff; 4], &pcm(sound)].concat()
}

/// Gives `write` 20 ms at a time, at the pace at which they play, for as long as it returns true.
pub fn in_real_time(bytes: &[u8], mut write: impl FnMut(&[u8]) -> bool) {
    let start = Instant::now();
    bytes.chunks(2 * SECOND / 50).zip(0..).all(|(piece, index)| {
        std::thread::sleep((start + Duration::from_millis(20) * index).saturating_duration_since(Instant::now()));
        write(piece)
    });
}
