//! Language models, on llama.cpp.

mod adapter;
mod batch;
mod cache;
mod constraint;
mod context;
mod embedder;
mod fit;
mod likeliest;
mod model;
mod options;
mod pieces;
mod sampler;
mod sampling;
mod vocabulary;
mod words;

pub use adapter::Adapter;
pub(crate) use constraint::Constraint;
pub use context::Context;
pub use embedder::Embedder;
pub use fit::Plan;
pub(crate) use likeliest::likeliest;
pub use model::{Llama, LlamaOptions};
pub use options::{CacheType, ContextOptions};
pub use sampler::Sampler;
pub use sampling::Sampling;
pub use vocabulary::{Token, Vocabulary};
