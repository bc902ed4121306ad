//! Which tokens may come next, and how likely each is.

use std::ops::Range;

use super::vocabulary::{Token, Vocabulary};

/// Tokens whose logit is this far below the highest are left out. Each is a million times less likely.
const NEGLIGIBLE: f32 = 14.0;
/// Logits are compared in blocks of this many, which the compiler vectorises.
const BLOCK: usize = 16;
/// The first timestamp is within this many ticks, or one second.
const LATEST_START: Token = 50;

/// A token, with the natural logarithm of its probability.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Choice {
    pub token: Token,
    pub weight: f32,
}

fn highest(logits: &[f32]) -> f32 {
    let higher = |one: f32, other: f32| if other > one { other } else { one };
    let (blocks, rest) = logits.as_chunks::<BLOCK>();
    let mut lanes = [f32::NEG_INFINITY; BLOCK];
    blocks.iter().for_each(|block| lanes.iter_mut().zip(block).for_each(|(lane, &logit)| *lane = higher(*lane, logit)));
    lanes.iter().chain(rest).copied().fold(f32::NEG_INFINITY, higher)
}

/// Those in the range that are not negligible beside its highest, with their logits.
fn likely(logits: &[f32], range: Range<Token>) -> Vec<Choice> {
    let logits = logits.get(range.start as usize..range.end as usize).unwrap_or_default();
    let (least, mut choices) = (highest(logits) - NEGLIGIBLE, Vec::new());
    for (block, first) in logits.chunks(BLOCK).zip((range.start..).step_by(BLOCK)) {
        if block.iter().fold(false, |has_any, &logit| has_any | (logit > least)) {
            let all = (first..).zip(block).map(|(token, &weight)| Choice { token, weight });
            choices.extend(all.filter(|choice| choice.weight > least));
        }
    }
    choices
}

fn heaviest(choices: &[Choice]) -> f32 {
    choices.iter().map(|choice| choice.weight).fold(f32::NEG_INFINITY, f32::max)
}

fn total(choices: &[Choice]) -> f32 {
    let highest = heaviest(choices);
    highest + choices.iter().map(|choice| (choice.weight - highest).exp()).sum::<f32>().ln()
}

/// The logarithm of the sum of the exponentials.
pub(super) fn log_sum(logits: &[f32]) -> f32 {
    total(&likely(logits, 0..logits.len() as Token))
}

/// Each segment is a timestamp, some text and a timestamp, and time never goes back. It is empty only if the logits
/// are not numbers.
pub(super) fn choices(vocabulary: &Vocabulary, logits: &[f32], before: &[Choice]) -> Vec<Choice> {
    let &Vocabulary { end, first_timestamp, size, has_timestamps, .. } = vocabulary;
    let is_timestamp = |choice: &Choice| choice.token >= first_timestamp;
    let latest = before.iter().rfind(|choice| is_timestamp(choice)).map_or(first_timestamp, |choice| choice.token);
    let (text, timestamps) = match before {
        [] => (0..end, first_timestamp..first_timestamp + LATEST_START + 1),
        [.., text, last] if is_timestamp(last) && !is_timestamp(text) => (end..end + 1, latest..size as Token),
        [.., last] if is_timestamp(last) => (0..end + 1, 0..0),
        _ => (0..end + 1, latest..size as Token),
    };
    let (text, timestamps) = (likely(logits, text), likely(logits, if has_timestamps { timestamps } else { 0..0 }));
    // A time is spread over many tokens, so they count together against the likeliest word.
    let first = if total(&timestamps) > heaviest(&text) { text.len() } else { 0 };
    let all = [text, timestamps].concat();
    let total = total(&all);
    all[first..].iter().map(|choice| Choice { weight: choice.weight - total, ..*choice }).collect()
}
