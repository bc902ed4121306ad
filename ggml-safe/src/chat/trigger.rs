//! Notices where the model begins a tool call, which is where its grammar takes over.

use fancy_regex::Regex;

use super::template::{Layout, unusable};
use crate::Result;

/// Longer than any trigger or mark.
const LOOK_BACK: usize = 256;

#[derive(Debug)]
pub(super) struct Trigger {
    patterns: Vec<Regex>,
    reasoning_start: String,
    reasoning_ends: Vec<String>,
    /// A model may write about a call while it reasons, without making one.
    is_reasoning: bool,
    /// The output before this holds nothing new.
    searched: usize,
}

impl Trigger {
    pub fn new(layout: &Layout) -> Result<Self> {
        Ok(Self {
            patterns: layout
                .triggers
                .iter()
                .map(|pattern| Regex::new(pattern).map_err(unusable))
                .collect::<Result<_>>()?,
            reasoning_start: layout.reasoning_start.clone(),
            reasoning_ends: layout.reasoning_ends.clone(),
            is_reasoning: layout.is_reasoning_after(&layout.generation_prompt),
            searched: 0,
        })
    }

    /// Where the first call in the output begins. Each call of this gets the same output, grown longer.
    pub fn find(&mut self, output: &str) -> Option<usize> {
        let found = self.search(output);
        self.searched = self.searched.max(output.floor_char_boundary(output.len().saturating_sub(LOOK_BACK)));
        found
    }

    fn search(&mut self, output: &str) -> Option<usize> {
        loop {
            if self.is_reasoning {
                // A trigger can itself end the reasoning, so the search goes on from the start of this mark.
                self.searched +=
                    self.reasoning_ends.iter().filter_map(|end| output[self.searched..].find(end)).min()?;
                self.is_reasoning = false;
            }
            let starts = self.patterns.iter().filter_map(|pattern| {
                let groups = pattern.captures_from_pos(output, self.searched).ok()??;
                Some(groups.get(1).or(groups.get(0))?.start())
            });
            let call = starts.min();
            let reasoning = output[self.searched..].find(&self.reasoning_start).map(|start| self.searched + start);
            match reasoning.filter(|&start| !self.reasoning_start.is_empty() && call.is_none_or(|call| start < call)) {
                Some(start) => (self.searched, self.is_reasoning) = (start + self.reasoning_start.len(), true),
                None => return call,
            }
        }
    }
}
