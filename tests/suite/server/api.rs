//! What requests give, and which are refused.

use std::fs;

use ggml_safe::{ReplyOptions, Tool};
use serde_json::{Value, json};

use super::wire::Socket;
use super::{Running, answer, chunks, joined, refusal, saying};
use crate::catalog::toy;
use crate::support::{builder, wait_until};
use crate::tools::{call, weather};

#[test]
fn reasoning_text_and_calls_are_the_same_streamed_and_whole() {
    let output = format!(
        "<think>Both.</think>Wait…{}{}",
        call("weather", r#"{"city": "Oslo"}"#),
        call("weather", r#"{"city": "Rome"}"#)
    );
    let (_folder, offer) =
        saying("model", &output, &ReplyOptions { tools: vec![weather()], ..ReplyOptions::default() });
    let (server, Tool { name, description, parameters }) = (Running::of(vec![offer]), weather());
    let tools =
        json!([{"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}]);

    let whole = answer(server.chat("model", json!({"tools": tools, "user": "someone", "seed": -1, "stop": null})));
    let (message, calls) = (&whole["choices"][0]["message"], &whole["choices"][0]["message"]["tool_calls"]);
    assert_eq!(
        [&message["reasoning_content"], &message["content"], &whole["choices"][0]["finish_reason"]],
        ["Both.", "Wait…", "tool_calls"]
    );
    assert_eq!(calls[1]["function"], json!({"name": "weather", "arguments": r#"{"city": "Rome"}"#}));

    let fields = json!({"tools": tools, "stream": true, "stream_options": {"include_usage": true}, "logprobs": true});
    let stream = chunks(server.chat("model", fields).send().unwrap());
    let parts = ["role", "reasoning_content", "content", "tool_calls/0/function/arguments"];
    assert_eq!(
        parts.map(|part| joined(&stream, &format!("/choices/0/delta/{part}"))),
        ["assistant", "Both.", "Wait…", r#"{"city": "Oslo"}{"city": "Rome"}"#]
    );
    assert_eq!(joined(&stream, "/choices/0/logprobs/content/0/token"), output);
    let usage = &stream.last().unwrap()["usage"];
    assert_eq!(usage["total_tokens"], whole["usage"]["total_tokens"]);
    assert_eq!(usage["prompt_tokens_details"]["cached_tokens"], usage["prompt_tokens"].as_u64().unwrap() - 1);
}

#[test]
fn a_request_comes_before_the_settings_and_each_choice_has_its_own_draws() {
    let server = Running::start(builder(), vec![toy("llama")], |settings| {
        let model = settings.models.entry("llama".to_owned()).or_default();
        (model.aliases, model.max_tokens, model.tuning.top_k) = (vec!["gpt-4o".to_owned()], Some(6), Some(1));
    });
    let texts = |top_k: Value| {
        let reply = answer(server.chat("gpt-4o", json!({"n": 2, "temperature": 2, "seed": 1, "top_k": top_k})));
        assert_eq!((&reply["usage"]["completion_tokens"], &reply["choices"][1]["index"]), (&json!(12), &json!(1)));
        [0, 1].map(|index| reply["choices"][index]["message"]["content"].clone())
    };
    let (greedy, drawn) = (texts(Value::Null), texts(json!(-1)));
    assert!(greedy[0] == greedy[1] && drawn[0] != drawn[1] && drawn == texts(json!(0)));
}

#[test]
fn whatever_cannot_be_honoured_is_refused_by_name() {
    let server = Running::of(vec![toy("llama"), toy("whisper")]);
    let image =
        json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "http://localhost/a.png"}}]}]);
    for (fields, status, cause) in [
        (json!({"model": "../llama"}), 404, "there is no model"),
        (json!({"model": "hf:owner/repo"}), 404, "there is no model"),
        (json!({"model": "whisper-1"}), 400, "is a speech model"),
        (json!({"mirostat": 2}), 400, "mirostat"),
        (json!({"modalities": ["audio"]}), 400, "modalities"),
        (json!({"n": 17}), 400, "n must be"),
        (json!({"temperature": "hot"}), 400, "temperature: invalid type"),
        (json!({"top_p": 2, "stream": true}), 400, "top_p is 2"),
        (json!({"top_logprobs": 2}), 400, "needs logprobs"),
        (json!({"logit_bias": {"99999999": 1}}), 400, "outside the vocabulary"),
        (json!({"reasoning_effort": "high"}), 400, "no reasoning efforts"),
        (json!({"messages": null}), 400, "messages is missing"),
        (json!({"messages": []}), 400, "no messages"),
        (json!({"messages": [{"role": "robot", "content": ""}]}), 400, "messages[0].role"),
        (json!({"messages": image}), 400, "image_url"),
        (json!({"messages": [{"role": "user", "content": "a ".repeat(2000)}], "stream": true}), 400, "do not fit"),
        (json!({"tools": [{"type": "function", "function": {"name": "f"}}]}), 400, "no place for tools"),
        (
            json!({"response_format": {"type": "json_schema", "json_schema": {"type": "array"}}}),
            400,
            "schema is missing",
        ),
        (json!({"response_format": {"type": "text", "schema": {}}}), 400, "unknown field"),
        (json!({"tools": [{"type": "function", "function": {"name": "f", "input_schema": {}}}]}), 400, "input_schema"),
        (json!({"messages": [{"role": "user", "content": "", "images": ["aGk="]}]}), 400, "images"),
        (json!({"chat_template_kwargs": {"messages": []}}), 400, "cannot be set"),
        (json!({"metadata": vec![[0]; 300_000]}), 413, "JSON values"),
        (json!({"response_format": {"type": "xml"}}), 400, "response_format"),
    ] {
        let refused = refusal(server.chat("llama", fields));
        assert!(refused.0 == status && refused.1["message"].as_str().unwrap().contains(cause), "{cause}: {refused:?}");
    }
    let wav = fs::read("samples/word.wav").unwrap();
    for (request, status, cause) in [
        (server.post("chat/completions").body("{"), 400, "not a JSON object"),
        (server.get("/v1/chat/completions"), 405, "does not take GET"),
        (server.get("/models"), 404, "under /v1"),
        (server.post("completions").json(&json!({"model": "llama", "prompt": "a", "suffix": "b"})), 400, "suffix"),
        (server.post("embeddings").json(&json!({"model": "llama", "input": [], "dimensions": 1})), 400, "no tokens"),
        (
            server.post("embeddings").json(&json!({"model": "llama", "input": "a", "dimensions": 99999})),
            400,
            "dimensions",
        ),
        (server.post("audio/translations").json(&json!({})), 400, "multipart"),
        (server.upload(b"%PDF-1.4", &[("model", "whisper")]), 400, "not audio"),
        (server.upload(&wav, &[("model", "whisper"), ("language", "elvish")]), 400, "unknown language"),
        (server.upload(&wav, &[("model", "whisper"), ("temperature", "7")]), 400, "temperature is 7"),
        (
            server.upload(&wav, &[("model", "whisper"), ("timestamp_granularities[]", "word")]),
            400,
            "need the response_format verbose_json",
        ),
    ] {
        let refused = refusal(request);
        assert!(refused.0 == status && refused.1["message"].as_str().unwrap().contains(cause), "{cause}: {refused:?}");
    }
}

#[test]
fn a_broken_model_harms_no_other_and_its_path_stays_private() {
    let (folder, broken) = saying("broken", "Hello", &ReplyOptions::default());
    fs::write(broken.path(), "GGUF").unwrap();
    let server = Running::of(vec![broken, toy("llama")]);
    let (status, error) = refusal(server.chat("broken", json!({})));
    assert!(status == 500 && !error.to_string().contains(folder.path().to_str().unwrap()), "{error}");
    answer(server.chat("llama", json!({"max_tokens": 1})));
}

#[test]
fn wyoming_fetches_the_model_before_the_speech_ends_and_hears_what_an_upload_does() {
    let server = Running::of(vec![toy("whisper")]);
    let mut socket = Socket::to(server.wyoming.unwrap());
    socket.send("transcribe", json!({"language": "en-GB", "context": {"id": 7}}), &[]).send(
        "new-event",
        json!({}),
        b"?",
    );
    wait_until(|| server.report().models[0].gpu_bytes > 0);
    let (kind, heard) = socket.speak("turn-1").send("audio-stop", json!({}), &[]).receive();
    let uploaded =
        answer(server.upload(&fs::read("samples/turn-1.wav").unwrap(), &[("model", "whisper-1"), ("prompt", "")]));
    assert!(
        kind == "transcript" && heard["text"] == uploaded["text"] && heard["text"] != "" && heard["context"]["id"] == 7
    );

    for bad in [
        r#"{"type": "audio-chunk", "payload_length": 99999999999}"#,
        r#"{"type": "transcribe", "data": {"name": "x"}}"#,
        "POST / HTTP/1.1",
    ] {
        let mut socket = Socket::to(server.wyoming.unwrap());
        assert_eq!((socket.write(format!("{bad}\n")).receive().0, socket.line()), ("error".to_owned(), String::new()));
    }
}
