//! Language models, on llama.cpp.

mod adapter;
mod batch;
mod cache;
mod checkpoints;
mod constraint;
mod context;
mod embedder;
mod estimate;
mod fit;
mod growth;
mod likeliest;
mod model;
mod options;
mod pieces;
mod pool;
mod sampler;
mod sampling;
mod shelf;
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
pub(crate) use pool::Saved;
pub use sampler::Sampler;
pub use sampling::Sampling;
pub(crate) use shelf::Shelf;
pub use vocabulary::{Token, Vocabulary};
