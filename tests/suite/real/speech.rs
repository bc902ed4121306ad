//! What whisper hears in recordings as people have them.

use std::fs;
use std::ops::ControlFlow;
use std::process::Command;

use ggml_safe::{TranscribeOptions, Transcript, Whisper};

use super::words;
use crate::command::with_input;
use crate::support::sound::{self, SECOND};
use crate::support::{self, audio, command, gpu, json_lines, load_whisper, printed, samples};

const REQUEST: &str = "my favorite color is green please remember it";
const QUESTION: &str = "what is my favorite color";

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
    for (format, start) in [("srt", "1\n00:00:00,"), ("vtt", "WEBVTT\n\n00:00:00.")] {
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
    assert_eq!(words(transcript.text()), format!("{QUESTION} {REQUEST}"));
    assert!(transcript.segments().last().unwrap().end.as_secs() >= 70, "{transcript:?}");
}

fn hear(whisper: &mut Whisper, parts: &[&[f32]], word_times: bool) -> Transcript {
    let options = TranscribeOptions { word_times, ..TranscribeOptions::default() };
    whisper.transcribe_with(&audio(&parts.concat()), &options, |_| ControlFlow::Continue(())).unwrap()
}

#[test]
fn windows_that_are_decoded_together_each_keep_their_own_words() {
    let (mut whisper, mut said) = (load_whisper(&gpu(), super::whisper()), Vec::new());
    for name in ["turn-1", "turn-2", "turn-3"] {
        said.extend([samples(name), sound::music(22)].concat());
    }
    let transcript = hear(&mut whisper, &[&said], false);
    assert!(
        words(transcript.text()).starts_with(&format!("{REQUEST} {QUESTION} can you name a fruit")),
        "{transcript:?}"
    );
}

#[test]
fn a_fan_and_music_give_no_words_and_speech_over_hiss_does() {
    let mut whisper = load_whisper(&gpu(), super::whisper());
    for noise in [sound::fan(8), sound::music(8), sound::typing(8)] {
        assert_eq!(hear(&mut whisper, &[&noise], false), Transcript::default());
    }
    // From across a room, 10 dB above the hiss.
    let (voice, mut mixed) = (sound::dull(&samples("turn-2"), 1500.0), sound::hiss(4, 0.006));
    let level = (voice.iter().map(|sample| sample * sample).sum::<f32>() / voice.len() as f32).sqrt();
    mixed[SECOND..].iter_mut().zip(voice).for_each(|(mixed, sample)| *mixed += sample * 0.02 / level);
    let heard = words(hear(&mut whisper, &[&mixed], false).text());
    assert!(heard.contains("my favorite"), "{heard:?}");
}

#[test]
fn the_language_comes_from_the_speech_and_may_change() {
    let (mut whisper, spanish) = (load_whisper(&gpu(), super::whisper()), samples("spanish"));
    for opening in [sound::music(32), sound::typing(32)] {
        let transcript = hear(&mut whisper, &[&opening, &spanish], true);
        assert!(
            transcript.language() == Some("es") && transcript.segments()[0].start.as_secs() >= 31,
            "{transcript:?}"
        );
    }
    let mixed = hear(&mut whisper, &[&samples("turn-3"), &sound::music(28), &spanish], false);
    let mut languages = Vec::from_iter(mixed.segments().iter().map(|segment| segment.language()));
    languages.dedup();
    assert_eq!(languages, ["en", "es"], "{mixed:?}");
}

#[test]
fn segments_and_words_begin_and_end_with_their_speech() {
    let (mut whisper, room) = (load_whisper(&gpu(), super::whisper()), sound::hiss(7, 0.001));
    let said = ["turn-2", "word", "turn-3"].map(samples);
    for word_times in [false, true] {
        let transcript = hear(&mut whisper, &[&said[0], &room, &said[1], &room, &said[2]], word_times);
        let expected = [(0.1, 1.9, 5), (9.1, 9.5, 1), (16.7, 19.1, 9)];
        assert_eq!(transcript.segments().len(), expected.len(), "{transcript:?}");
        for (segment, (start, end, count)) in transcript.segments().iter().zip(expected) {
            let misses = [segment.start.as_secs_f32() - start, segment.end.as_secs_f32() - end];
            assert!(misses.iter().all(|miss| miss.abs() < 0.3), "{segment:?}");
            assert_eq!(segment.words.len(), if word_times { count } else { 0 }, "{segment:?}");
            assert!(segment.words.is_sorted_by(|word, next| word.end <= next.start));
            assert!(segment.words.iter().all(|word| (0.05..=1.0).contains(&word.confidence())));
        }
    }
}

#[test]
fn our_search_and_spectrogram_give_the_tokens_of_whisper_cpp() {
    let gpu = gpu();
    for flash_attention in [true, false] {
        let options = ggml_safe::WhisperOptions { flash_attention, ..Default::default() };
        let (mut whisper, speech) = (Whisper::load(&gpu, super::whisper(), options).unwrap(), samples("turn-1"));
        let expected = crate::raw_calls::transcribe_raw(&mut whisper, &speech);
        assert_eq!((hear(&mut whisper, &[&speech], true).text(), words(&expected).trim()), (expected.trim(), REQUEST));
    }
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
