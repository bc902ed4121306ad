//! The bytes of all tokens, in an order in which those with a common start are neighbours.

use std::ops::Range;

use super::{Token, Vocabulary};
use crate::Result;

#[derive(Debug)]
pub(crate) struct Pieces {
    bytes: Vec<u8>,
    /// Where each token's bytes begin, and where the last token's end.
    starts: Vec<usize>,
    /// The tokens that have bytes and do not end the output, by their bytes.
    sorted: Vec<Token>,
    ends: Vec<Token>,
}

impl Pieces {
    /// A control token's bytes are its name.
    pub fn new(vocabulary: Vocabulary<'_>) -> Result<Self> {
        let (ends, others): (Vec<_>, Vec<_>) =
            (0..vocabulary.size() as Token).partition(|&token| vocabulary.is_end(token));
        let mut pieces = Self { bytes: Vec::new(), starts: vec![0], sorted: Vec::new(), ends };
        for token in 0..vocabulary.size() as Token {
            if !vocabulary.is_end(token) {
                pieces.bytes.extend(vocabulary.bytes_as(token, true)?);
            }
            pieces.starts.push(pieces.bytes.len());
        }
        let mut sorted: Vec<_> = others.into_iter().filter(|&token| !pieces.of(token).is_empty()).collect();
        sorted.sort_by_key(|&token| pieces.of(token));
        Ok(Self { sorted, ..pieces })
    }

    /// Empty for a token that ends the output.
    pub fn of(&self, token: Token) -> &[u8] {
        &self.bytes[self.starts[token as usize]..self.starts[token as usize + 1]]
    }

    /// The tokens that end the output, in order.
    pub fn ends(&self) -> &[Token] {
        &self.ends
    }

    pub fn all(&self) -> Branch<'_> {
        Branch { pieces: self, range: 0..self.sorted.len(), depth: 0 }
    }

    /// Spells `bytes` with the longest tokens that are `usable`, or gives `None` if they cannot.
    pub fn spell(&self, mut bytes: &[u8], is_usable: impl Fn(Token) -> bool) -> Option<Vec<Token>> {
        let mut tokens = Vec::new();
        while !bytes.is_empty() {
            let token = (1..=bytes.len()).rev().find_map(|length| {
                let start = self.sorted.partition_point(|&token| self.of(token) < &bytes[..length]);
                let equal = self.sorted[start..].iter().take_while(|&&token| self.of(token) == &bytes[..length]);
                // Where a byte has two tokens, the later one is the ordinary one.
                equal.copied().filter(|&token| is_usable(token)).last()
            })?;
            tokens.push(token);
            bytes = &bytes[self.of(token).len()..];
        }
        Some(tokens)
    }
}

/// The tokens that begin with the same `depth` bytes.
pub(crate) struct Branch<'a> {
    pieces: &'a Pieces,
    range: Range<usize>,
    depth: usize,
}

impl<'a> Branch<'a> {
    /// Takes out the tokens that have no further bytes.
    pub fn take_whole(&mut self) -> &'a [Token] {
        let tokens = &self.pieces.sorted[self.range.clone()];
        let count = tokens.iter().take_while(|&&token| self.pieces.of(token).len() == self.depth).count();
        self.range.start += count;
        &tokens[..count]
    }

    /// Takes out the tokens with the lowest next byte. Call [`take_whole`](Self::take_whole) first.
    pub fn take_next(&mut self) -> Option<(u8, Self)> {
        let (tokens, start) = (&self.pieces.sorted[self.range.clone()], self.range.start);
        let byte = self.pieces.of(*tokens.first()?)[self.depth];
        self.range.start += tokens.partition_point(|&token| self.pieces.of(token)[self.depth] == byte);
        Some((byte, Self { pieces: self.pieces, range: start..self.range.start, depth: self.depth + 1 }))
    }
}
