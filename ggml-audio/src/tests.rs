//! The files come from `tests/data/audio/make.sh`.

use std::fs;
use std::io::{self, Cursor};
use std::path::PathBuf;
use std::sync::LazyLock;

use ggml_safe::Audio;

use super::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

static ORIGINAL: LazyLock<Vec<u8>> = LazyLock::new(|| fs::read(format!("{ROOT}/samples/turn-2.wav")).unwrap());

/// The original's header is the plain one of 44 bytes, with these fields in it.
const RIFF_LENGTH_AT: usize = 4;
const DATA_CHUNK_AT: usize = 36;
const DATA_LENGTH_AT: usize = 40;
const SAMPLES_AT: usize = 44;

/// The original's samples, taken from its bytes without the code under test.
fn original_samples() -> Vec<f32> {
    let (samples, _) = ORIGINAL[SAMPLES_AT..].as_chunks();
    samples.iter().map(|&bytes| f32::from(i16::from_le_bytes(bytes)) / 32768.0).collect()
}

fn with_lengths(wav: &[u8], riff: u32, data: u32) -> Vec<u8> {
    let mut wav = wav.to_vec();
    wav[RIFF_LENGTH_AT..][..4].copy_from_slice(&riff.to_le_bytes());
    wav[DATA_LENGTH_AT..][..4].copy_from_slice(&data.to_le_bytes());
    wav
}

fn data_path(name: &str) -> PathBuf {
    Path::new(ROOT).join("tests/data/audio").join(name)
}

fn data(name: &str) -> Vec<u8> {
    fs::read(data_path(name)).unwrap()
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(data_path(folder)).unwrap();
    let files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    files
}

fn piped(bytes: &[u8]) -> Result<Decoded, Error> {
    read(Cursor::new(bytes.to_vec()), "the pipe")
}

/// What `bytes` decode to from a file and from a pipe.
fn both_ways(bytes: &[u8]) -> [Result<Decoded, Error>; 2] {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    [open(file.path()), piped(bytes)]
}

/// The sound in `bytes`, which must be undamaged and the same from a file as from a pipe.
#[track_caller]
fn intact(bytes: &[u8], name: &str) -> Audio {
    let [from_file, from_pipe] = both_ways(bytes).map(|result| result.expect(name));
    assert_eq!([from_file.damage, from_pipe.damage], [None, None], "{name}");
    assert_eq!(from_file.audio, from_pipe.audio, "{name}");
    from_file.audio
}

#[track_caller]
fn assert_refused(bytes: &[u8], cause: &str) {
    for result in both_ways(bytes) {
        let message = format!("{:#}", result.expect_err(cause));
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// How many samples late and how many too long a file may be. These are the encoders' own delay and
/// padding, where the demuxer does not take them out.
fn delay_and_padding(name: &str) -> (usize, usize) {
    let aac_frame = |sample_rate: usize| (1024 * 16_000 + sample_rate / 2) / sample_rate;
    match name {
        "index-first.m4a" | "index-last.m4a" | "he-aac-compatible.m4a" | "video.mp4" => (0, 1024),
        "fragmented.m4a" => (aac_frame(48_000), 2 * aac_frame(48_000)),
        "adts.aac" => (1024, 2048),
        "vbr-without-header.mp3" => (1105, 1105 + 576),
        "mp3.mp3" | "opus.webm" | "media-recorder.webm" | "48000-adpcm.wav" => (0, 960),
        _ => (0, 2),
    }
}

#[test]
fn every_form_gives_the_original_sound() {
    let original = original_samples();
    for path in files_in("speech") {
        let name = path.file_name().unwrap().to_str().unwrap();
        let audio = intact(&fs::read(&path).unwrap(), name);

        let (delay, padding) = delay_and_padding(name);
        let length = audio.samples().len();
        let allowed = original.len()..=original.len() + padding;
        assert!(allowed.contains(&length), "{name}: {length} samples, not {allowed:?}");

        let samples = &audio.samples()[delay..];
        let [power, original_power] = [samples, &original].map(|sound| dot(sound, sound));
        let correlation = dot(samples, &original) / (power * original_power).sqrt();
        // Opus filters out rumble, which shifts the phase of low tones.
        let lowest = if name.ends_with(".opus") || name.ends_with(".webm") { 0.9 } else { 0.95 };
        assert!(correlation > lowest, "{name}: correlation {correlation}");
        let level = (power / original_power).sqrt();
        assert!((0.65..1.1).contains(&level), "{name}: level {level}");
    }
}

#[test]
fn lossless_forms_are_exact() {
    assert_eq!(intact(&ORIGINAL, "WAV").samples(), original_samples());
    assert_eq!(intact(&data("speech/flac.flac"), "FLAC").samples(), original_samples());
}

#[test]
fn placeholder_lengths_mean_up_to_the_end() {
    for (writer, riff, data) in [
        ("zeros", 0, 0),
        ("the header of an empty file", 36, 0),
        ("ffmpeg", u32::MAX, u32::MAX),
        ("only the outer length", u32::MAX, 0),
        ("sox", 0x7fff_f024, 0x7fff_f000),
        ("arecord", 0x8000_0024, 0x8000_0000),
        ("an outer length that wrapped", 35, u32::MAX),
    ] {
        let audio = intact(&with_lengths(&ORIGINAL, riff, data), writer);
        assert_eq!(audio.samples(), original_samples(), "{writer}");
    }
}

#[test]
fn other_chunks_are_not_sound() {
    let odd_chunk = b"note\x03\0\0\0abc\0";
    let (before, after) = ORIGINAL.split_at(DATA_CHUNK_AT);
    let audio = intact(&[before, odd_chunk, after, odd_chunk].concat(), "odd chunks");
    assert_eq!(audio.samples(), original_samples());

    let no_sound = with_lengths(&[&ORIGINAL[..SAMPLES_AT], odd_chunk].concat(), 48, 0);
    assert_eq!(intact(&no_sound, "no sound"), Audio::default());
}

#[test]
fn wav_headers_as_other_writers_make_them_are_read() {
    let chunk = |id: &[u8], body: &[u8]| [id, &(body.len() as u32).to_le_bytes(), body].concat();
    for name in ["8000-s16.wav", "22050-alaw.wav", "44100-mulaw.wav", "f32.wav"] {
        let file = data(&format!("speech/{name}"));
        let (expected, plain) = (intact(&file, name), &file[20..36]);
        let sound = &file[file.windows(4).position(|id| id == b"data").unwrap()..];
        for extension in [&[][..], &[0; 2], &[2, 0, 0, 0], &[0; 24]] {
            let body =
                [b"WAVE", &*chunk(b"fmt ", &[plain, extension].concat()), &chunk(b"fact", &[0; 8]), sound].concat();
            assert_eq!(intact(&chunk(b"RIFF", &body), name), expected, "{name} with {extension:?}");
        }
    }
    let length = (ORIGINAL.len() - SAMPLES_AT) as u32;
    for (riff, data) in [(44, 0), (length + 28, length)] {
        assert_eq!(intact(&with_lengths(&ORIGINAL, riff, data), "wrong lengths").samples(), original_samples());
    }
}

#[test]
fn frames_are_found_after_padding_and_in_a_stream_that_was_joined_midway() {
    for name in ["speech/mp3.mp3", "speech/vbr-without-header.mp3", "speech/adts.aac"] {
        let file = data(name);
        let first = file.iter().position(|&byte| byte == 0xff).unwrap();
        for bytes in [[&[0; 417], &file[first..]].concat(), file[first + 333..].to_vec()] {
            let seconds = both_ways(&bytes).map(|decoded| decoded.expect(name).audio.duration().as_secs_f64());
            assert!(seconds.iter().all(|seconds| (1.7..2.2).contains(seconds)), "{name}: {seconds:?}");
        }
    }
}

/// The whole seconds in which there is sound.
fn loud_seconds(audio: &Audio) -> Vec<usize> {
    audio
        .samples()
        .chunks(16_000)
        .zip(0..)
        .filter(|(second, _)| dot(second, second) > 20.0)
        .map(|(_, index)| index)
        .collect()
}

#[test]
fn sound_keeps_to_the_clock_of_its_video() {
    for (name, seconds) in [("late.mkv", [5, 6]), ("late.mp4", [5, 6]), ("hole.mkv", [0, 7])] {
        assert_eq!(loud_seconds(&intact(&data(&format!("videos/{name}")), name)), seconds, "{name}");
    }
}

#[test]
fn what_an_edit_has_cut_away_is_left_out() {
    let trimmed = intact(&data("videos/trimmed.mp4"), "trimmed");
    assert!((1200..1400).contains(&trimmed.duration().as_millis()), "{trimmed:?}");
}

#[test]
fn a_cut_is_noticed_where_the_track_has_no_length() {
    for name in ["videos/second-is-default.mkv", "speech/fragmented.m4a", "speech/rf64.wav"] {
        let bytes = data(name);
        for tenths in 3..8 {
            let results = both_ways(&bytes[..bytes.len() * tenths / 10]);
            assert!(
                results.iter().flatten().all(|decoded| decoded.damage.is_some()),
                "{name} at {tenths}: {results:?}"
            );
        }
    }
}

#[test]
fn the_default_track_is_read_unless_another_is_named() {
    for name in ["videos/second-is-default.mkv", "videos/second-is-default.mp4"] {
        let seconds = |track| {
            let decoded = Reader::open(data_path(name), std::num::NonZero::new(track)).and_then(Reader::read_to_end);
            decoded.map(|decoded| decoded.audio.duration().as_secs()).map_err(|error| error.to_string())
        };
        assert_eq!([seconds(0), seconds(1), seconds(2)], [Ok(2), Ok(0), Ok(2)], "{name}");
        assert!(seconds(3).unwrap_err().contains("no audio track 3: the last is number 2"));
    }
}

#[test]
fn a_live_stream_gives_its_sound_before_it_ends() {
    for name in ["piped-ffmpeg.wav", "piped.flac", "media-recorder.webm", "vbr-without-header.mp3", "adts.aac"] {
        let (output, mut input) = io::pipe().unwrap();
        io::Write::write_all(&mut input, &data(&format!("speech/{name}"))).unwrap();
        let (sender, first) = std::sync::mpsc::channel();
        std::thread::spawn(move || sender.send(Reader::new(output, name, None).unwrap().next()));
        assert!(matches!(first.recv_timeout(std::time::Duration::from_secs(30)), Ok(Some(Ok(_)))), "{name}");
    }
}

#[test]
fn the_name_does_not_matter() {
    let folder = tempfile::tempdir().unwrap();
    let expected = open(data_path("speech/opus.opus")).unwrap().audio;
    for name in ["note.wav", "NOTE.OPUS", "note", "mémo vocal n° 2.mp3"] {
        let path = folder.path().join(name);
        fs::write(&path, data("speech/opus.opus")).unwrap();
        assert_eq!(open(&path).unwrap().audio, expected, "{name}");
    }
}

#[test]
fn a_valid_file_without_sound_is_empty_audio() {
    for path in files_in("empty") {
        let audio = intact(&fs::read(&path).unwrap(), &path.to_string_lossy());
        assert_eq!(audio, Audio::default(), "{path:?}");
    }
}

#[test]
fn joined_files_are_read_to_the_end() {
    for names in [
        ["speech/mp3.mp3", "speech/mp3.mp3"],
        ["speech/vbr-without-header.mp3", "speech/mp3.mp3"],
        ["speech/opus.opus", "speech/vorbis.ogg"],
    ] {
        let apart: f64 = names.iter().map(|name| intact(&data(name), name).duration().as_secs_f64()).sum();
        let joined = intact(&names.map(data).concat(), names[0]).duration().as_secs_f64();
        assert!((joined - apart).abs() < 0.1, "{names:?}: {joined} s, not {apart} s");
    }
}

#[test]
fn an_undecodable_codec_is_named() {
    for (name, codec) in [
        ("ac3.ac3", "(AC-3)"),
        ("ac3.mka", "AC-3"),
        ("amr.3gp", "AMR"),
        ("amr.amr", "(AMR)"),
        ("gsm.wav", "GSM 6.10 in WAV"),
        ("he-aac.m4a", "HE-AAC"),
        ("speex.ogg", "(Speex)"),
        ("surround.opus", "Opus with 6 channels"),
        ("wma.wma", "(WMA)"),
    ] {
        assert_refused(&data(&format!("refused/{name}")), &format!("{codec} is not supported"));
    }
}

#[test]
fn what_is_not_a_recording_is_refused() {
    assert_refused(b"", "0 bytes");
    assert_refused(&[b"RIFX", &ORIGINAL[4..]].concat(), "(RIFX) is not supported");
    assert_refused(b"<!DOCTYPE html><title>404</title>", "(HTML), not audio");
    assert_refused(&ORIGINAL[SAMPLES_AT..], "raw samples");
    // Endless, so this returns only if the refusal comes before the end.
    assert!(read(io::repeat(b'y'), "the pipe").is_err());
}

#[test]
fn invalid_samples_are_refused() {
    let mut wav = data("speech/f32.wav");
    *wav.last_chunk_mut().unwrap() = f32::NAN.to_le_bytes();
    assert_refused(&wav, "NaN");
}

#[test]
fn a_header_above_the_limit_is_refused_without_its_sound() {
    let thirteen_hours = 13 * 3600 * 16_000;
    let wav = with_lengths(&ORIGINAL, 2 * thirteen_hours + 36, 2 * thirteen_hours);
    assert_refused(&wav, "limit of 12 hours");

    let mut flac = data("speech/flac.flac");
    let sample_count_at = 22;
    flac[sample_count_at..][..4].copy_from_slice(&thirteen_hours.to_be_bytes());
    assert_refused(&flac, "limit of 12 hours");
}

#[test]
fn a_file_cut_in_its_sound_gives_the_rest_and_says_so() {
    for name in ["8000-s16.wav", "flac.flac", "mp3.mp3", "opus.webm"] {
        let bytes = data(&format!("speech/{name}"));
        for result in both_ways(&bytes[..bytes.len() / 2]) {
            let Decoded { audio, damage } = result.expect(name);
            assert!(audio.duration().as_millis() > 300, "{name}: {audio:?}");
            assert!(matches!(damage, Some(Damage::Incomplete { .. })), "{name}: {damage:?}");
        }
    }
}

#[test]
fn a_file_cut_before_its_sound_or_index_is_not_taken_for_silence() {
    assert_refused(&ORIGINAL[..30], "cut short");
    assert_refused(&ORIGINAL[..SAMPLES_AT], "holds 0.0 s");
    assert_refused(&data("speech/flac.flac")[..data("empty/empty.flac").len()], "cut short");
    assert_refused(&data("speech/vorbis.ogg")[..1000], "cut short");
    assert_refused(&data("speech/index-last.m4a")[..4000], "index");
    assert_refused(&data("speech/index-first.m4a")[..4000], "cut short");
}

#[test]
fn damaged_packets_are_skipped_and_counted() {
    let mut m4a = data("speech/index-first.m4a");
    m4a[6000..7000].fill(0x20);
    let Decoded { audio, damage } = piped(&m4a).unwrap();
    assert!(audio.duration().as_millis() > 1500, "{audio:?}");
    assert!(matches!(damage, Some(Damage::BadPackets(_))), "{damage:?}");

    m4a[3000..].fill(0x20);
    assert_refused(&m4a, "most of its sound cannot be decoded");
}

#[test]
fn a_container_that_breaks_midway_gives_its_start_and_says_so() {
    let mut webm = data("speech/media-recorder.webm");
    let middle = webm.len() / 2;
    webm[middle..].fill(0);
    let Decoded { audio, damage } = piped(&webm).unwrap();
    assert!(audio.duration().as_millis() > 300, "{audio:?}");
    assert!(matches!(damage, Some(Damage::UnreadableAfter(_))), "{damage:?}");
}

#[test]
fn an_error_is_one_line_with_the_file_and_the_cause() {
    for (path, name, cause) in [
        (data_path("no\nsuch.wav"), "no\\nsuch.wav", "No such file"),
        (data_path("speech"), "speech", "directory"),
        (data_path("refused/amr.amr"), "amr.amr", "AMR"),
    ] {
        let message = open(&path).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(cause), "{message}");
        assert_eq!(message.lines().count(), 1, "{message}");
    }
}
