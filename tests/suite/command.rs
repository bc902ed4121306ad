//! The command, on synthetic models.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use ggml_safe::gguf::{Gguf, GgufWriter};
use ggml_safe::{Llama, LlamaOptions};
use serde_json::Value;

use crate::support::{self, Models, command, json_lines, printed, synthetic};

pub fn on_toys(subcommand: &str, llm: &Path) -> Command {
    let mut command = command(subcommand);
    command.args(["--whisper", "synthetic:whisper-toy", "--device", &support::device().to_string(), "--llm"]).arg(llm);
    command
}

pub fn toy_talk() -> Command {
    let mut talk = on_toys("talk", &synthetic("llama-toy"));
    talk.args(["--temperature", "0", "--max-tokens", "12"]);
    talk
}

pub fn with_input(command: &mut Command, input: &[u8]) -> Output {
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The program may rightly stop reading.
    let _ = process.stdin.take().unwrap().write_all(input);
    process.wait_with_output().unwrap()
}

/// The last line of standard error must name the cause.
#[track_caller]
pub fn assert_refused(command: &mut Command, cause: &str) {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{error}");
    assert!(
        error.lines().any(|line| line.starts_with("error: ") && line.contains(cause)),
        "expected {cause:?} in {error}"
    );
}

/// Copies the toy model's metadata and the tensors that `edit` gives back.
pub fn rewrite_toy(path: &Path, set: impl FnOnce(&mut GgufWriter), edit: impl Fn(usize) -> bool) {
    let (source, mut file) = (Gguf::open(synthetic("llama-toy")).unwrap(), GgufWriter::new());
    source.keys().for_each(|key| file.set(&key, source.value(&key).unwrap()).unwrap());
    set(&mut file);
    for (_, tensor) in source.tensors().iter().enumerate().filter(|(index, _)| edit(*index)) {
        file.add_tensor(&tensor.name, tensor.dtype, &tensor.shape).unwrap();
    }
    file.write(path, |tensor| source.read_tensor(&tensor.name)).unwrap();
}

#[test]
fn talk_reports_each_turn_and_its_switches_as_json() {
    let models = Models::toys();
    let (expected, _) = models.reference(true);
    let context = support::batched(models.context, 64);
    let llm = Llama::estimate(&support::gpu(), &models.llm, &LlamaOptions::default(), &context).unwrap();
    let budget = support::budget_with(llm.device.total());
    let mut talk = toy_talk();
    talk.args(["--json", "--gpu-layers", "all", "--batch", "64", "--ctx", &models.context.to_string()]);
    talk.args(["--vram", &format!("{}K", budget.div_ceil(1024))]);
    let turns = json_lines(talk.args(["samples/turn-1.wav", "samples/turn-2.wav"]));
    assert_eq!(turns.len(), 2);
    for (turn, expected) in turns.iter().zip(&expected) {
        assert_eq!(
            (&turn["transcript"], &turn["reply"]),
            (&expected.transcript.as_str().into(), &expected.reply.as_str().into())
        );
        assert_eq!(
            (&turn["prompt_tokens_evaluated"], &turn["stop"]),
            (&expected.evaluated.into(), &"max_tokens".into())
        );
        assert!(turn["peak_vram_bytes"].as_u64().unwrap() <= budget);
        let switch = &turn["switches"][0];
        assert!(switch["to"].is_string() && switch["ms"].is_f64(), "{switch}");
        assert!(switch["bytes_in"].is_u64() && switch["bytes_out"].is_u64(), "{switch}");
    }
}

#[test]
fn talk_follows_lines_and_goes_on_after_a_bad_one_and_after_idling() {
    let input = "\u{FEFF}Hello\r\n\r\n./missing.wav\nsamples/word.wav\ntests/data/audio/empty/empty.wav\nBye";
    let output = with_input(toy_talk().args(["--json", "--keep-alive", "0s"]), input.as_bytes());
    let turns: Vec<Value> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect();
    let said: Vec<_> = turns.iter().map(|turn| turn["transcript"].as_str().unwrap()).collect();
    assert!(matches!(said[..], ["Hello", "", heard, "", "Bye"] if heard.starts_with("a b c")), "{said:?}");
    assert_eq!((&turns[3]["stop"], &turns[3]["prompt_tokens"]), (&"no_speech".into(), &0.into()));
    assert!(turns[1]["stop"] == "failed" && turns[1]["error"].as_str().unwrap().contains("missing.wav"));
    assert!(turns[4]["prompt_tokens_evaluated"].as_u64() < turns[4]["prompt_tokens"].as_u64());
    assert!(String::from_utf8_lossy(&output.stderr).contains("missing.wav") && !output.status.success());
}

#[test]
fn ctrl_c_stops_a_reply_and_keeps_the_session() {
    let folder = tempfile::tempdir().unwrap();
    let (session, mut talk) = (folder.path().join("chat"), on_toys("talk", &synthetic("llama-toy")));
    talk.args(["--temperature", "0", "--ctx", "100000", "--session"]).arg(&session);
    let mut process = talk.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    process.stdin.as_mut().unwrap().write_all(b"Hello\n").unwrap();
    process.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    // SAFETY: the process is our child, and has not been waited for.
    unsafe { libc::kill(process.id() as i32, libc::SIGINT) };
    let output = process.wait_with_output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("stopped"), "{output:?}");

    let output = with_input(toy_talk().arg("--json").arg("--session").arg(&session), b"More\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("resumed 2 messages\n"));
    let turn: Value = serde_json::from_str(&printed(output)).unwrap();
    assert!(turn["prompt_tokens_evaluated"].as_u64() < turn["prompt_tokens"].as_u64());
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let mut process = toy_talk().arg("samples/word.wav").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(process.stdout.take());
    let notes: Vec<_> = BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap).collect();
    assert!(
        process.wait().unwrap().success() && !notes.iter().any(|note| note.contains("error") || note.contains("panic")),
        "{notes:?}"
    );
}

#[test]
fn a_model_cannot_send_escape_sequences_to_the_terminal() {
    let folder = tempfile::tempdir().unwrap();
    let (path, source) = (folder.path().join("model.gguf"), Gguf::open(synthetic("llama-toy")).unwrap());
    let tokens: Vec<String> = source.get("tokenizer.ggml.tokens").unwrap().unwrap();
    let tokens: Vec<_> = tokens.iter().map(|token| token.replace("▁w", "\u{1B}[2J\u{9B}\r\u{7}")).collect();
    rewrite_toy(&path, |file| file.set("tokenizer.ggml.tokens", tokens).unwrap(), |_| true);
    for (format, sign) in [(None, "[2J"), (Some("--json"), "\\u001b[2J\\u009b")] {
        let text = printed(with_input(
            on_toys("talk", &path).args(["--max-tokens", "20", "--seed", "1"]).args(format),
            b"Hello\n",
        ));
        assert!(
            text.contains(sign) && !text.contains(|letter: char| letter.is_control() && !"\n\t".contains(letter)),
            "{text:?}"
        );
    }
}

#[test]
fn a_model_with_no_template_can_be_given_one() {
    let folder = tempfile::tempdir().unwrap();
    let (path, template) = (folder.path().join("model.gguf"), folder.path().join("template.jinja"));
    rewrite_toy(&path, |file| file.set("tokenizer.chat_template", "").unwrap(), |_| true);
    assert_refused(&mut on_toys("talk", &path), "--chat-template");
    fs::write(&template, "\u{FEFF}{{ messages[-1].content }}\r\n").unwrap();
    let output = with_input(
        on_toys("talk", &path).args(["--json", "--max-tokens", "1", "--chat-template"]).arg(&template),
        b"a b\n",
    );
    assert_eq!(serde_json::from_str::<Value>(&printed(output)).unwrap()["prompt_tokens"], 3);
}

#[test]
fn a_split_model_loads_from_its_first_part_only() {
    let folder = tempfile::tempdir().unwrap();
    let parts = [1, 2].map(|part| folder.path().join(format!("toy-0000{part}-of-00002.gguf")));
    let count = Gguf::open(synthetic("llama-toy")).unwrap().tensors().len();
    for (path, part) in parts.iter().zip(0..) {
        let set = |file: &mut GgufWriter| {
            file.set("split.no", part as u16)
                .and(file.set("split.count", 2_u16))
                .and(file.set("split.tensors.count", count as i32))
                .unwrap();
        };
        rewrite_toy(path, set, |index| index % 2 == part);
    }
    let reply = |path: &Path| {
        printed(with_input(on_toys("talk", path).args(["--temperature", "0", "--max-tokens", "8"]), b"Hello\n"))
    };
    assert_eq!(reply(&parts[0]), reply(&synthetic("llama-toy")));
    let weights = |path: &Path| json_lines(on_toys("estimate", path).arg("--json"))[0]["llm"]["weights_bytes"].clone();
    assert_eq!(weights(&parts[0]), weights(&synthetic("llama-toy")));

    assert_refused(&mut on_toys("talk", &parts[1]), "toy-00001-of-00002.gguf");
    fs::remove_file(&parts[1]).unwrap();
    assert_refused(&mut on_toys("talk", &parts[0]), "toy-00002-of-00002.gguf");
}

#[test]
fn errors_name_their_cause() {
    assert_refused(toy_talk().arg("no such.wav"), "no such.wav");
    assert_refused(toy_talk().arg("samples/README.md"), "README.md");
    assert_refused(toy_talk().args(["--vram", "6"]), "6G");
    assert_refused(toy_talk().args(["--vram", "1M"]), "the budget leaves");
    assert_refused(toy_talk().args(["--session", "samples/word.wav"]), "not a saved conversation");
    assert_refused(toy_talk().args(["--language", "xx", "samples/word.wav"]), "unknown language");
    assert_refused(command("talk").args(["--device", "cuda99"]), "cuda99");
    assert_refused(command("bench").args(["--device", "cpu", "--vram", "1G"]), "leave out --vram");
}

#[test]
fn estimate_gives_the_parts_the_plan_and_where_the_work_runs() {
    let estimate = || on_toys("estimate", &synthetic("llama-toy"));
    let figures = &json_lines(estimate().args(["--json", "--ctx", "512"]))[0];
    let part = |model: &str, part: &str| figures[model][format!("{part}_bytes")].as_u64().unwrap();
    let parts = ["whisper", "llm"].map(|model| ["weights", "state", "compute", "pools"].map(|name| part(model, name)));
    assert!(parts.as_flattened().iter().all(|&bytes| bytes > 0));
    assert_eq!(
        figures["peak_vram_bytes"],
        parts.as_flattened().iter().sum::<u64>() + figures["context_bytes"].as_u64().unwrap()
    );
    assert_eq!(figures["plan"]["ctx"], 512);
    let text = printed(estimate().args(["--gpu-layers", "2"]).output().unwrap());
    assert!(text.contains("2 of 7 layers") && text.contains("generation runs 5 layers on the CPU"), "{text}");
}

#[test]
fn the_cache_type_and_the_budget_of_ram_are_options() {
    let per_thousand = |name: &str| {
        let figures = json_lines(on_toys("estimate", &synthetic("llama-1b")).args(["--json", "--cache-type", name]));
        figures[0]["plan"]["bytes_per_1000_tokens"].as_u64().unwrap()
    };
    assert!(per_thousand(" Q4_0") < per_thousand("q8_0") && per_thousand("q8_0") < per_thousand("F16"));
    assert_refused(toy_talk().args(["--cache-type", "q3"]), "use f16, q8_0 or q4_0");

    let replies = |options: &[&str]| {
        let turns =
            json_lines(toy_talk().arg("--json").args(options).args(["samples/turn-1.wav", "samples/turn-2.wav"]));
        turns.iter().map(|turn| turn["reply"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(replies(&["--ram", "64M"]), replies(&[]));
}

#[test]
fn bench_compares_a_budget_with_the_resident_run() {
    let mut bench = on_toys("bench", &synthetic("moe-toy"));
    let report = &json_lines(bench.args(["--json", "--rounds", "2", "--history", "16", "--generate", "4"]))[0];
    let run = &report["budgets"][0];
    assert!(run["logits_identical"] == true && run["shortfall_bytes"].as_u64() > Some(0), "{report}");
    assert!(
        run["peak_vram_bytes"].as_u64() <= run["budget_bytes"].as_u64() && report["resident"]["bytes_in"] == 0,
        "{report}"
    );
}

#[test]
fn devices_version_and_help_say_what_this_build_is() {
    let devices = json_lines(command("devices").arg("--json")).remove(0);
    let named = |name: &str| devices.as_array().unwrap().iter().find(|device| device["name"] == name).unwrap();
    assert!(
        named("cpu")["cpu_features"].is_array() && named(&support::device().to_string())["virtual_memory"].is_boolean()
    );
    let version = printed(command("--version").output().unwrap());
    assert!(version.contains("llama-cpp-sys-4") && version.contains("paged-buffers"), "{version}");
    assert!(printed(command("talk").arg("--help").output().unwrap()).contains("Examples:"));
}
