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
    /// The same as a prefix tree, in which each branch is followed by those below it.
    tree: Vec<Branch>,
    ends: Vec<Token>,
}

#[derive(Debug)]
struct Branch {
    byte: u8,
    /// How many bytes come before it.
    depth: u32,
    /// The first branch that is not below it.
    end: u32,
    /// The places in `sorted` of the tokens that end here.
    whole: Range<u32>,
}

impl Pieces {
    /// A control token's bytes are its name.
    pub fn new(vocabulary: Vocabulary<'_>) -> Result<Self> {
        let (ends, others): (Vec<_>, Vec<_>) =
            (0..vocabulary.size() as Token).partition(|&token| vocabulary.is_end(token));
        let mut pieces = Self { bytes: Vec::new(), starts: vec![0], sorted: Vec::new(), tree: Vec::new(), ends };
        for token in 0..vocabulary.size() as Token {
            if !vocabulary.is_end(token) {
                pieces.bytes.extend(vocabulary.bytes_as(token, true)?);
            }
            pieces.starts.push(pieces.bytes.len());
        }
        let mut sorted: Vec<_> = others.into_iter().filter(|&token| !pieces.of(token).is_empty()).collect();
        sorted.sort_by_key(|&token| pieces.of(token));
        Ok(Self { tree: tree(sorted.iter().map(|&token| pieces.of(token))), sorted, ..pieces })
    }

    /// Empty for a token that ends the output.
    pub fn of(&self, token: Token) -> &[u8] {
        &self.bytes[self.starts[token as usize]..self.starts[token as usize + 1]]
    }

    /// The tokens that end the output, in order.
    pub fn ends(&self) -> &[Token] {
        &self.ends
    }

    /// Goes through the tokens byte by byte, leaving out all that follow a start for which `step` gives `None`.
    /// It gives the tokens that are reached whole, unless there are more than `most`.
    pub fn walk<S: Copy>(&self, start: S, most: usize, mut step: impl FnMut(S, u8) -> Option<S>) -> Option<Vec<Token>> {
        let (mut states, mut tokens, mut index) = (vec![start], Vec::new(), 0);
        while let Some(branch) = self.tree.get(index).filter(|_| tokens.len() <= most) {
            states.truncate(branch.depth as usize + 1);
            index = match step(states[branch.depth as usize], branch.byte) {
                Some(state) => {
                    states.push(state);
                    tokens.extend(&self.sorted[branch.whole.start as usize..branch.whole.end as usize]);
                    index + 1
                }
                None => branch.end as usize,
            };
        }
        (tokens.len() <= most).then_some(tokens)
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

/// The tokens must be sorted by their bytes.
fn tree<'a>(tokens: impl Iterator<Item = &'a [u8]>) -> Vec<Branch> {
    let (mut tree, mut path) = (Vec::<Branch>::new(), Vec::<usize>::new());
    for (bytes, place) in tokens.zip(0..) {
        let shared = path.iter().zip(bytes).take_while(|&(&index, &byte)| tree[index].byte == byte).count();
        path.truncate(shared);
        for &byte in &bytes[shared..] {
            tree.push(Branch { byte, depth: path.len() as u32, end: 0, whole: place..place });
            path.push(tree.len() - 1);
        }
        let end = tree.len() as u32;
        path.iter().for_each(|&index| tree[index].end = end);
        path.last().into_iter().for_each(|&index| tree[index].whole.end = place + 1);
    }
    tree
}
