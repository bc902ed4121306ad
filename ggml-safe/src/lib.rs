//! Safe ggml, whisper.cpp and llama.cpp, taking turns on a GPU too small for them all.
//!
//! Build a [`Gpu`] with a budget and load models onto it. Each call brings in what it needs and
//! evicts only the shortfall; conversations stay cached. No safe call aborts the process.
//!
//! ```no_run
//! # #[cfg(all(feature = "llama", feature = "whisper"))] {
//! use ggml_safe::{Audio, ChatOptions, GIB, Gpu, Llama, LlamaOptions, Resident, Whisper, WhisperOptions};
//!
//! let gpu = Gpu::builder().budget(6 * GIB).build()?;
//! let mut whisper = Whisper::load(&gpu, "ggml-large-v3.bin", WhisperOptions::default())?;
//! let llama = Llama::load(&gpu, "llama-3.1-8b.gguf", LlamaOptions::default())?;
//! let mut chat = llama.chat(ChatOptions::default())?;
//!
//! whisper.prefetch(); // Optional: the user has started to speak.
//! # let samples = [0.0; 48_000];
//! let heard = whisper.transcribe(&Audio::new(&samples, 48_000, 1)?)?;
//! for piece in chat.reply(heard.text())? {
//!     print!("{}", piece?);
//! }
//! # }
//! # Ok::<(), ggml_safe::Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | none | [`Gpu`] on the CPU, your own [`graph`]s, and [`gguf`] files |
//! | `llama` | language models and chats |
//! | `whisper` | speech recognition |
//! | both | a `catalog` of models that are loaded at their first use, for servers |
//! | `cuda` | NVIDIA GPUs; it needs the CUDA toolkit to build |
//! | `sim` | a simulated GPU, for testing without a card |
//!
//! Engine logs and switches go to [`tracing`]; the library prints nothing.

mod audio;
#[cfg(all(feature = "llama", feature = "whisper"))]
pub mod catalog;
#[cfg(feature = "llama")]
mod chat;
mod device;
mod dtype;
mod error;
mod facts;
pub mod gguf;
mod gpu;
#[cfg(feature = "llama")]
mod grammar;
pub mod graph;
pub mod host;
#[cfg(feature = "llama")]
mod llama;
mod native;
mod owner;
mod residency;
mod resident;
#[cfg(feature = "sim")]
pub mod sim;
mod source;
mod staging;
mod status;
mod units;
mod upload;
#[cfg(feature = "whisper")]
mod whisper;

pub use audio::{Audio, AudioBuilder};
#[cfg(feature = "llama")]
pub use chat::{
    Abilities, Chat, ChatOptions, Completer, Event, LogProbability, Message, Reasoning, Reply, ReplyInfo, ReplyOptions,
    Responder, ResponderOptions, Resumed, Role, Stop, Tool, ToolCall, ToolChoice,
};
pub use device::{Device, DeviceInfo, devices};
pub use dtype::DType;
pub use error::{Error, Result};
pub use facts::ModelFacts;
pub use ggml_residency::Priority;
pub use ggml_sys as sys;
pub use gpu::{Gpu, GpuBuilder};
pub use graph::link::LinkSpeed;
#[cfg(feature = "llama")]
pub use llama::{
    Adapter, CacheType, Context, ContextOptions, Embedder, Llama, LlamaOptions, Plan, Sampler, Sampling, Token,
    Vocabulary,
};
pub use owner::Canceller;
pub use resident::Resident;
/// For writing schemas and reading arguments, in the version that this library uses.
#[cfg(feature = "llama")]
pub use serde_json;
pub use status::{Estimate, Footprint, Status, Switch, Usage};
pub use units::{Bytes, GIB, MIB, Memory};
#[cfg(feature = "whisper")]
pub use whisper::{Heard, Listener, Segment, TranscribeOptions, Transcript, Whisper, WhisperOptions, Window, Word};

#[cfg(all(doctest, feature = "llama", feature = "whisper"))]
#[doc = include_str!("forbidden.md")]
struct Forbidden;

#[cfg(all(doctest, feature = "llama", feature = "whisper"))]
#[doc = include_str!("../../README.md")]
struct Readme;
