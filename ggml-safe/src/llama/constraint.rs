//! Which tokens a grammar allows next.

use std::sync::Arc;

use super::pieces::Pieces;
use super::{Llama, Token};
use crate::Result;
use crate::grammar::{Grammar, Matcher};

/// Listing more tokens than this is slower than testing the likeliest ones until enough have passed.
const MOST_LISTED: usize = 256;

#[derive(Debug)]
pub(crate) struct Constraint {
    matcher: Matcher,
    pieces: Arc<Pieces>,
    /// In order.
    barred: Vec<Token>,
}

impl Constraint {
    /// The `barred` tokens are never allowed, whatever their bytes.
    pub fn new(model: &Llama, gbnf: &str, mut barred: Vec<Token>) -> Result<Self> {
        let token_named =
            |name: &str| Some(<[_; 1]>::try_from(model.vocabulary().tokenize_marked(name).ok()?).ok()?[0]);
        let matcher = Matcher::new(Grammar::parse(gbnf, &token_named)?)?;
        barred.sort_unstable();
        Ok(Self { matcher, pieces: model.pieces()?, barred })
    }

    /// Moves past text that was not chosen under this grammar, and returns whether the grammar allows it.
    pub fn skip(&mut self, text: &[u8]) -> Result<bool> {
        for chunk in text.chunks(16) {
            self.matcher.accept(None, chunk)?;
        }
        Ok(self.matcher.is_alive())
    }

    pub(super) fn accept(&mut self, token: Token) -> Result<()> {
        self.matcher.accept(Some(token), self.pieces.of(token))
    }

    pub(super) fn allows(&mut self, token: Token) -> bool {
        match self.pieces.of(token) {
            [] => self.matcher.is_complete() && self.pieces.ends().binary_search(&token).is_ok(),
            bytes => self.matcher.allows(token, bytes) && self.barred.binary_search(&token).is_err(),
        }
    }

    /// All allowed tokens, if they are few.
    pub(super) fn list(&mut self) -> Option<Vec<Token>> {
        if self.matcher.names_tokens() {
            return None;
        }
        let start = self.matcher.state();
        let mut tokens = self.pieces.walk(start, MOST_LISTED, |state, byte| self.matcher.step(state, byte))?;
        tokens.retain(|token| self.barred.binary_search(token).is_err());
        tokens.extend(self.pieces.ends().iter().filter(|_| self.matcher.is_complete()));
        Some(tokens)
    }

    /// Fails if the grammar took too much work, in which case tokens were wrongly refused.
    pub(super) fn check(&self) -> Result<()> {
        self.matcher.check()
    }
}
