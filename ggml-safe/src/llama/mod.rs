//! Language models, on llama.cpp.

mod adapter;
mod batch;
mod cache;
mod context;
mod embedder;
mod fit;
mod model;
mod options;
mod sampler;
mod vocabulary;

pub use adapter::Adapter;
pub use context::Context;
pub use embedder::Embedder;
pub use fit::Plan;
pub use model::{Llama, LlamaOptions};
pub use options::{CacheType, ContextOptions};
pub use sampler::{Sampler, Sampling};
pub use vocabulary::{Token, Vocabulary};
