//! Grammars that a model's output must follow.
//!
//! llama.cpp's own matcher tests every token against every reading of the text at each step, and some grammars take it
//! exponential time. This one reads the same notation, remembers its steps, and has a limit on its work.

mod gbnf;
mod matcher;

pub(crate) use matcher::Matcher;

use crate::{Error, Token};

type NodeId = u32;

/// A part of a grammar. Characters are spelled in UTF-8, since a token can end in the middle of one.
#[derive(Clone, Debug)]
enum Node {
    /// One byte in this inclusive range.
    Byte(u8, u8),
    /// This token, or any other.
    Token {
        token: Token,
        is_negated: bool,
    },
    Sequence(Vec<NodeId>),
    Choice(Vec<NodeId>),
    Repeat {
        item: NodeId,
        least: u32,
        most: Option<u32>,
    },
}

#[derive(Debug)]
pub(crate) struct Grammar {
    nodes: Vec<Node>,
    root: NodeId,
}

fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::InvalidArgument(format!("invalid grammar: {reason}"))
}
