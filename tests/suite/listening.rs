//! Sound that comes in pieces: the listener, and the commands on top of it.

use std::io::Write;
use std::ops::ControlFlow;
use std::process::Stdio;
use std::time::Duration;

use ggml_safe::{Error, Heard, Listener, MIB, Resident, TranscribeOptions, Transcript, Whisper};
use serde_json::Value;

use crate::assert_fails;
use crate::command::{toy_talk, with_input};
use crate::support::sound::{SECOND, wav};
use crate::support::{self, audio, builder, command, gpu, load_whisper, samples, synthetic, wait_until};

const PAUSE: Option<Duration> = Some(Duration::from_millis(800));

fn toy() -> Whisper {
    load_whisper(&gpu(), synthetic("whisper-toy"))
}

/// The three samples, which start at 2, 10 and 16 seconds.
fn three_utterances() -> Vec<f32> {
    let mut sound = Vec::new();
    for (name, start) in [("turn-1", 2), ("turn-2", 10), ("turn-3", 16)] {
        sound.resize(start * SECOND, 0.0);
        sound.extend(samples(name));
    }
    sound
}

/// All that is reported, apart from the progress.
fn play(mut listener: Listener<'_>, sound: &[f32], mut piece: impl FnMut() -> usize) -> Vec<Heard> {
    let (mut all, mut rest) = (Vec::new(), sound);
    let mut report = |heard| {
        all.extend(Some(heard).filter(|heard| !matches!(heard, Heard::Progress(_))));
        ControlFlow::Continue(())
    };
    while let Some(piece) = rest.split_off(..piece().min(rest.len())).filter(|piece| !piece.is_empty()) {
        listener.push(piece, 16_000, 1, &mut report).unwrap();
    }
    listener.finish(report).unwrap();
    all
}

#[test]
fn each_utterance_has_a_start_segments_and_an_end_wherever_the_pieces_are_cut() {
    let (mut whisper, sound, mut random) = (toy(), three_utterances(), fastrand::Rng::with_seed(1));
    let [mut whole, in_pieces] = [sound.len(), 700].map(|most| {
        let mut listener = whisper.listen(&TranscribeOptions::default()).unwrap();
        listener.set_pause(PAUSE);
        play(listener, &sound, || random.usize(most / 2..most) + most / 2)
    });
    assert_eq!(whole, in_pieces);
    whole.dedup_by(|one, other| matches!((one, other), (Heard::Segment(_), Heard::Segment(_))));
    assert_eq!(whole.len(), 9, "{whole:?}");
    for (events, (start, end)) in whole.chunks(3).zip([(2.1, 5.7), (10.1, 11.9), (16.1, 18.5)]) {
        let [Heard::SpeechStart(from), Heard::Segment(_), Heard::UtteranceEnd(to)] = events else {
            panic!("{events:?}")
        };
        assert!((from.as_secs_f32() - start).abs() < 0.2 && (to.as_secs_f32() - end).abs() < 0.2, "{events:?}");
    }
}

#[test]
fn partial_text_comes_during_speech_and_changes_no_segment() {
    let (mut whisper, sound) = (toy(), samples("turn-1").repeat(3));
    let [plain, mut guessed] = [None, Some(Duration::from_secs(1))].map(|interval| {
        let mut listener = whisper.listen(&TranscribeOptions::default()).unwrap();
        listener.set_pause(PAUSE);
        listener.set_partials(interval);
        play(listener, &sound, || 320)
    });
    assert!(matches!(&guessed[1], Heard::Partial(text) if text.starts_with("a b c")), "{guessed:?}");
    guessed.retain(|heard| !matches!(heard, Heard::Partial(_)));
    assert_eq!(guessed, plain);
}

#[test]
fn the_start_of_speech_fetches_the_model_and_silence_does_not() {
    let gpu = gpu();
    let mut whisper = load_whisper(&gpu, synthetic("whisper-toy"));
    let mut listener = whisper.listen(&TranscribeOptions::default()).unwrap();
    gpu.release().unwrap();
    listener.push(&[0.0; 5 * SECOND], 16_000, 1, |_| ControlFlow::Continue(())).unwrap();
    assert_eq!(gpu.status().held, 0);
    listener.push(&samples("turn-1")[..SECOND], 16_000, 1, |_| ControlFlow::Continue(())).unwrap();
    drop(listener);
    wait_until(|| whisper.footprint().resident >= whisper.footprint().allocated.weights);
}

#[test]
fn cancelling_keeps_the_finished_segments_and_later_sound_keeps_its_times() {
    let (mut whisper, mut starts) = (toy(), Vec::new());
    let mut listener = whisper.listen(&TranscribeOptions::default()).unwrap();
    listener.set_pause(PAUSE);
    let mut report = |heard| match heard {
        Heard::SpeechStart(time) if time.as_secs() == 10 => ControlFlow::Break(()),
        Heard::Segment(segment) => {
            starts.push(segment.start.as_secs());
            ControlFlow::Continue(())
        }
        _ => ControlFlow::Continue(()),
    };
    assert_fails!(listener.push(&three_utterances()[..16 * SECOND], 16_000, 1, &mut report), Error::Cancelled);
    assert_fails!(listener.push(&[f32::NAN], 16_000, 1, &mut report), Error::InvalidArgument(_));
    listener.push(&samples("turn-3"), 16_000, 1, &mut report).and_then(|()| listener.finish(report)).unwrap();
    assert!(matches!(starts[..], [0..=2, .., 16]), "{starts:?}");
}

#[test]
fn windows_are_batched_as_far_as_the_budget_allows_and_give_their_memory_back() {
    let long = audio(&samples("turn-1").repeat(30));
    let run = |gpu: ggml_safe::Gpu| -> (Transcript, u64) {
        let (mut whisper, mut seen) = (load_whisper(&gpu, synthetic("whisper-toy")), Vec::new());
        let before = whisper.footprint().allocated.state;
        let transcript = whisper.transcribe_with(&long, &TranscribeOptions::default(), |done| {
            seen.push(done);
            ControlFlow::Continue(())
        });
        assert!(seen.is_sorted() && seen[0] < 0.01 && seen.last() == Some(&1.0), "{seen:?}");
        assert_eq!(whisper.footprint().allocated.state, before);
        (transcript.unwrap(), whisper.footprint().allocated.total())
    };
    let (batched, needed) = run(gpu());
    let (alone, _) = run(builder().budget(support::budget_with(needed + MIB)).build().unwrap());
    assert!(batched.segments().len() >= 4 && batched.text() == alone.text(), "{batched:?}");
}

#[test]
fn transcribe_goes_on_after_a_bad_file_and_fails_at_the_end() {
    let mut transcribe = command("transcribe");
    transcribe.args(["--whisper", "synthetic:whisper-toy", "--format", "json", "--translate", "--prompt", "- x"]);
    let output =
        transcribe.args(["samples/word.wav", "Cargo.toml", "missing.wav", "samples/word.wav"]).output().unwrap();
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let failed = Vec::from_iter(lines.map(|line| line.unwrap()["error"].is_string()));
    assert_eq!((&failed[..], output.status.code()), (&[false, true, true, false][..], Some(1)));
}

fn stops(output: &[u8]) -> Vec<String> {
    let turns = serde_json::Deserializer::from_slice(output).into_iter::<Value>();
    turns.map(|turn| turn.unwrap()["stop"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_piped_recording_is_cut_into_turns_that_do_not_interrupt_each_other() {
    let talk = |sound: &[f32]| stops(&with_input(toy_talk().args(["--json", "-"]), &wav(sound)).stdout);
    assert_eq!(talk(&three_utterances()), ["max_tokens"; 3]);
    assert_eq!(talk(&[0.0; SECOND]), ["no_speech"]);
}

#[test]
fn a_source_that_stalls_has_ended_its_utterance() {
    let mut talk = toy_talk().args(["--json", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    talk.stdin.as_ref().unwrap().write_all(&wav(&samples("turn-2"))).unwrap();
    let first = serde_json::Deserializer::from_reader(talk.stdout.take().unwrap()).into_iter::<Value>().next();
    assert!(first.unwrap().unwrap()["stop"] == "max_tokens" && talk.wait().unwrap().success());
}

#[test]
fn speaking_again_stops_the_reply() {
    let endless = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&endless, r#"{"type": "array", "items": {"const": 1}, "minItems": 100000}"#).unwrap();
    let mut talk = command("talk");
    talk.args(["--whisper", "synthetic:whisper-toy", "--llm", "synthetic:llama-toy", "--json", "-"]);
    let mut talk =
        talk.arg("--schema").arg(endless.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (talk.stdin.take().unwrap(), talk.stdout.take().unwrap());
    std::thread::spawn(move || {
        let sound = wav(&[samples("turn-2"), vec![0.0; 2 * SECOND]].concat().repeat(15));
        support::sound::in_real_time(&sound, |piece| input.write_all(piece).is_ok());
    });
    let first: Value = serde_json::Deserializer::from_reader(output).into_iter().next().unwrap().unwrap();
    talk.kill().and_then(|()| talk.wait()).unwrap();
    assert_eq!(first["stop"], "cancelled", "{first}");
}
