//! Many clients at once, some of which misbehave, on a device that fails now and then.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, thread};

use ggml_safe::sim::Faults;
use ggml_safe::{Device, MIB, ReplyOptions};
use reqwest::blocking::{RequestBuilder, Response};
use serde_json::{Value, json};

use super::wire::Socket;
use super::{Running, answer, chunks, joined, refusal, saying};
use crate::catalog::toy;
use crate::support::{budget_with, builder, device, difference, wait_until};

const SCRIPTED: [&str; 2] = ["first", "second"];
const RANDOM: [&str; 3] = ["llama", "hybrid", "window"];
const CONVERSATIONS: usize = 6;

struct Soak {
    server: Running,
    /// The likeliest first token of each conversation on each model with random weights. It shows a wrong cache.
    likeliest: Vec<Vec<Value>>,
    embedding: Vec<f32>,
    transcript: Value,
    outcomes: Mutex<BTreeMap<&'static str, usize>>,
}

fn conversation(server: &Running, model: &str, index: usize) -> RequestBuilder {
    let messages = json!([{"role": "system", "content": "Be brief. ".repeat(4)}, {"role": "user", "content": format!("{index} ").repeat(4 + index)}]);
    server.chat(model, json!({"messages": messages, "max_tokens": 3, "logprobs": true, "top_logprobs": 5}))
}

fn first_tokens(reply: &Value) -> Vec<Value> {
    let top = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"].as_array().unwrap();
    top.iter().map(|token| token["bytes"].clone()).collect()
}

fn embed(server: &Running) -> RequestBuilder {
    server.post("embeddings").json(&json!({"model": "llama", "input": "A short text."}))
}

fn vector(reply: &Value) -> Vec<f32> {
    serde_json::from_value(reply["data"][0]["embedding"].clone()).unwrap()
}

fn upload(server: &Running) -> RequestBuilder {
    server.upload(&fs::read("samples/word.wav").unwrap(), &[("model", "whisper-1")])
}

/// The only proper error for a good request is a failed allocation.
fn out_of_memory(error: &Value) -> &'static str {
    assert!(error["code"] == "out_of_memory" && device() == Device::Sim, "{error}");
    "out of memory"
}

fn checked(request: RequestBuilder, check: impl FnOnce(Response) -> &'static str) -> &'static str {
    let response = request.send().unwrap();
    if response.status() == 200 { check(response) } else { out_of_memory(&response.json::<Value>().unwrap()["error"]) }
}

fn right(request: RequestBuilder, is_right: impl FnOnce(&Value) -> bool) -> &'static str {
    checked(request, |response| {
        let reply = response.json().unwrap();
        assert!(is_right(&reply), "{reply}");
        "right"
    })
}

impl Soak {
    fn request(&self, random: &mut fastrand::Rng) -> &'static str {
        let (server, scripted) = (&self.server, SCRIPTED[random.usize(..SCRIPTED.len())]);
        let (model, index, said) =
            (random.usize(..RANDOM.len()), random.usize(..CONVERSATIONS), format!("I am the {scripted}."));
        match random.u8(..100) {
            0..35 => right(conversation(server, RANDOM[model], index), |reply| {
                first_tokens(reply).contains(&self.likeliest[model][index])
            }),
            35..52 => {
                right(server.chat(scripted, json!({})), |reply| reply["choices"][0]["message"]["content"] == said)
            }
            52..70 => checked(server.chat(scripted, json!({"stream": true})), |response| {
                let stream = chunks(response);
                stream.last().unwrap().get("error").map(out_of_memory).unwrap_or_else(|| {
                    assert_eq!(joined(&stream, "/choices/0/delta/content"), said);
                    "right"
                })
            }),
            70..78 => right(embed(server), |reply| difference(&self.embedding, &vector(reply)) < 1e-3),
            78 => right(upload(server), |reply| reply["text"] == self.transcript),
            79 => {
                match Socket::to(server.wyoming.unwrap()).speak("word").send("audio-stop", json!({}), &[]).receive() {
                    (_, heard) if heard["text"] == self.transcript => "right",
                    (_, error) => out_of_memory(&error),
                }
            }
            80..89 => {
                let body = json!({"model": RANDOM[model], "prompt": "a", "max_tokens": 900, "stream": random.bool()})
                    .to_string();
                let mut socket = Socket::to(server.address);
                socket.post("completions", body.len() + usize::from(random.u8(..4) == 0), &body);
                thread::sleep(Duration::from_millis(random.u64(..200)));
                "gone"
            }
            89 => (Socket::to(server.wyoming.unwrap()).speak("word"), "gone").1,
            90..96 => {
                let cut = r#"{"model": "llama", "messages": [{"role": "user", "content": "Hello"}]"#;
                assert_eq!(refusal(server.post("chat/completions").body(&cut[..random.usize(..cut.len())])).0, 400);
                "malformed"
            }
            96..99 => {
                assert!(Socket::to(server.address).post("embeddings", 1 << 30, "{").line().contains(" 413 "));
                "oversized"
            }
            _ => {
                if let Some(simulator) = server.gpu.simulator() {
                    let next = simulator.stats().allocations;
                    simulator.set_faults(Faults {
                        failing_allocations: next..next + random.u64(1..12),
                        ..Faults::default()
                    });
                }
                right(server.get("/status"), |report| report["held_bytes"].as_u64() <= report["budget_bytes"].as_u64())
            }
        }
    }

    /// Ends with an idle release, and returns the process's RAM in KiB, its threads and its descriptors.
    fn round(&self, seed: usize, clients: usize, requests: usize) -> [usize; 3] {
        thread::scope(|scope| {
            for client in 0..clients {
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed((seed * clients + client) as u64);
                    for _ in (client..requests).step_by(clients) {
                        let outcome = self.request(&mut random);
                        *self.outcomes.lock().unwrap().entry(outcome).or_default() += 1;
                    }
                });
            }
        });
        wait_until(|| matches!(self.server.report(), report if report.active_requests == 0 && !report.awake));
        // SAFETY: it takes no pointers. What the allocator keeps for reuse varies from run to run, and is no leak.
        unsafe { libc::malloc_trim(0) };
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let number = |name| status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        [number("VmRSS:"), number("Threads:"), fs::read_dir("/proc/self/fd").unwrap().count()]
    }
}

fn soak(clients: usize, rounds: usize, requests: usize) -> Vec<[usize; 3]> {
    let scripted = SCRIPTED.map(|name| saying(name, &format!("I am the {name}."), &ReplyOptions::default()));
    let offers =
        scripted.iter().map(|(_, offer)| offer.clone()).chain(RANDOM.map(toy)).chain([toy("whisper")]).collect();
    // On CUDA most of that goes to handles, one for each context.
    let budget = budget_with(if device() == Device::Sim { 64 * MIB } else { 1200 * MIB });
    let builder =
        builder().budget(budget).release_after(Duration::from_millis(200)).time_slice(Duration::from_millis(50));
    let server = Running::start(builder, offers, |_| ());
    let likeliest = |model| {
        Vec::from_iter(
            (0..CONVERSATIONS).map(|index| first_tokens(&answer(conversation(&server, model, index))).remove(0)),
        )
    };
    let (likeliest, embedding) = (RANDOM.map(likeliest).to_vec(), vector(&answer(embed(&server))));
    assert!(likeliest.concat().windows(2).any(|pair| pair[0] != pair[1]));
    let soak = Soak {
        transcript: answer(upload(&server))["text"].take(),
        server,
        likeliest,
        embedding,
        outcomes: Mutex::default(),
    };

    let levels = Vec::from_iter((0..rounds).map(|round| soak.round(round, clients, requests / rounds)));
    let (outcomes, gpu) = (soak.outcomes.lock().unwrap(), &soak.server.gpu);
    let peak = gpu.simulator().map_or(gpu.status().peak, |simulator| simulator.stats().peak);
    println!(
        "{outcomes:?}, a peak of {} of {} MiB; KiB, threads and descriptors: {levels:?}",
        peak / MIB,
        budget / MIB
    );
    assert!(peak <= budget && outcomes["right"] > requests * 7 / 10);
    levels
}

#[test]
fn sim_a_short_soak_gives_only_right_replies_and_proper_errors() {
    soak(16, 2, 200);
}

#[test]
#[ignore = "it measures the whole process, so it must run alone"]
fn a_long_soak_leaks_nothing() {
    let levels = soak(64, 10, if device() == Device::Sim { 10_000 } else { 2000 });
    let most = |rounds: &[[usize; 3]], index: usize| rounds.iter().map(|levels| levels[index]).max().unwrap();
    // The client's pool of connections holds a number that varies.
    for (index, slack) in [most(&levels[..5], 0) / 10, 8, 32].into_iter().enumerate() {
        assert!(most(&levels[5..], index) <= most(&levels[..5], index) + slack, "{levels:?}");
    }
}
