//! The input of a completion or an embedding: one text or several, each as a string or as tokens.

use ggml_safe::Token;
use serde::Deserialize;

use super::fields::Fields;
use crate::error::{ApiError, Result};

/// OpenAI's limit for embeddings.
const MOST_TEXTS: usize = 2048;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, a list of strings, a list of tokens or a list of such lists")]
enum Given {
    One(Text),
    Several(Vec<Text>),
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Text {
    String(String),
    Tokens(Vec<Token>),
}

pub fn take(fields: &mut Fields, name: &str) -> Result<Vec<Text>> {
    match fields.required(name)? {
        Given::One(text) => Ok(vec![text]),
        Given::Several(texts) if texts.len() <= MOST_TEXTS => Ok(texts),
        Given::Several(_) => Err(ApiError::invalid(format!("{name} can have up to {MOST_TEXTS} texts")).at(name)),
    }
}

impl Text {
    pub fn tokens(
        &self,
        tokenize: impl FnOnce(&str) -> ggml_safe::Result<Vec<Token>>,
    ) -> ggml_safe::Result<Vec<Token>> {
        match self {
            Self::String(text) => tokenize(text),
            Self::Tokens(tokens) => Ok(tokens.clone()),
        }
    }
}
