//! A conversation's messages, and which of them the model still sees.

use super::prompt::Prompt;
use super::template::Work;
use super::{Message, ReplyInfo, Role};
use crate::Result;

#[derive(Debug, Default)]
pub(super) struct History {
    pub messages: Vec<Message>,
    /// How many messages after the instructions the model no longer sees.
    pub dropped: usize,
    /// Whether `dropped` was chosen for these messages and this context.
    pub is_fitted: bool,
    pub last_reply: Option<ReplyInfo>,
}

impl History {
    /// `dropped` is kept if it still suits, which keeps the cache.
    pub fn replace(&mut self, messages: Vec<Message>, dropped: usize) {
        *self = Self { messages, dropped, is_fitted: false, last_reply: None };
    }

    /// How many of these other messages could stay dropped: all or none.
    pub fn dropped_of(&self, messages: &[Message]) -> usize {
        let (own, other) = (&self.messages[instructions(&self.messages)..], &messages[instructions(messages)..]);
        if own.get(..=self.dropped).is_some_and(|start| other.starts_with(start)) { self.dropped } else { 0 }
    }

    pub fn begin_reply(&mut self, added: Vec<Message>, dropped: usize) {
        self.messages.extend(added);
        self.messages.push(Message::new(Role::Assistant, ""));
        (self.dropped, self.is_fitted) = (dropped, true);
    }

    pub fn end_reply(&mut self, info: ReplyInfo, message: Message) {
        self.messages.pop();
        self.messages.push(message);
        self.last_reply = Some(info);
    }

    /// The prompt after these are added, and how many messages it leaves out to have at most `room` tokens. It leaves
    /// out whole turns, and never the last one.
    pub fn fit(
        &self,
        added: &[Message],
        room: usize,
        prompt: impl Fn(&[&Message]) -> Result<Prompt>,
    ) -> Result<(Prompt, usize)> {
        let all: Vec<_> = self.messages.iter().chain(added).collect();
        let (instructions, turns) = all.split_at(all.iter().take_while(|message| message.role == Role::System).count());
        let without = |dropped: usize| prompt(&[instructions, &turns[dropped..]].concat());
        let starts_turn = |index: &usize| turns.get(*index).is_some_and(|message| message.role == Role::User);

        let mut dropped = Some(self.dropped).filter(starts_turn).unwrap_or(0);
        let mut fitted = without(dropped);
        // An edit or a larger context may have made room for what was dropped.
        if dropped > 0 && !self.is_fitted {
            let whole = without(0);
            if !is_longer(&whole, room) || !is_longer(&fitted, room / 2) {
                (fitted, dropped) = (whole, 0);
            }
        }
        if is_longer(&fitted, room) {
            // What is kept has to be evaluated again, so make room for several turns at once.
            let starts: Vec<_> = (dropped + 1..turns.len()).filter(starts_turn).collect();
            let is_too_early = |start: &usize| is_longer(&without(*start), room * 3 / 4);
            // From the end, so that the work follows the size of the context, and not that of the history.
            let mut doubled = (0..).map(|power| starts.len().saturating_sub(1 << power));
            let early = doubled.find(|&index| index == 0 || is_too_early(&starts[index])).unwrap_or(0);
            let first = early + starts[early..].partition_point(is_too_early);
            if let Some(&start) = starts.get(first).or(starts.last()) {
                (fitted, dropped) = (without(start), start);
            }
        }
        Ok((fitted?, dropped))
    }
}

/// A conversation can also be too long for its template.
fn is_longer(prompt: &Result<Prompt>, tokens: usize) -> bool {
    prompt.as_ref().map_or_else(Work::is_exceeded, |prompt| prompt.tokens.len() > tokens)
}

fn instructions(messages: &[Message]) -> usize {
    messages.iter().take_while(|message| message.role == Role::System).count()
}
