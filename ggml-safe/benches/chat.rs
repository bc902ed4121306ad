//! What sampling, parsing and a schema cost in generation, as shares of the speed of bare evaluation.
//!
//! usage: cargo bench -p ggml-safe --features cuda,llama --bench chat -- DEVICE MODEL TOKENS...
//! The model may have random weights. Its end token is ruled out, so that each reply has the length given.

use std::time::Instant;

use ggml_safe::serde_json::{Value, json};
use ggml_safe::{
    ContextOptions, Gpu, Llama, LlamaOptions, Message, Reasoning, ReplyOptions, ResponderOptions, Role, Sampling, Stop,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The sides take turns in stretches this long, since a shared machine's speed drifts by more than they differ.
const STRETCH: usize = 50;

/// Most of such an answer is keys, punctuation and short values, where few tokens are allowed.
fn schema() -> Value {
    let properties = json!({
        "name": {"type": "string", "maxLength": 24},
        "kind": {"enum": ["river", "lake", "canal"]},
        "length": {"type": "number", "minimum": 0, "maximum": 7000},
        "code": {"type": "string", "pattern": "^[A-Z]{2}-\\d{3}$"},
        "navigable": {"type": "boolean"},
    });
    let item = json!({"type": "object", "properties": properties, "required": ["name", "kind", "length", "code", "navigable"]});
    json!({"type": "array", "items": item, "minItems": 100_000})
}

/// The seconds that each stretch takes: bare, streamed, and under the schema.
fn measure(llama: &Llama, tokens: usize) -> Result<Vec<[f64; 3]>> {
    let context = ContextOptions { size: Some(tokens as u32 + 256), ..ContextOptions::default() };
    let template = Some(include_str!("chat.jinja").to_owned());
    // With different options each has a cache to itself, as bare evaluation has.
    let responder = |batch| {
        llama.responder(ResponderOptions {
            context: ContextOptions { batch, ..context.clone() },
            template: template.clone(),
        })
    };
    let ends = (0..llama.vocabulary().size() as u32).filter(|&token| llama.vocabulary().is_end(token));
    let sampling = Sampling {
        seed: Some(1),
        logit_bias: ends.map(|token| (token, f32::NEG_INFINITY)).collect(),
        ..Sampling::default()
    };
    let free = ReplyOptions { sampling, ..ReplyOptions::default() };
    let constrained = ReplyOptions { schema: Some(schema()), reasoning: Reasoning::Off, ..free.clone() };

    let question = [Message::new(Role::User, "List some waters.")];
    let (mut bare, mut first, mut second) = (llama.context(context.clone())?, responder(None)?, responder(Some(512))?);
    bare.evaluate(&first.prompt_for(&question, &free)?)?;
    let mut replies = [first.respond(&question, &free)?, second.respond(&question, &constrained)?];
    let mut stretches = Vec::new();
    for stretch in 0..tokens / STRETCH {
        let mut seconds = [0.0; 3];
        for side in (0..3).map(|turn| (turn + stretch) % 3) {
            let start = Instant::now();
            for step in 0..STRETCH {
                match side {
                    0 => drop(bare.evaluate(&[300 + step as u32])?),
                    _ => drop(replies[side - 1].step_events().transpose()?),
                }
            }
            seconds[side] = start.elapsed().as_secs_f64();
        }
        stretches.push(seconds);
    }
    assert!(replies.iter().all(|reply| reply.info().stop == Stop::Cancelled), "a reply ended early");
    Ok(stretches)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [device, model, lengths @ ..] = &arguments[..] else {
        return Err("usage: chat DEVICE MODEL TOKENS...".into());
    };
    let llama = Llama::load(&Gpu::builder().device(device.parse()?).build()?, model, LlamaOptions::default())?;
    measure(&llama, STRETCH)?;
    for tokens in lengths {
        let stretches = measure(&llama, tokens.parse()?)?;
        for (part, stretches) in [("all", &stretches[..]), ("the last tenth", &stretches[stretches.len() * 9 / 10..])] {
            let total = |side: usize| stretches.iter().map(|seconds| seconds[side]).sum::<f64>();
            let share = |side: usize, of: usize| {
                let mut shares: Vec<_> = stretches.iter().map(|seconds| seconds[of] / seconds[side]).collect();
                shares.sort_by(f64::total_cmp);
                format!(
                    "{:.3} (quartiles {:.3} and {:.3})",
                    total(of) / total(side),
                    shares[shares.len() / 4],
                    shares[shares.len() * 3 / 4]
                )
            };
            let micros = [0, 1, 2].map(|side| (total(side) * 1e6) as usize / (stretches.len() * STRETCH));
            println!(
                "{tokens} tokens, {part}: streamed {} of bare, with a schema {} of streamed; {micros:?} µs a token",
                share(1, 0),
                share(2, 1)
            );
        }
    }
    Ok(())
}
