//! What a reply streams.

use crate::llama::likeliest;
use crate::{Result, Token, Vocabulary};

/// A piece of a reply. Texts are whole characters, and are never empty.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// More of the answer.
    Text(String),
    /// More of what the model thinks first.
    Reasoning(String),
    /// The start of a tool call. Run it only once it is in the reply's message, since the reply can still be cut.
    Call {
        /// Counts the reply's calls from 0.
        index: usize,
        /// What the result has to name.
        id: String,
        /// The tool.
        name: String,
    },
    /// More of the JSON text of a call's arguments.
    Arguments {
        /// Which call.
        index: usize,
        /// The text.
        text: String,
    },
    /// A token of the output, marks and reasoning included, if the options ask for log probabilities.
    Token {
        /// The token that was chosen.
        chosen: LogProbability,
        /// The likeliest ones, in order.
        alternatives: Vec<LogProbability>,
    },
}

/// How likely the model found a token, before any sampling setting or grammar.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogProbability {
    /// The token.
    pub token: Token,
    /// Its bytes, which can be part of a character, or the name of a control token.
    pub bytes: Vec<u8>,
    /// The natural logarithm of its probability.
    pub value: f32,
}

impl Event {
    pub(super) fn token(vocabulary: Vocabulary<'_>, logits: &[f32], token: Token, alternatives: usize) -> Result<Self> {
        let mut best = likeliest(logits, None, alternatives.max(1), |_| true);
        best.sort_by(|one, other| other.1.total_cmp(&one.1));
        let highest = best.first().map_or(0.0, |&(_, logit)| logit);
        let total = highest + logits.iter().map(|logit| f64::from((logit - highest).exp())).sum::<f64>().ln() as f32;
        let describe = |token: Token| {
            Ok(LogProbability {
                token,
                bytes: vocabulary.bytes_as(token, true)?,
                value: logits[token as usize] - total,
            })
        };
        let alternatives =
            best.into_iter().take(alternatives).map(|(token, _)| describe(token)).collect::<Result<_>>()?;
        Ok(Self::Token { chosen: describe(token)?, alternatives })
    }
}
