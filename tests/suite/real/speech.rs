//! What whisper hears in recordings as people have them.

use std::fs;
use std::ops::ControlFlow;
use std::process::Command;

use ggml_safe::TranscribeOptions;

use super::words;
use crate::command::with_input;
use crate::support::{self, audio, command, gpu, json_lines, load_whisper, printed, samples};

const QUESTION: &str = "what is my favorite color";
const SECOND: usize = 16_000;

fn transcribe() -> Command {
    let mut transcribe = command("transcribe");
    transcribe.args(["--device", &support::device().to_string(), "--whisper"]).arg(super::whisper());
    transcribe
}

fn files_in(folder: &str) -> Vec<std::path::PathBuf> {
    fs::read_dir(format!("tests/data/audio/{folder}")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn every_form_of_one_utterance_gives_the_same_words() {
    let folder = tempfile::tempdir().unwrap();
    let (mut files, misnamed) = (files_in("speech"), folder.path().join("ma café note.WAV"));
    fs::copy("tests/data/audio/speech/opus.webm", &misnamed).unwrap();
    files.push(misnamed);
    let results = json_lines(transcribe().args(["--format", "json"]).args(&files));
    assert_eq!(results.len(), files.len());
    for result in results {
        assert_eq!(
            (&*words(result["transcript"].as_str().unwrap()), &result["language"]),
            (QUESTION, &"en".into()),
            "{result}"
        );
    }
}

#[test]
fn a_piped_recording_becomes_subtitles() {
    let piped = fs::read("tests/data/audio/speech/piped-sox.wav").unwrap();
    for (format, start) in [("srt", "1\n00:00:00,000 --> 00:00:0"), ("vtt", "WEBVTT\n\n00:00:00.000 --> 00:00:0")] {
        let text = printed(with_input(transcribe().args(["--format", format, "-"]), &piped));
        assert!(text.starts_with(start) && words(&text).contains(QUESTION), "{text}");
    }
    let empty = files_in("empty");
    assert_eq!(printed(transcribe().args(&empty).output().unwrap()), "\n".repeat(empty.len()));
}

#[test]
fn silence_noise_and_clicks_add_no_words_and_a_short_word_is_heard() {
    let mut whisper = load_whisper(&gpu(), super::whisper());
    let mut hear = |parts: &[&[f32]]| words(whisper.transcribe(&audio(&parts.concat())).unwrap().text());
    let (mut random, mut level) = (fastrand::Rng::with_seed(1), 0.0);
    // Rumble, hiss and mains hum.
    let mut room_tone = |index: usize| {
        level = 0.98 * level + 0.004 * (random.f32() - 0.5);
        level + 0.002 * (random.f32() - 0.5) + 0.003 * (index as f32 * 0.0196).sin()
    };
    let room: Vec<_> = (0..40 * SECOND).map(&mut room_tone).collect();
    let swelling: Vec<_> = room[..8 * SECOND]
        .iter()
        .zip(0..)
        .map(|(sample, index)| sample * (2.0 + (index as f32 / 9000.0).sin()))
        .collect();
    let (silence, click, question) = (vec![0.0; 40 * SECOND], [0.8, -0.8].repeat(400), samples("turn-2"));

    assert_eq!([hear(&[&silence]), hear(&[&room]), hear(&[&swelling]), hear(&[&click])], ["", "", "", ""]);
    assert_eq!(hear(&[&room[..SECOND], &click, &room[..SECOND]]), "");
    assert_eq!(hear(&[&silence[..SECOND], &room[..3 * SECOND]]), "");
    assert_eq!(hear(&[&samples("word")]), "yes");
    assert_eq!([hear(&[&question, &silence]), hear(&[&question, &room]), hear(&[&silence, &question])], [QUESTION; 3]);
    assert_eq!(hear(&[&question.iter().map(|sample| sample / 100.0).collect::<Vec<_>>()]), QUESTION);
}

#[test]
fn speech_after_a_long_pause_keeps_its_words_and_its_time() {
    let mut whisper = load_whisper(&gpu(), super::whisper());
    let recording = audio(&[samples("turn-2"), vec![0.0; 68 * SECOND], samples("turn-1")].concat());
    let options =
        TranscribeOptions { beams: Some(2), prompt: Some("Colors.".to_owned()), ..TranscribeOptions::default() };
    let transcript = whisper.transcribe_with(&recording, &options, |_| ControlFlow::Continue(())).unwrap();
    assert_eq!(words(transcript.text()), format!("{QUESTION} my favorite color is green please remember it"));
    assert!(transcript.segments().last().unwrap().end.as_secs() >= 70, "{transcript:?}");
}

#[test]
fn a_recording_of_several_windows_reports_its_progress() {
    let (mut whisper, mut seen) = (load_whisper(&gpu(), super::whisper()), Vec::new());
    let speech = ["turn-1", "turn-2", "turn-3"].map(samples).concat().repeat(5);
    let progress = |done| {
        seen.push(done);
        ControlFlow::Continue(())
    };
    let transcript = whisper.transcribe_with(&audio(&speech), &TranscribeOptions::default(), progress).unwrap();
    assert!(seen.is_sorted() && seen.last() > Some(&0.5), "{seen:?}");
    assert!(transcript.segments().last().unwrap().end.as_secs() > 35, "{transcript:?}");
}

#[test]
fn a_prompt_is_split_into_words_as_gpt_2_splits_it() {
    let (whisper, mut tokens) = (load_whisper(&gpu(), super::whisper()), [0; 32]);
    // SAFETY: the context is alive, the output has the length given, and each token is the model's own.
    let pieces: Vec<_> = unsafe {
        let (context, _) = whisper.as_ptrs();
        let count =
            ggml_safe::sys::whisper_tokenize(context, c"It's  20 green!? 'll\n".as_ptr(), tokens.as_mut_ptr(), 32);
        let piece =
            |&token| std::ffi::CStr::from_ptr(ggml_safe::sys::whisper_token_to_str(context, token)).to_str().unwrap();
        tokens[..count as usize].iter().map(piece).collect()
    };
    assert_eq!(pieces, ["It", "'s", " ", " 20", " green", "!?", " '", "ll", "\n"]);
}
