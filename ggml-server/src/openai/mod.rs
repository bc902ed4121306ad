//! OpenAI's API.

pub mod audio;
pub mod chat;
pub mod completions;
pub mod embeddings;
mod fields;
mod generation;
mod messages;
pub mod models;
mod texts;
