//! Limits, clients that go away, idling and stopping.

use std::io::Read;
use std::time::Duration;

use ggml_safe::MIB;
use serde_json::json;

use super::wire::Socket;
use super::{Running, answer, chunks, joined, refusal};
use crate::catalog::toy;
use crate::support::{builder, card, wait_until};

/// A reply that would take hours.
fn endless(is_streamed: bool) -> String {
    let prompts = vec!["a"; 2000];
    json!({"model": "llama", "prompt": prompts, "n": 16, "max_tokens": 1000, "logprobs": 20, "stream": is_streamed})
        .to_string()
}

#[test]
fn a_client_that_goes_away_cancels_its_work() {
    let mut offer = toy("llama");
    offer.context.size = Some(100_000);
    let (server, long) =
        (Running::of(vec![offer]), json!({"model": "llama", "input": " a".repeat(99_000)}).to_string());
    for (path, body) in [("completions", endless(true)), ("completions", endless(false)), ("embeddings", long)] {
        let mut socket = Socket::to(server.address);
        socket.post(path, body.len(), &body);
        wait_until(|| server.report().active_requests == 1 && server.report().models[0].loaded);
        drop(socket);
        wait_until(|| server.report().active_requests == 0);
    }
}

#[test]
fn slow_clients_are_dropped() {
    let offers = vec![toy("llama"), toy("whisper")];
    // Every chunk has the model's name, so this one soon fills the connection's buffers.
    let long_name = "a".repeat(500_000);
    let server = Running::start(builder(), offers, |settings| {
        settings.limits.patience = Duration::from_millis(500);
        settings.models.entry("llama".to_owned()).or_default().aliases = vec![long_name.clone()];
    });
    assert_eq!(Socket::to(server.address).write("GET /hea").line(), "");
    assert!(Socket::to(server.address).post("embeddings", 9, "{").line().contains(" 408 "));
    assert_eq!(Socket::to(server.wyoming.unwrap()).speak("word").receive().1["code"], "too_slow");

    let (mut unread, body) = (Socket::to(server.address), endless(true).replace("llama", &long_name));
    assert!(unread.post("completions", body.len(), &body).line().contains(" 200 "));
    wait_until(|| {
        super::client()
            .get(format!("http://{}/status", server.address))
            .send()
            .unwrap()
            .text()
            .unwrap()
            .contains("\"active_requests\":0")
    });
}

#[test]
fn too_much_is_refused_at_once() {
    let server = Running::start(builder(), vec![toy("llama")], |settings| {
        let limits = &mut settings.limits;
        (limits.requests, limits.connections, limits.json_body, limits.all_bodies) = (2, 8, 1000, 1500);
    });
    assert!(Socket::to(server.address).post("embeddings", 1001, "").line().contains(" 413 "));
    let unannounced = reqwest::blocking::Body::new(std::io::repeat(b' ').take(1001));
    assert_eq!(refusal(server.post("embeddings").body(unannounced)).0, 413);

    // Its bytes are few, and its values would take much more.
    assert_eq!(refusal(server.post("embeddings").body("[1, 2, 3, 4]")).0, 429);

    let mut waiting = Vec::from_iter((0..2).map(|_| Socket::to(server.address)));
    waiting.iter_mut().for_each(|socket| _ = socket.post("embeddings", 1000, ""));
    wait_until(|| server.report().active_requests == 2);
    assert_eq!(refusal(server.chat("llama", json!({}))).1["code"], "server_busy");

    waiting.extend((0..8).map(|_| Socket::to(server.address)));
    assert!(Socket::to(server.address).line().contains(" 429 "));
}

#[test]
fn polling_lets_the_card_go_and_the_conversation_stays_cached() {
    let offers = vec![toy("llama"), toy("whisper")];
    let server = Running::start(builder().release_after(Duration::from_millis(300)), offers, |_| ());
    let poll = || {
        for path in ["/health", "/metrics", "/status", "/v1/models"] {
            assert_eq!(server.get(path).send().unwrap().status(), 200);
        }
        assert_eq!(Socket::to(server.wyoming.unwrap()).send("describe", json!({}), &[]).receive().0, "info");
    };
    poll();
    assert!(!card::is_awake(&server.gpu));
    answer(server.upload(&std::fs::read("samples/word.wav").unwrap(), &[("model", "whisper")]));
    let first = answer(server.chat("llama", json!({"max_tokens": 8})));
    wait_until(|| (poll(), !server.report().awake).1);
    (0..20).for_each(|_| poll());
    let held = card::held(&server.gpu);
    println!("after the keep-alive the card holds {} MiB", held / MIB);
    assert!(held <= 16 * MIB && !card::is_awake(&server.gpu));

    let usage = &answer(server.chat("llama", json!({"max_tokens": 8})))["usage"];
    assert_eq!(usage["prompt_tokens_details"]["cached_tokens"], first["usage"]["prompt_tokens"].as_u64().unwrap() - 1);
    assert_eq!(server.report().switches[0].to, "llama context");
    let metrics = server.get("/metrics").send().unwrap().text().unwrap();
    assert!(metrics.contains("ggml_turns_tokens_total{model=\"llama\",kind=\"generated\"} 16\n"), "{metrics}");
}

#[test]
fn stopping_finishes_what_has_begun() {
    let mut server = Running::of(vec![toy("llama"), toy("whisper")]);
    let stream = server.chat("llama", json!({"stream": true, "max_tokens": 200})).send().unwrap();
    let (mut speaking, _idle) = (Socket::to(server.wyoming.unwrap()), Socket::to(server.wyoming.unwrap()));
    speaking.speak("word").send("ping", json!({}), &[]).receive();
    server.stop = None;
    wait_until(|| std::net::TcpStream::connect(server.address).is_err());
    assert_eq!(speaking.send("audio-stop", json!({}), &[]).receive().0, "transcript");
    assert_eq!(joined(&chunks(stream), "/choices/0/finish_reason"), "length");
    assert!(server.drain());
}
