//! Conversations in real time, through a pipe and through a virtual microphone.

use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;

use serde_json::Value;

use super::words;
use crate::support::sound::{self, SECOND};
use crate::support::{self, command, samples};

fn talk() -> Command {
    let mut talk = command("talk");
    talk.args([
        "--device",
        &support::device().to_string(),
        "--llm",
        "synthetic:llama-toy",
        "--max-tokens",
        "2",
        "--json",
    ]);
    talk.args(["--keep-alive", "300ms", "--whisper"]).arg(super::whisper()).stdout(Stdio::piped());
    talk
}

/// Three utterances in a quiet room, and a long silence in which the last can be answered.
fn conversation() -> Vec<f32> {
    let said = ["turn-1", "turn-2", "word"].map(|name| [sound::hiss(4, 0.0005), samples(name)].concat()).concat();
    [said, vec![0.0; 60 * SECOND]].concat()
}

fn assert_three_turns(mut talk: std::process::Child) {
    let turns = serde_json::Deserializer::from_reader(talk.stdout.take().unwrap()).into_iter::<Value>();
    let turns = Vec::from_iter(turns.take(3).map(Result::unwrap));
    talk.kill().and_then(|()| talk.wait()).unwrap();
    let said = Vec::from_iter(turns.iter().map(|turn| words(turn["transcript"].as_str().unwrap())));
    assert_eq!(said, ["my favorite color is green please remember it", "what is my favorite color", "yes"]);
    let came_back =
        |turn: &Value| turn["switches"].as_array().unwrap().iter().any(|switch| switch["bytes_in"].as_u64() > Some(0));
    assert!(turns[1..].iter().any(came_back), "the device was never released: {turns:?}");
}

#[test]
fn a_pipe_gives_a_turn_for_each_utterance_with_its_first_word_after_a_release() {
    let mut talk = talk().arg("-").stdin(Stdio::piped()).spawn().unwrap();
    let mut input = talk.stdin.take().unwrap();
    thread::spawn(move || sound::in_real_time(&sound::wav(&conversation()), |piece| input.write_all(piece).is_ok()));
    assert_three_turns(talk);
}

/// ALSA's `file` plugin records from one file, and copies what it has given to another. That is a pipe here, which sets
/// the pace.
#[cfg(feature = "mic")]
#[test]
fn a_virtual_microphone_does_the_same() {
    use std::io::Read;

    // From a device that allows anything, cpal asks for two channels of floats at 48 kHz.
    const SCALE: usize = 2 * 3;
    let folder = tempfile::tempdir().unwrap();
    let (recording, configuration) = (folder.path().join("sound"), folder.path().join("alsa.conf"));
    let sound = Vec::from_iter(conversation().into_iter().flat_map(|sample| [sample.to_le_bytes(); SCALE]).flatten());
    let device = format!("pcm.!default {{ type file slave.pcm {{ type null }} file 0 infile {recording:?} }}");
    std::fs::write(recording, sound).and_then(|()| std::fs::write(&configuration, device)).unwrap();

    let (mut given, copy) = std::io::pipe().unwrap();
    let talk = talk().arg("--mic").env("ALSA_CONFIG_PATH", configuration).stdin(copy).spawn().unwrap();
    let mut take = move |piece: &[u8]| given.read_exact(&mut vec![0; 2 * SCALE * piece.len()]).is_ok();
    thread::spawn(move || {
        // The clock starts with the first sound.
        take(&[0]);
        sound::in_real_time(&sound::pcm(&conversation()), take);
    });
    assert_three_turns(talk);
}
