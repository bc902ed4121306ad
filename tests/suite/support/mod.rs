//! What the tests share: the device, the models and the command.

pub mod card;
pub mod events;
mod pair;
pub mod raw;
pub mod scripted;
pub mod sound;

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use ggml_safe::{
    Audio, Context, ContextOptions, Device, Gpu, GpuBuilder, Llama, LlamaOptions, Resident, Token, Whisper,
    WhisperOptions,
};

pub use pair::{Exchange, Models, Pair};

/// Asserts that an expression is an `Err` of this pattern.
#[macro_export]
macro_rules! assert_fails {
    ($result:expr, $pattern:pat $(if $guard:expr)?) => {
        match $result.map(drop) {
            Err($pattern) $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}

pub fn device() -> Device {
    env::var("GGML_TURNS_TEST_DEVICE").map_or(Device::Sim, |name| name.parse().unwrap())
}

pub fn builder() -> GpuBuilder {
    card::note_baseline();
    // SAFETY: the tests use CUDA through ggml-safe alone, apart from asking whether it is awake.
    unsafe { Gpu::builder().device(device()).exclusive() }
}

pub fn gpu() -> Gpu {
    builder().build().unwrap()
}

pub fn cpu() -> Gpu {
    Gpu::builder().device(Device::Cpu).build().unwrap()
}

/// The budget that leaves `room` beside the context. Call it while no other `Gpu` is open.
pub fn budget_with(room: u64) -> u64 {
    static RESERVED: LazyLock<u64> = LazyLock::new(|| {
        let gpu = gpu();
        gpu.wake().unwrap();
        gpu.status().reserved
    });
    *RESERVED + room
}

/// What a context and its model have on the device.
pub fn resident_bytes(context: &Context) -> u64 {
    context.footprint().resident + context.model().footprint().resident
}

/// Sets a flag that stops other threads, also when this one panics.
pub struct StopOnDrop<'a>(pub &'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// For what the library does in the background.
#[track_caller]
pub fn wait_until(is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !is_done() {
        assert!(Instant::now() < deadline, "it did not happen");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Runs work on a thread with the stack that Rust gives by default.
pub fn on_small_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    std::thread::scope(|scope| thread.spawn_scoped(scope, work).unwrap().join().unwrap())
}

pub fn command_path() -> PathBuf {
    env::var_os("GGML_TURNS_TEST_COMMAND").unwrap_or(env!("CARGO_BIN_EXE_ggml-turns").into()).into()
}

pub fn command(subcommand: &str) -> Command {
    let mut command = Command::new(command_path());
    command.arg(subcommand);
    command
}

/// The standard output of a command that must have succeeded.
#[track_caller]
pub fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn json_lines(command: &mut Command) -> Vec<serde_json::Value> {
    printed(command.output().unwrap()).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The local file of a MODEL.
pub fn model(name: &str) -> PathBuf {
    static PULLED: LazyLock<Mutex<HashMap<String, PathBuf>>> = LazyLock::new(Mutex::default);
    let known = PULLED.lock().unwrap().get(name).cloned();
    let path = known.unwrap_or_else(|| printed(command("pull").arg(name).output().unwrap()).trim_end().into());
    PULLED.lock().unwrap().insert(name.to_owned(), path.clone());
    path
}

pub fn synthetic(name: &str) -> PathBuf {
    model(&format!("synthetic:{name}"))
}

pub fn load_llama(gpu: &Gpu, path: impl AsRef<Path>) -> Llama {
    Llama::load(gpu, path, LlamaOptions::default()).unwrap()
}

pub fn load_whisper(gpu: &Gpu, path: impl AsRef<Path>) -> Whisper {
    Whisper::load(gpu, path, WhisperOptions::default()).unwrap()
}

pub fn sized(size: u32) -> ContextOptions {
    ContextOptions { size: Some(size), ..ContextOptions::default() }
}

pub fn batched(size: u32, batch: u32) -> ContextOptions {
    ContextOptions { batch: Some(batch), ..sized(size) }
}

/// Ordinary tokens of any vocabulary.
pub fn tokens(count: usize) -> Vec<Token> {
    (0..count).map(|position| (300 + position * 7 % 200) as Token).collect()
}

/// For comparing logits exactly. They must be real ones.
#[track_caller]
pub fn bits(logits: &[f32]) -> Vec<u32> {
    assert!(logits.iter().all(|logit| logit.is_finite()) && logits.iter().any(|&logit| logit != logits[0]));
    logits.iter().map(|logit| logit.to_bits()).collect()
}

/// The largest difference between two results, as a share of the first's largest value.
#[track_caller]
pub fn difference(expected: &[f32], actual: &[f32]) -> f32 {
    assert_eq!(expected.len(), actual.len());
    assert!(actual.iter().all(|value| value.is_finite()));
    let largest = |values: &mut dyn Iterator<Item = f32>| values.map(f32::abs).fold(0.0, f32::max);
    largest(&mut expected.iter().zip(actual).map(|(one, other)| one - other)) / largest(&mut expected.iter().copied())
}

/// The samples of a recording in `samples/`, which are all plain 16 kHz WAV files.
pub fn samples(name: &str) -> Vec<f32> {
    let bytes = std::fs::read(format!("samples/{name}.wav")).unwrap();
    bytes[44..].as_chunks().0.iter().map(|pair| f32::from(i16::from_le_bytes(*pair)) / 32768.0).collect()
}

pub fn audio(samples: &[f32]) -> Audio {
    Audio::new(samples, Audio::SAMPLE_RATE, 1).unwrap()
}

pub fn recording(name: &str) -> Audio {
    audio(&samples(name))
}
