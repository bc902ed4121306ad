//! Bad files, samples and options for whisper.

use std::fs;
use std::num::NonZero;
use std::ops::ControlFlow;

use ggml_safe::{Audio, Error, TranscribeOptions, Whisper, WhisperOptions};

use crate::assert_fails;
use crate::support::{audio, gpu, load_whisper, recording, samples, synthetic};

#[test]
fn a_model_cut_anywhere_or_with_a_damaged_header_is_refused() {
    let (gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    let (whole, path) = (fs::read(synthetic("whisper-toy")).unwrap(), folder.path().join("model.bin"));
    let first_tensor = whole.windows(13).position(|name| name == b"encoder.conv1").unwrap() - 24;
    let lengths = [
        0,
        3,
        20,
        50,
        1000,
        70_000,
        first_tensor - 1,
        first_tensor,
        first_tensor + 14,
        whole.len() / 2,
        whole.len() - 1,
    ];
    let cut = lengths.map(|length| whole[..length].to_vec());
    let with = |offset: usize, value: i32| [&whole[..offset], &value.to_le_bytes(), &whole[offset + 4..]].concat();
    let fields = (0..14).map(|field| field * 4).chain([0, 4, 8, 12].map(|field| first_tensor + field));
    for damaged in cut.into_iter().chain(fields.flat_map(|offset| [with(offset, -1), with(offset, 1 << 30)])) {
        fs::write(&path, damaged).unwrap();
        assert_fails!(Whisper::load(&gpu, &path, WhisperOptions::default()), Error::InvalidFile { .. });
    }
    assert_fails!(Whisper::load(&gpu, synthetic("llama-toy"), WhisperOptions::default()), Error::InvalidFile { .. });
    assert_fails!(Whisper::load(&gpu, folder.path().join("missing"), WhisperOptions::default()), Error::Io { .. });
}

#[test]
fn no_samples_or_very_few_give_no_words_and_never_the_previous_ones() {
    let (mut whisper, speech) = (load_whisper(&gpu(), synthetic("whisper-toy")), samples("turn-1"));
    assert!(!whisper.transcribe(&audio(&speech)).unwrap().text().is_empty());
    for length in [0, 1, 200, 800, 1599] {
        assert_eq!(whisper.transcribe(&audio(&speech[8000..][..length])).unwrap(), Default::default());
    }
}

#[test]
fn samples_that_are_not_sound_are_refused() {
    for sample in [f32::NAN, f32::INFINITY, 20_000.0] {
        assert_fails!(Audio::new(&[0.0, sample], 16_000, 1), Error::InvalidArgument(_));
    }
}

#[test]
fn languages_beams_prompts_and_threads_are_checked() {
    let options = WhisperOptions { threads: NonZero::new(1000), ..WhisperOptions::default() };
    let mut whisper = Whisper::load(&gpu(), synthetic("whisper-toy"), options).unwrap();
    let speech = recording("turn-2");
    let mut run = |options| whisper.transcribe_with(&speech, &options, |_| ControlFlow::Continue(()));
    let language = |name: &str| TranscribeOptions { language: Some(name.to_owned()), ..TranscribeOptions::default() };
    let beams = |count| TranscribeOptions { beams: Some(count), ..TranscribeOptions::default() };
    let prompt = |text: String| TranscribeOptions { prompt: Some(text), ..TranscribeOptions::default() };

    for refused in
        [language("xx"), language(""), language("e\0n"), beams(0), beams(9), beams(u32::MAX), prompt("\0".into())]
    {
        assert_fails!(run(refused), Error::InvalidArgument(_));
    }
    let expected = run(TranscribeOptions::default()).unwrap();
    assert!(expected.segments().iter().all(|segment| segment.start <= segment.end && segment.end <= speech.duration()));
    for same in [language("en-US"), language("EN"), language("English"), beams(2)] {
        assert_eq!(run(same).unwrap(), expected);
    }
    assert_fails!(whisper.window(&speech).unwrap().logits_after(&[u32::MAX]), Error::InvalidArgument(_));
    assert_fails!(whisper.window(&speech).unwrap().logits_after(&[1; 449]), Error::ContextFull { .. });
}

#[test]
fn a_prompt_with_long_runs_needs_little_stack() {
    let (mut whisper, speech) = (load_whisper(&gpu(), synthetic("whisper-toy")), recording("word"));
    let prompt = Some(["=", "a", " ", "7", "word "].map(|run| run.repeat(200_000)).concat());
    let options = TranscribeOptions { prompt, ..TranscribeOptions::default() };
    let transcribe = || whisper.transcribe_with(&speech, &options, |_| ControlFlow::Continue(()));
    assert!(crate::support::on_small_stack(transcribe).is_ok());
}
