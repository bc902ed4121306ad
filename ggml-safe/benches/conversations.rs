//! Long conversations, many conversations and many models in one budget. bench/compare.py runs it beside the peers.
//!
//! usage: conversations MODE DEVICE BUDGET_MIB MODEL...
//! Each mode prints one JSON object. A budget of 0 means the default. The model may have random weights.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use ggml_safe::serde_json::{Value, json};
use ggml_safe::{
    Chat, ChatOptions, Context, ContextOptions, GIB, Gpu, GpuBuilder, Llama, LlamaOptions, MIB, Resident, Sampling,
    Token,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const CONVERSATIONS: usize = 8;

fn tokens(count: usize) -> Vec<Token> {
    (0..count).map(|position| (300 + position * 7 % 200) as Token).collect()
}

/// A token for each word, and no beginning in common with another seed's.
fn text(seed: usize, words: usize) -> String {
    (0..words).map(|index| format!(" {}", char::from(b'a' + ((seed + index) % 26) as u8))).collect()
}

fn milliseconds<T>(work: impl FnOnce() -> ggml_safe::Result<T>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

fn sized(llama: &Llama, size: u32) -> Result<Context> {
    Ok(llama.context(ContextOptions { size: Some(size), ..ContextOptions::default() })?)
}

/// The time for each of these tokens.
fn generate(context: &mut Context, count: usize) -> Result<f64> {
    Ok(milliseconds(|| tokens(count).into_iter().try_for_each(|token| context.evaluate(&[token]).map(drop)))?
        / count as f64)
}

fn start_chat(llama: &Llama, max_tokens: usize) -> Result<Chat> {
    let ends = (0..llama.vocabulary().size() as Token).filter(|&token| llama.vocabulary().is_end(token));
    let sampling =
        Sampling { logit_bias: ends.map(|token| (token, f32::NEG_INFINITY)).collect(), ..Sampling::greedy() };
    Ok(llama.chat(ChatOptions { sampling, max_tokens: Some(max_tokens), ..ChatOptions::default() })?)
}

fn spilled(context: &Context) -> u64 {
    context.footprint().spilled + context.model().footprint().spilled
}

/// Generation after 1024 tokens, in a small context and a large one that take turns.
fn sizes(llama: &Llama) -> Result<Value> {
    let (mut contexts, mut times) = ([sized(llama, 4096)?, sized(llama, 131_072)?], [Vec::new(), Vec::new()]);
    for round in 0..10 {
        for (context, times) in contexts.iter_mut().zip(&mut times) {
            context.truncate(if round == 0 { 0 } else { 1023 });
            context.evaluate(&tokens(1024 - context.tokens().len()))?;
            times.extend(Some(generate(context, 64)?).filter(|_| round > 0));
        }
    }
    Ok(json!({"small": times[0], "large": times[1]}))
}

/// One conversation, with the times for a token of prompt and of generation on the way to each length.
fn growth(llama: &Llama) -> Result<Value> {
    let (mut context, mut stages) = (sized(llama, 32_768)?, Vec::new());
    for length in [1024, 4096, 8192, 16_384, 32_000] {
        let count = length - context.tokens().len();
        let prompt = milliseconds(|| context.evaluate(&tokens(count)).map(drop))? / count as f64;
        generate(&mut context, 3)?;
        let (token, logits) = (generate(&mut context, 8)?, context.logits().ok_or("there are no logits")?);
        let logits = xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(logits));
        stages.push(
            json!({"length": length, "prompt": prompt, "token": token, "logits": logits, "spilled": spilled(&context)}),
        );
    }
    Ok(json!({"stages": stages}))
}

/// The time in which conversations of 512 tokens, each on a thread, all get 256 more.
fn together(llama: &Llama) -> Result<Value> {
    let (barrier, mut rounds) = (Barrier::new(CONVERSATIONS), Vec::new());
    let mut chats = (0..CONVERSATIONS).map(|_| start_chat(llama, 300)).collect::<Result<Vec<_>>>()?;
    let talk = |index, chat: &mut Chat| -> Result<(Instant, Instant)> {
        chat.set_messages(Vec::new());
        let mut reply = chat.reply(&text(index, 490)).expect("the others wait for this one");
        barrier.wait();
        let start = Instant::now();
        (0..=256).for_each(|_| drop(reply.step().expect("it has not ended").expect("the others wait for this one")));
        let end = Instant::now();
        barrier.wait();
        Ok((start, end))
    };
    let mut most_spilled = 0;
    for _ in 0..4 {
        let spans = thread::scope(|scope| {
            let threads = Vec::from_iter(
                chats.iter_mut().enumerate().map(|(index, chat)| scope.spawn(move || talk(index, chat))),
            );
            threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect::<Result<Vec<_>>>()
        })?;
        let (start, end) = (spans.iter().map(|span| span.0).min(), spans.iter().map(|span| span.1).max());
        rounds.extend(end.zip(start).map(|(end, start)| (end - start).as_secs_f64() * 1e3));
        most_spilled = most_spilled.max(spilled(chats[0].context()));
    }
    Ok(json!({"rounds": rounds[1..], "spilled": most_spilled}))
}

/// Conversations of 3,800 tokens in turn: the time to the first token, and that for the whole turn of one token.
fn turns(llama: &Llama) -> Result<Value> {
    let mut chats = (0..CONVERSATIONS).map(|_| start_chat(llama, 1)).collect::<Result<Vec<_>>>()?;
    let (mut first_tokens, mut whole, mut evaluated) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..4 {
        for (index, chat) in chats.iter_mut().enumerate() {
            let (question, start) = (text(index, if round == 0 { 3780 } else { 12 }), Instant::now());
            let mut reply = chat.reply(&question)?;
            reply.step().transpose()?;
            first_tokens.push(start.elapsed().as_secs_f64() * 1e3);
            evaluated.push(reply.info().prompt_tokens_evaluated);
            drop(reply);
            whole.push(start.elapsed().as_secs_f64() * 1e3);
        }
    }
    let warm = CONVERSATIONS..;
    Ok(json!({"first_token": first_tokens[warm.clone()], "whole": whole[warm.clone()], "evaluated": evaluated[warm]}))
}

/// Models in turn, each reading 32 tokens. A switch counts as one from the file if its model had less than a tenth in RAM.
fn models(gpu: &Gpu, paths: &[String]) -> Result<Value> {
    let (mut contexts, mut loads, mut most_ram) = (Vec::new(), Vec::new(), 0);
    for path in paths {
        let start = Instant::now();
        contexts.push(Llama::load(gpu, path, LlamaOptions::default())?.context(ContextOptions::default())?);
        loads.push(start.elapsed().as_secs_f64() * 1e3);
    }
    let (mut from_file, mut from_ram) = (Vec::new(), Vec::new());
    // In a cycle through all of them no copy survives until its model's next turn, so two then take turns alone.
    for (round, count) in [[contexts.len(); 4], [2; 4]].concat().into_iter().enumerate() {
        for context in contexts.iter_mut().take(count) {
            let model = context.model().footprint();
            let time = milliseconds(|| context.evaluate(&tokens(32)).map(drop))?;
            generate(context, 32)?;
            most_ram = most_ram.max(gpu.status().host);
            from_file.extend((round > 0 && model.host < model.allocated.weights / 10).then_some(time));
            from_ram.extend((round > 0 && model.host > model.allocated.weights * 9 / 10).then_some(time));
        }
    }
    Ok(json!({"loads": loads, "from_file": from_file, "from_ram": from_ram, "ram": most_ram}))
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [mode, device, budget, paths @ ..] = &arguments[..] else {
        return Err("usage: conversations MODE DEVICE BUDGET_MIB MODEL...".into());
    };
    let (builder, budget) = (Gpu::builder().device(device.parse()?), budget.parse::<u64>()? * MIB);
    let builder: GpuBuilder = if budget > 0 { builder.budget(budget) } else { builder };
    let gpu = if mode == "models" { builder.host_budget(12 * GIB) } else { builder }.build()?;
    let load = |gpu_layers| Llama::load(&gpu, paths.first().map_or("", String::as_str), LlamaOptions { gpu_layers });
    let mut figures = match mode.split_once(':').unwrap_or((mode, "")) {
        ("sizes", _) => sizes(&load(None)?)?,
        ("growth", layers) => growth(&load(layers.parse().ok())?)?,
        ("together", _) => together(&load(None)?)?,
        ("turns", _) => turns(&load(None)?)?,
        ("models", _) => models(&gpu, paths)?,
        _ => return Err("the modes are sizes, growth, growth:GPU_LAYERS, together, turns and models".into()),
    };
    figures["peak"] = gpu.status().peak.into();
    println!("{figures}");
    Ok(())
}
