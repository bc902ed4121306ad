//! Inputs that make the bare engines abort, hang or answer wrongly.

mod ggml;
mod llama;
mod whisper;
