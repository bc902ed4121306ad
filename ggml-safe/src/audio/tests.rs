use std::f64::consts::TAU;

use super::*;

/// One second of a tone at half of full scale.
fn tone(hertz: f64, sample_rate: u32) -> Vec<f32> {
    (0..sample_rate).map(|n| (0.5 * (TAU * hertz * f64::from(n) / f64::from(sample_rate)).sin()) as f32).collect()
}

/// Interleaves copies of `mono`, one for each gain.
fn spread(mono: &[f32], gains: &[f32]) -> Vec<f32> {
    let frame = |sample| gains.iter().map(move |gain| gain * sample);
    mono.iter().flat_map(frame).collect()
}

/// Compares all but the first and last 20 ms, where the filter rings at a tone's abrupt ends.
#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    let error = (320..actual.len() - 320).map(|n| (actual[n] - expected[n]).abs()).fold(0.0, f32::max);
    assert!(error < tolerance, "off by {error}");
}

#[track_caller]
fn assert_refused<T: fmt::Debug>(result: Result<T>, cause: &str) {
    assert!(
        matches!(&result, Err(Error::InvalidArgument(message)) if message.contains(cause)),
        "{result:?} does not mention {cause:?}"
    );
}

#[test]
fn mono_at_16_khz_passes_unchanged() {
    let samples = tone(440.0, 16_000);
    let audio = Audio::new(&samples, 16_000, 1).unwrap();
    assert_eq!(audio.samples(), samples);
    assert_eq!(audio.duration(), Duration::from_secs(1));
}

#[test]
fn resampling_keeps_pitch_level_and_timing() {
    for rate in [4_000, 8_000, 11_025, 22_050, 44_100, 48_000, 96_000, 768_000] {
        let audio = Audio::new(&tone(440.0, rate), rate, 1).unwrap();
        // A shift by one sample would be off by 0.086.
        assert_close(audio.samples(), &tone(440.0, 16_000), 0.001);
    }
}

#[test]
fn a_rate_with_no_common_factor_is_within_half_a_sample() {
    let audio = Audio::new(&tone(440.0, 44_101), 44_101, 1).unwrap();
    assert_close(audio.samples(), &tone(440.0, 16_000), 0.043);
}

#[test]
fn sound_above_8_khz_does_not_fold_back() {
    let audio = Audio::new(&tone(9_000.0, 48_000), 48_000, 1).unwrap();
    assert_close(audio.samples(), &[0.0; 16_000], 0.001);
}

#[test]
fn the_first_and_last_samples_survive_at_any_length() {
    for length in [1, 100, 1_279, 1_280, 1_281, 2_000] {
        for at in [0, length - 1] {
            let mut click = vec![0.0; 3 * length];
            click[3 * at] = 0.9;
            let audio = Audio::new(&click, 48_000, 1).unwrap();
            assert_eq!(audio.samples().len(), length);
            assert!((audio.samples()[at] - 0.3).abs() < 0.01, "{at} of {length}");
        }
    }
}

#[test]
fn sound_keeps_its_level_on_any_channel_in_any_phase() {
    let mono = tone(440.0, 16_000);
    let layouts: [&[f32]; 6] =
        [&[1.0, 1.0], &[1.0, 0.0], &[0.0, 1.0], &[1.0, -1.0], &[0.0, 0.0, 1.0, 0.0, 0.0, 0.0], &[0.0, 1.0, -0.8, 0.5]];
    for gains in layouts {
        let audio = Audio::new(&spread(&mono, gains), 16_000, gains.len()).unwrap();
        assert_close(audio.samples(), &mono, 1e-5);
    }
}

#[test]
fn a_phase_that_changes_midway_is_followed() {
    let mono = tone(440.0, 16_000);
    let stereo = [[1.0, 1.0], [1.0, -1.0], [1.0, -1.0]].map(|gains| spread(&mono, &gains));
    let audio = Audio::new(&stereo.concat(), 16_000, 2).unwrap();
    assert_close(&audio.samples()[32_000..], &mono, 1e-5);
}

#[test]
fn two_speakers_on_a_channel_each_are_both_kept() {
    let (left, right) = (tone(440.0, 16_000), tone(313.0, 16_000));
    let frames = || left.iter().zip(&right);
    let stereo: Vec<f32> = frames().flat_map(|(l, r)| [*l, *r]).collect();
    let average: Vec<f32> = frames().map(|(l, r)| (l + r) / 2.0).collect();
    let audio = Audio::new(&stereo, 16_000, 2).unwrap();
    assert_close(audio.samples(), &average, 0.001);
}

#[test]
fn a_recording_past_full_scale_is_turned_down() {
    let mono = tone(440.0, 16_000);
    let audio = Audio::new(&spread(&mono, &[8.0]), 16_000, 1).unwrap();
    assert_close(audio.samples(), &spread(&mono, &[2.0]), 1e-5);
}

#[test]
fn nothing_and_silence_stay_so() {
    assert_eq!(Audio::new(&[], 44_100, 2).unwrap(), Audio::default());
    assert_eq!(AudioBuilder::new().finish().duration(), Duration::ZERO);
    assert_eq!(Audio::new(&[0.0; 60], 48_000, 2).unwrap().samples(), [0.0; 10]);
}

#[test]
fn the_result_does_not_depend_on_the_chunks() {
    let stereo = spread(&tone(440.0, 44_100), &[1.0, -0.5]);
    let whole = Audio::new(&stereo, 44_100, 2).unwrap();
    for frames in [1, 1_000, 3_528, 10_000] {
        let mut builder = AudioBuilder::new();
        for chunk in stereo.chunks(2 * frames) {
            builder.push(chunk, 44_100, 2).unwrap();
            assert_refused(builder.push(&[0.0, f32::NAN], 8_000, 1), "NaN");
        }
        assert_eq!(builder.finish(), whole);
    }
}

#[test]
fn the_format_can_change_between_chunks() {
    let mut builder = AudioBuilder::new();
    builder.push(&tone(440.0, 8_000), 8_000, 1).unwrap();
    let stereo = spread(&tone(313.0, 48_000), &[1.0, 1.0]);
    builder.push(&stereo, 48_000, 2).unwrap();
    assert_eq!(builder.duration(), Duration::from_secs(2));

    let audio = builder.finish();
    assert_close(&audio.samples()[..16_000], &tone(440.0, 16_000), 0.001);
    assert_close(&audio.samples()[16_000..], &tone(313.0, 16_000), 0.001);
}

#[test]
fn invalid_input_is_refused_with_its_cause() {
    assert_refused(Audio::new(&[0.0, f32::NAN], 16_000, 1), "NaN");
    assert_refused(Audio::new(&[f32::NEG_INFINITY], 16_000, 1), "-inf");
    assert_refused(Audio::new(&[3.0, -812.0], 16_000, 1), "32768");
    assert_refused(Audio::new(&[0.0], 0, 1), "sample rate in Hz is 0");
    assert_refused(Audio::new(&[0.0], 16, 1), "sample rate in Hz is 16");
    assert_refused(Audio::new(&[0.0], u32::MAX, 1), "sample rate");
    assert_refused(Audio::new(&[0.0], 16_000, 0), "channels is 0");
    assert_refused(Audio::new(&[], 16_000, 16_000), "channels is 16000");
    assert_refused(Audio::new(&[0.0; 3], 16_000, 2), "3 samples");
}

#[test]
fn the_length_limit_counts_all_chunks_and_comes_before_any_work() {
    assert!(Audio::check_duration(Audio::MAX_DURATION).is_ok());

    // Zeroed memory costs nothing until it is touched.
    let mut twelve_hours = vec![0.0; 4_000 * 12 * 3600];
    twelve_hours[0] = f32::NAN;
    let mut builder = AudioBuilder::new();
    builder.push(&[0.0], 4_000, 1).unwrap();
    assert_refused(builder.push(&twelve_hours, 4_000, 1), "limit of 12 hours");
}
