//! Answers spoken questions within a memory budget.
//!
//! usage: voice DEVICE BUDGET_MIB WHISPER LLM RECORDING...
//! Each recording is a 16 kHz, 16-bit mono WAV file with a plain header.

use std::time::Duration;

use ggml_safe::{Audio, ChatOptions, Gpu, Llama, LlamaOptions, MIB, Resident, Whisper, WhisperOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [device, budget, whisper, llm, recordings @ ..] = &arguments[..] else {
        return Err("usage: voice DEVICE BUDGET_MIB WHISPER LLM RECORDING...".into());
    };
    let gpu = Gpu::builder()
        .device(device.parse()?)
        .budget(budget.parse::<u64>()? * MIB)
        .release_after(Duration::from_secs(30))
        .on_switch(|switch| eprintln!("[{} MiB to {}]", switch.bytes_in / MIB, switch.to))
        .build()?;

    let mut whisper = Whisper::load(&gpu, whisper, WhisperOptions::default())?;
    let plan = Llama::fit(&gpu, llm, &LlamaOptions::default(), &Default::default())?;
    let options = ChatOptions { context: plan.context, max_tokens: Some(40), ..ChatOptions::default() };
    let mut chat = Llama::load(&gpu, llm, plan.model)?.chat(options)?;

    for recording in recordings {
        whisper.prefetch();
        let bytes = std::fs::read(recording)?;
        let pairs = bytes.as_chunks().0.iter().skip(22);
        let samples: Vec<_> = pairs.map(|pair| f32::from(i16::from_le_bytes(*pair)) / 32768.0).collect();

        let heard = whisper.transcribe(&Audio::new(&samples, 16_000, 1)?)?;
        println!("> {}", heard.text());
        for piece in chat.reply(heard.text())? {
            print!("{}", piece?);
        }
        println!();
    }
    Ok(())
}
