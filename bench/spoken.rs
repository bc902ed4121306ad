//! A spoken turn through Wyoming and OpenAI's API, against the same turn in the library. bench/compare.py runs it.
//!
//! usage: spoken DEVICE BUDGET_MIB WHISPER LLM RECORDING.wav
//! It prints the times from the end of the speech to the first token. The two ways alternate, on the same models.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ggml_safe::catalog::{Catalog, Offer};
use ggml_safe::{Audio, Gpu, MIB, Message, ReplyOptions, Role, TranscribeOptions};
use ggml_server::{Monitor, Server, Settings};
use serde_json::{Value, json};

const ROUNDS: usize = 15;
/// The person is still talking, and whisper is fetched meanwhile.
const SPEAKING: Duration = Duration::from_millis(300);

fn go_on(_: f32) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

/// About 1024 tokens of history, and a question that no earlier round has asked.
fn messages(round: usize, heard: &str) -> [Message; 2] {
    [Message::new(Role::System, " a".repeat(1000)), Message::new(Role::User, format!("{round} {heard}"))]
}

fn in_library(catalog: &Catalog, audio: &Audio, round: usize) -> Result<Duration> {
    let (whisper, llm) = catalog.get("whisper").zip(catalog.get("llm")).context("they were offered")?;
    whisper.prepare_to_transcribe(go_on)?;
    std::thread::sleep(SPEAKING);
    let start = Instant::now();
    let heard = whisper.transcribe(audio, &TranscribeOptions::default(), go_on)?;
    let options = ReplyOptions { max_tokens: Some(4), ..ReplyOptions::default() };
    Ok(llm.respond(&messages(round, heard.text()), &options, go_on, |mut reply| {
        let time = reply.step().transpose().map(|_| start.elapsed());
        reply.finish().and(time)
    })?)
}

fn over_network(
    [http, wyoming]: [SocketAddr; 2],
    client: &reqwest::blocking::Client,
    sound: &[u8],
    round: usize,
) -> Result<Duration> {
    let mut socket = TcpStream::connect(wyoming)?;
    socket.set_nodelay(true)?;
    for chunk in sound.chunks(2048) {
        let format = json!({"rate": 16000, "width": 2, "channels": 1});
        let header = json!({"type": "audio-chunk", "data": format, "payload_length": chunk.len()});
        socket.write_all(&[format!("{header}\n").as_bytes(), chunk].concat())?;
    }
    std::thread::sleep(SPEAKING);
    let start = Instant::now();
    socket.write_all(b"{\"type\": \"audio-stop\"}\n")?;
    let mut events = serde_json::Deserializer::from_reader(BufReader::new(socket)).into_iter::<Value>();
    let heard = events.nth(1).context("there is no transcript")??;
    let messages = messages(round, heard["text"].as_str().context("there is no transcript")?);
    let body = json!({"model": "llm", "messages": messages, "stream": true, "max_tokens": 4});
    let mut stream = BufReader::new(
        client.post(format!("http://{http}/v1/chat/completions")).json(&body).send()?.error_for_status()?,
    );
    stream.skip_until(b'\n')?;
    let time = start.elapsed();
    stream.read_to_end(&mut Vec::new())?;
    Ok(time)
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    let [device, budget, whisper, llm, recording] = &arguments[..] else {
        bail!("usage: spoken DEVICE BUDGET_MIB WHISPER LLM RECORDING.wav");
    };
    let gpu = Gpu::builder().device(device.parse()?).budget(budget.parse::<u64>()? * MIB).build()?;
    let catalog = Catalog::new(&gpu, [Offer::new("whisper", whisper)?, Offer::new("llm", llm)?])?;
    let audio = ggml_audio::open(recording)?.audio;
    let sound = Vec::from_iter(audio.samples().iter().flat_map(|sample| ((sample * 32768.0) as i16).to_le_bytes()));

    let (runtime, mut settings) = (tokio::runtime::Runtime::new()?, Settings::default());
    settings.listen.set_port(0);
    settings.wyoming = Some(settings.listen);
    let server = runtime.block_on(Server::bind(catalog.clone(), Monitor::default(), settings))?;
    let addresses = [server.address()?, server.wyoming_address()?.context("it was asked for")?];
    runtime.spawn(server.run(std::future::pending()));

    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let (mut library, mut network) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS + 2 {
        library.push(in_library(&catalog, &audio, 2 * round)?.as_secs_f64() * 1e3);
        network.push(over_network(addresses, &client, &sound, 2 * round + 1)?.as_secs_f64() * 1e3);
    }
    println!("{}", json!({"library": library[2..], "network": network[2..]}));
    Ok(())
}
