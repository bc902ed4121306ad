//! What `talk` reads, and what it reports when that goes wrong.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Output, Stdio};

use serde_json::Value;

use crate::command::{assert_refused, on_toys, rewrite_toy, toy_talk, with_input};
use crate::support::{command, synthetic};

fn field(output: &Output, name: &str) -> Vec<String> {
    let turns = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    turns.map(|turn| turn.unwrap()[name].as_str().unwrap_or_default().to_owned()).collect()
}

fn errors(output: &Output) -> usize {
    String::from_utf8_lossy(&output.stderr).matches("error: ").count()
}

#[test]
fn lines_of_json_can_hold_several_lines_or_a_recording_and_each_gets_an_object() {
    let input =
        [r#"{"text": "one\nsamples/word.wav"}"#, "", "plain", r#"{"text": ""}"#, r#"{"audio": "samples/word.wav"}"#]
            .join("\n");
    let output = with_input(toy_talk().args(["--json", "--json-input"]), input.as_bytes());
    assert_eq!(field(&output, "stop"), ["max_tokens", "failed", "failed", "max_tokens"]);
    assert!(
        field(&output, "transcript")[0] == "one\nsamples/word.wav"
            && field(&output, "transcript")[3].starts_with("a b c")
    );
}

#[test]
fn typed_turns_need_no_whisper_and_a_file_name_can_be_a_message() {
    let mut talk = command("talk");
    talk.args(["--whisper", "synthetic:no-such-model", "--llm", "synthetic:llama-toy", "--max-tokens", "1", "--json"]);
    let output = with_input(&mut talk, b"song.mp3\nsamples/word.wav\nBye\n");
    assert_eq!(field(&output, "transcript"), ["song.mp3", "", "Bye"]);
    assert!(field(&output, "error")[1].contains("no-such-model"));
}

#[test]
fn utf_16_is_read_and_input_that_is_not_text_gets_one_error() {
    let wide: Vec<_> = "\u{FEFF}Grüße\r\n你好\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(field(&with_input(toy_talk().arg("--json"), &wide), "transcript"), ["Grüße", "你好"]);
    for binary in [fs::read("samples/word.wav").unwrap(), wide[2..].to_vec(), vec![0; 1 << 25]] {
        let output = with_input(toy_talk().arg("--json"), &binary);
        assert_eq!(
            (errors(&output), field(&output, "stop"), output.status.code()),
            (1, vec!["failed".to_owned()], Some(1))
        );
    }
    let output = with_input(toy_talk().arg("--json"), ("a".repeat(17 << 20) + "\nBye").as_bytes());
    assert_eq!(field(&output, "transcript"), ["", "Bye"]);
}

#[test]
fn replies_follow_the_schema_in_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("schema.json");
    fs::write(&path, "\u{FEFF}{\"enum\": [\"yes\"]}\r\n").unwrap();
    let output =
        with_input(on_toys("talk", &synthetic("llama-toy")).args(["--json", "--schema"]).arg(&path), b"Well?\n");
    assert_eq!((field(&output, "reply"), field(&output, "stop")), (vec!["\"yes\"".to_owned()], vec!["end".to_owned()]));
    for (text, cause) in [("{", "is not JSON"), (r#"{"type": "text"}"#, "the schema cannot be used")] {
        fs::write(&path, text).unwrap();
        assert_refused(toy_talk().arg("--schema").arg(&path), cause);
    }
    assert_refused(toy_talk().args(["--reasoning", "high"]), "no reasoning efforts");
}

#[test]
fn the_sampling_in_the_models_file_applies() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cold.gguf");
    rewrite_toy(&path, |file| file.set("general.sampling.temp", 0.0_f32).unwrap(), |_| true);
    let reply = |arguments: &[&str]| {
        with_input(on_toys("talk", &path).args(["--max-tokens", "8"]).args(arguments), b"Hi\n").stdout
    };
    assert_eq!(reply(&["--seed", "1"]), reply(&["--seed", "2"]));
    assert_ne!(reply(&["--seed", "1"]), reply(&["--seed", "1", "--temperature", "0.7"]));
}

#[test]
fn a_second_process_is_refused_the_session_that_the_first_is_using() {
    let folder = tempfile::tempdir().unwrap();
    let talk = || {
        let mut talk = toy_talk();
        talk.arg("--session").arg(folder.path().join("chat"));
        talk
    };
    let mut first = talk().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    first.stdin.as_mut().unwrap().write_all(b"a\n").unwrap();
    BufReader::new(first.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    assert_refused(&mut talk(), "another talk is using");
    assert!(first.wait_with_output().unwrap().status.success());
    assert!(String::from_utf8_lossy(&with_input(&mut talk(), b"").stderr).contains("resumed 2 messages"));
}
