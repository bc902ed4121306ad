//! Names that tell models and contexts apart.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

/// What an owner is called: a text, and a number if another has that text already.
#[derive(Clone, Debug)]
pub struct Name {
    text: String,
    number: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Names(HashMap<String, BTreeSet<u32>>);

impl Name {
    /// Exactly this, whoever else has it.
    pub fn exact(text: &str) -> Self {
        Self { text: text.to_owned(), number: None }
    }

    /// This, or for a second of the same name "this (2)".
    pub fn distinct(text: &str) -> Self {
        Self { text: text.to_owned(), number: Some(1) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            Some(number @ 2..) => write!(formatter, "{} ({number})", self.text),
            _ => formatter.write_str(&self.text),
        }
    }
}

impl Names {
    pub fn take(&mut self, mut name: Name) -> Name {
        if let Some(number) = &mut name.number {
            let taken = self.0.entry(name.text.clone()).or_default();
            *number = taken.last().map_or(1, |last| last + 1);
            taken.insert(*number);
        }
        name
    }

    pub fn give_back(&mut self, name: &Name) {
        if let (Some(number), Some(taken)) = (name.number, self.0.get_mut(&name.text)) {
            taken.remove(&number);
            if taken.is_empty() {
                self.0.remove(&name.text);
            }
        }
    }
}
