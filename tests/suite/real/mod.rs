//! The tests that need trained models, which are downloaded once.

mod conversation;
mod conversion;
mod live;
mod speech;
mod tools;

use std::env;
use std::path::PathBuf;

use crate::support::model;

const LLM: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn whisper() -> PathBuf {
    model(&env::var("GGML_TURNS_TEST_WHISPER").unwrap_or("hf:openai/whisper-tiny".to_owned()))
}

fn llm() -> PathBuf {
    model(&env::var("GGML_TURNS_TEST_LLM").unwrap_or(format!("hf:{LLM}:q8_0")))
}

/// Text without its case and punctuation.
fn words(text: &str) -> String {
    text.to_lowercase().replace(|letter: char| !letter.is_alphanumeric() && letter != ' ', "")
}
