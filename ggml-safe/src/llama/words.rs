//! Splits text into words for llama.cpp's pre-tokenizers, in linear time and without recursion.
//!
//! Their patterns look ahead, which the linear regex libraries do not support, and the backtracking ones take quadratic
//! time or give up on long runs. This matcher backtracks too, but remembers the outcome of each choice at each position.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use fancy_regex::{Assertion, Expr, LookAround};
use parking_lot::Mutex;
use regex_syntax::hir::{Class, HirKind};

use crate::native;

/// llama.cpp's `llama_regex_split_callback`.
pub(super) unsafe extern "C" fn split(
    regex: *const u32,
    regex_length: usize,
    text: *const u32,
    spans: *const usize,
    span_count: usize,
    words: *mut usize,
) -> usize {
    // SAFETY: llama.cpp gives arrays of these lengths, none of them empty. The spans cover the text.
    let (regex, spans, mut text, words) = unsafe {
        use std::slice::{from_raw_parts, from_raw_parts_mut};
        let spans = from_raw_parts(spans, span_count);
        let length = spans.iter().sum();
        (from_raw_parts(regex, regex_length), spans, from_raw_parts(text, length), from_raw_parts_mut(words, length))
    };
    native::callback(0, || {
        let Some(pattern) = Pattern::cached(regex) else {
            return 0;
        };
        let (mut search, mut count) =
            (Search { pattern: &pattern, text, outcomes: Vec::new(), choices: Vec::new() }, 0);
        for &span in spans {
            (search.text, text) = text.split_at(span);
            search.split(|length| {
                words[count] = length;
                count += 1;
            });
        }
        count
    })
}

type StepId = usize;

enum Step {
    /// One character in these sorted, inclusive ranges.
    Class(Vec<(u32, u32)>, StepId),
    /// Tries the first, and then the second. Choices have numbers of their own.
    Choice {
        number: usize,
        first: StepId,
        second: StepId,
    },
    Ahead {
        inside: StepId,
        is_wanted: bool,
        next: StepId,
    },
    End(StepId),
    Match,
}

struct Pattern {
    steps: Vec<Step>,
    choices: usize,
    start: StepId,
}

impl Pattern {
    const MATCH: StepId = 0;

    /// The patterns are constants of llama.cpp's, so there are few.
    fn cached(regex: &[u32]) -> Option<Arc<Self>> {
        type Patterns = HashMap<Vec<u32>, Option<Arc<Pattern>>>;
        static PATTERNS: LazyLock<Mutex<Patterns>> = LazyLock::new(Mutex::default);
        PATTERNS.lock().entry(regex.to_vec()).or_insert_with(|| Self::new(regex).map(Arc::new)).clone()
    }

    fn new(regex: &[u32]) -> Option<Self> {
        let regex: String = regex.iter().map(|&letter| char::from_u32(letter)).collect::<Option<_>>()?;
        // In C++ these are the ASCII digits. llama.cpp has already replaced all white space by ASCII.
        let tree = Expr::parse_tree(&regex.replace(r"\d", "[0-9]")).ok()?;
        let mut pattern = Self { steps: vec![Step::Match], choices: 0, start: Self::MATCH };
        pattern.start = pattern.compile(&tree.expr, Self::MATCH)?;
        Some(pattern)
    }

    /// The first step of matching `expression` and then going on at `next`.
    fn compile(&mut self, expression: &Expr, next: StepId) -> Option<StepId> {
        Some(match expression {
            Expr::Empty => next,
            Expr::Literal { val, casei: false } => val
                .chars()
                .rev()
                .fold(next, |next, letter| self.add(Step::Class(vec![(letter.into(), letter.into())], next))),
            Expr::Delegate { inner, casei: false } => self.add(Step::Class(ranges(inner)?, next)),
            Expr::Assertion(Assertion::EndText) => self.add(Step::End(next)),
            Expr::Group(inside) => self.compile(inside, next)?,
            Expr::Concat(items) => items.iter().rev().try_fold(next, |next, item| self.compile(item, next))?,
            Expr::Alt(items) => {
                let starts: Vec<_> = items.iter().map(|item| self.compile(item, next)).collect::<Option<_>>()?;
                starts.into_iter().rev().reduce(|second, first| self.choice(first, second))?
            }
            Expr::LookAround(inside, kind @ (LookAround::LookAhead | LookAround::LookAheadNeg)) => {
                let inside = self.compile(inside, Self::MATCH)?;
                self.add(Step::Ahead { inside, is_wanted: *kind == LookAround::LookAhead, next })
            }
            Expr::Repeat { child, lo, hi, greedy: true } => {
                let optional = if *hi == usize::MAX {
                    let again = self.choice(next, next);
                    let body = self.compile(child, again)?;
                    if let Step::Choice { first, .. } = &mut self.steps[again] {
                        *first = body;
                    }
                    again
                } else {
                    (*lo..*hi)
                        .try_fold(next, |rest, _| self.compile(child, rest).map(|body| self.choice(body, next)))?
                };
                (0..*lo).try_fold(optional, |rest, _| self.compile(child, rest))?
            }
            _ => return None,
        })
    }

    fn choice(&mut self, first: StepId, second: StepId) -> StepId {
        self.choices += 1;
        self.add(Step::Choice { number: self.choices - 1, first, second })
    }

    fn add(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        self.steps.len() - 1
    }
}

fn ranges(class: &str) -> Option<Vec<(u32, u32)>> {
    match regex_syntax::parse(class).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => {
            Some(class.iter().map(|range| (range.start().into(), range.end().into())).collect())
        }
        // A class of one character is simplified to this.
        HirKind::Literal(letter) => {
            Some(str::from_utf8(&letter.0).ok()?.chars().map(|letter| (letter.into(), letter.into())).collect())
        }
        _ => None,
    }
}

/// What is known of a choice at a position, in two bits.
const UNTRIED: u8 = 0;
const FAILS: u8 = 1;
const MATCHES: u8 = 2;

struct Search<'a> {
    pattern: &'a Pattern,
    text: &'a [u32],
    outcomes: Vec<u8>,
    /// The choices on the current path: the place of each one's outcome, and its second step if that is still to try.
    choices: Vec<(usize, Option<StepId>)>,
}

impl Search<'_> {
    /// Gives the length of each match, and of each gap between matches. An empty match only cuts.
    fn split(&mut self, mut word: impl FnMut(usize)) {
        self.outcomes.clear();
        self.outcomes.resize(((self.text.len() + 1) * self.pattern.choices).div_ceil(4), UNTRIED);
        let (mut cut, mut position) = (0, 0);
        let mut cut_at = |end: usize| {
            if end > cut {
                word(end - std::mem::replace(&mut cut, end));
            }
        };
        while position < self.text.len() {
            // A whole match needs its end, so its path must not be remembered as matching.
            let end = self.run(self.pattern.start, position, UNTRIED);
            end.iter().flat_map(|&end| [position, end]).for_each(&mut cut_at);
            position = end.unwrap_or(0).max(position + 1);
        }
        cut_at(self.text.len());
    }

    /// Where a match from here ends. The choices on its path get the outcome `on_match`.
    fn run(&mut self, mut step: StepId, mut position: usize, on_match: u8) -> Option<usize> {
        let (pattern, outer) = (self.pattern, self.choices.len());
        loop {
            let next = match pattern.steps[step] {
                Step::Class(ref ranges, next) => {
                    let is_inside = |&letter: &u32| {
                        ranges
                            .get(ranges.partition_point(|range| range.1 < letter))
                            .is_some_and(|range| range.0 <= letter)
                    };
                    position += 1;
                    self.text.get(position - 1).is_some_and(is_inside).then_some(next)
                }
                Step::Choice { number, first, second } => {
                    let place = position * pattern.choices + number;
                    match self.outcomes[place / 4] >> (place % 4 * 2) & 3 {
                        UNTRIED => {
                            self.note(place, FAILS);
                            self.choices.push((place, Some(second)));
                            Some(first)
                        }
                        outcome => (outcome == MATCHES).then_some(Pattern::MATCH),
                    }
                }
                Step::Ahead { inside, is_wanted, next } => {
                    (self.run(inside, position, MATCHES).is_some() == is_wanted).then_some(next)
                }
                Step::End(next) => (position == self.text.len()).then_some(next),
                Step::Match => {
                    while self.choices.len() > outer {
                        self.choices.pop().into_iter().for_each(|(place, _)| self.note(place, on_match));
                    }
                    return Some(position);
                }
            };
            (step, position) = next.map(|next| (next, position)).or_else(|| self.backtrack(outer))?;
        }
    }

    fn backtrack(&mut self, outer: usize) -> Option<(StepId, usize)> {
        while let Some((place, second)) = self.choices[outer..].last_mut() {
            match second.take() {
                Some(second) => return Some((second, *place / self.pattern.choices)),
                None => drop(self.choices.pop()),
            }
        }
        None
    }

    fn note(&mut self, place: usize, outcome: u8) {
        let (bits, shift) = (&mut self.outcomes[place / 4], place % 4 * 2);
        *bits = *bits & !(3 << shift) | outcome << shift;
    }
}
