//! Inputs that make the bare engines abort, hang or answer wrongly.

mod chat;
mod ggml;
mod llama;
mod whisper;
