//! Times transcriptions. For each recording it prints the milliseconds of each round, a tab and the transcript.
//!
//! usage: timing DEVICE WHISPER ROUNDS LANGUAGE RECORDING...

use std::ops::ControlFlow;
use std::time::Instant;

use anyhow::{Result, bail};
use ggml_safe::{Gpu, TranscribeOptions, Transcript, Whisper, WhisperOptions};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [device, model, rounds, language, paths @ ..] = &arguments[..] else {
        bail!("usage: timing DEVICE WHISPER ROUNDS LANGUAGE RECORDING...");
    };
    let mut whisper =
        Whisper::load(&Gpu::builder().device(device.parse()?).build()?, model, WhisperOptions::default())?;
    let options = TranscribeOptions { language: Some(language.clone()), ..TranscribeOptions::default() };
    for path in paths {
        let (audio, mut transcript) = (ggml_audio::open(path)?.audio, Transcript::default());
        for _ in 0..rounds.parse::<usize>()? {
            let start = Instant::now();
            transcript = whisper.transcribe_with(&audio, &options, |_| ControlFlow::Continue(()))?;
            print!("{:.3} ", start.elapsed().as_secs_f64() * 1e3);
        }
        println!("\t{}", transcript.text());
    }
    Ok(())
}
