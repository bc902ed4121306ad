//! The work that is timed. bench/stock.cpp does the same through the unpatched engines.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use ggml_safe::{
    Audio, ChatOptions, Context, ContextOptions, Gpu, Llama, Message, Plan, Resident, Role, Sampling, Token, Whisper,
};
use serde::Serialize;

use super::Bench;
use super::times::Times;
use crate::size::Size;

const SPEECH: &[u8] = include_bytes!("../../../samples/turn-1.wav");
const WHISPER_TOKENS: usize = 24;
/// Kernels are loaded in the first round, and CUDA graphs captured by the second.
const WARM_UP_ROUNDS: usize = 2;
/// Far shorter than anyone's question, and longer than a switch.
const SPEAKING_TIME: Duration = Duration::from_millis(200);

#[derive(Default, Serialize)]
pub struct Rounds {
    pub whisper_ms: Times,
    pub prompt_ms: Times,
    pub generate_ms: Times,
    /// What the calls reported of waiting for memory.
    pub waited_ms: f64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// A hash of each round's logits.
    #[serde(skip)]
    pub logits: Vec<u64>,
}

#[derive(Default, Serialize)]
pub struct Measurement {
    pub budget_bytes: u64,
    pub reserved_bytes: u64,
    pub peak_vram_bytes: u64,
    /// Whisper's, and the language model's with its context.
    pub model_bytes: [u64; 2],
    /// The RAM that copies of evicted pages take.
    pub host_bytes: u64,
    pub whisper_load_ms: Times,
    pub llm_load_ms: Times,
    pub first_round: Rounds,
    #[serde(flatten)]
    pub rounds: Rounds,
    pub transcribe_ms: Times,
    /// From the end of speech to the first token of the reply, with whisper prefetched.
    pub voice_ms: Times,
    /// A transcription just after generation has stopped, and one that arrives while another thread generates.
    pub transcribe_alone_ms: Times,
    pub transcribe_arriving_ms: Times,
    /// From holding nothing on the device to the logits after a prompt.
    pub wake_ms: Times,
}

#[derive(Default)]
struct Traffic {
    bytes_in: AtomicU64,
    bytes_out: AtomicU64,
    waited_micros: AtomicU64,
}

pub struct Models<'a> {
    bench: &'a Bench,
    pub gpu: Gpu,
    whisper: Whisper,
    llama: Llama,
    options: ContextOptions,
    speech: Audio,
    traffic: Arc<Traffic>,
    result: Measurement,
}

impl Rounds {
    pub fn total(&self) -> Times {
        Times::sum(&[&self.whisper_ms, &self.prompt_ms, &self.generate_ms])
    }
}

impl<'a> Models<'a> {
    pub fn load(bench: &'a Bench, budget: Option<Size>, whisper: &Path, llm: &Path, plan: &Plan) -> Result<Self> {
        let (traffic, mut result) = (Arc::<Traffic>::default(), Measurement::default());
        let counter = Arc::clone(&traffic);
        let builder = bench.device.builder(budget)?.on_switch(move |switch| {
            counter.bytes_in.fetch_add(switch.bytes_in, Ordering::Relaxed);
            counter.bytes_out.fetch_add(switch.bytes_out, Ordering::Relaxed);
            counter.waited_micros.fetch_add(switch.waited.as_micros() as u64, Ordering::Relaxed);
        });
        let gpu = builder.build()?;
        // Creating the context is no part of loading, for the peers either.
        gpu.wake()?;
        let llama = result.llm_load_ms.time(|| Llama::load(&gpu, llm, plan.model.clone()))?;
        let whisper = result.whisper_load_ms.time(|| Whisper::load(&gpu, whisper, bench.device.whisper_options()))?;
        let speech = ggml_audio::read(SPEECH, "the sample")?.audio;
        Ok(Self { bench, gpu, whisper, llama, options: plan.context.clone(), speech, traffic, result })
    }

    pub fn measure(mut self) -> Result<Measurement> {
        let mut context = self.llama.context(self.options.clone())?;
        if self.bench.history > 0 {
            context.evaluate(&tokens(0, self.bench.history))?;
        }
        self.result.first_round = self.run_rounds(&mut context, 1)?;
        self.run_rounds(&mut context, WARM_UP_ROUNDS)?;
        self.result.rounds = self.run_rounds(&mut context, self.bench.rounds.get())?;

        let (status, footprints) =
            (self.gpu.status(), [self.whisper.footprint(), self.llama.footprint(), context.footprint()]);
        let [whisper, weights, state] = footprints.map(|footprint| footprint.allocated.total());
        (self.result.budget_bytes, self.result.reserved_bytes) = (status.budget, status.reserved);
        self.result.model_bytes = [whisper, weights + state];
        self.result.host_bytes = footprints.iter().map(|footprint| footprint.host).sum();

        self.time_arrivals(&mut context)?;
        drop(context);
        self.time_voice()?;
        self.result.peak_vram_bytes = self.gpu.status().peak;
        Ok(self.result)
    }

    fn run_rounds(&mut self, context: &mut Context, count: usize) -> Result<Rounds> {
        let (history, prompt, mut rounds) = (self.bench.history, self.bench.prompt.get(), Rounds::default());
        let mut window = self.whisper.window(&self.speech)?;
        let take = |counter: &AtomicU64| counter.swap(0, Ordering::Relaxed) / count as u64;
        let Traffic { bytes_in, bytes_out, waited_micros } = &*self.traffic;
        let _ = [bytes_in, bytes_out, waited_micros].map(take);

        for _ in 0..count {
            let heard = rounds.whisper_ms.time(|| window.logits_after(&tokens(0, WHISPER_TOKENS)))?;
            context.truncate(history);
            rounds.prompt_ms.time(|| context.evaluate(&tokens(history, prompt)).map(drop))?;
            let generated = tokens(history + prompt, self.bench.generate);
            rounds
                .generate_ms
                .time(|| generated.into_iter().try_for_each(|token| context.evaluate(&[token]).map(drop)))?;

            let mut hasher = DefaultHasher::new();
            heard
                .iter()
                .chain(context.logits().unwrap_or_default())
                .for_each(|logit| logit.to_bits().hash(&mut hasher));
            rounds.logits.push(hasher.finish());
        }
        (rounds.bytes_in, rounds.bytes_out, rounds.waited_ms) =
            (take(bytes_in), take(bytes_out), take(waited_micros) as f64 / 1e3);
        Ok(rounds)
    }

    /// Transcribes at a different point of the generation each time, with and without stopping that first.
    fn time_arrivals(&mut self, context: &mut Context) -> Result<()> {
        let (history, side_rounds) = (self.bench.history, self.bench.rounds.get().div_ceil(2));
        for round in 0..WARM_UP_ROUNDS + 2 * side_rounds {
            let (is_alone, stops) = (round % 2 == 0, AtomicBool::new(false));
            let generate = || -> Result<()> {
                while !stops.load(Ordering::Relaxed) {
                    context.truncate(history);
                    context.evaluate(&tokens(history, 1))?;
                }
                Ok(())
            };
            let times = match round {
                ..WARM_UP_ROUNDS => &mut Times::default(),
                _ if is_alone => &mut self.result.transcribe_alone_ms,
                _ => &mut self.result.transcribe_arriving_ms,
            };
            thread::scope(|scope| -> Result<()> {
                let generator = scope.spawn(generate);
                thread::sleep(SPEAKING_TIME.mul_f64(1.0 + (round / 2) as f64 / side_rounds as f64));
                stops.store(is_alone, Ordering::Relaxed);
                while is_alone && !generator.is_finished() {
                    thread::yield_now();
                }
                let heard = times.time(|| self.whisper.transcribe(&self.speech));
                stops.store(true, Ordering::Relaxed);
                generator.join().unwrap_or_else(|panic| resume_unwind(panic))?;
                Ok(heard.map(drop)?)
            })?;
        }
        Ok(())
    }

    /// A spoken turn through the calls that an application makes, and then turns after releasing.
    fn time_voice(&mut self) -> Result<()> {
        let options =
            ChatOptions { context: self.options.clone(), sampling: Sampling::greedy(), ..ChatOptions::default() };
        let mut chat = self.llama.chat(options)?;
        let history = vec![Message::new(Role::System, " a".repeat(self.bench.history))];
        let side_rounds = self.bench.rounds.get().div_ceil(2);

        for round in 0..WARM_UP_ROUNDS + side_rounds {
            let Measurement { voice_ms: voice, transcribe_ms: transcribe, .. } = &mut self.result;
            if round == WARM_UP_ROUNDS {
                (*voice, *transcribe) = Default::default();
            }
            chat.set_messages(history.clone());
            self.whisper.prefetch();
            thread::sleep(SPEAKING_TIME);
            voice.time(|| -> Result<_> {
                let heard = transcribe.time(|| self.whisper.transcribe(&self.speech))?;
                // The number keeps the question out of the cache.
                Ok(chat.reply(&format!("{round} {}", heard.text()))?.step().transpose()?)
            })?;
        }
        for round in 0..side_rounds {
            chat.set_messages(history.clone());
            self.gpu.release()?;
            self.result
                .wake_ms
                .time(|| chat.reply(&format!("{round}{}", " b".repeat(WHISPER_TOKENS)))?.step().transpose())?;
        }
        Ok(())
    }
}

/// Ordinary tokens of any vocabulary, for these positions.
fn tokens(first: usize, count: usize) -> Vec<Token> {
    (first..first + count).map(|position| (300 + position * 7 % 200) as Token).collect()
}
