//! Finds the tokens for windows that have been encoded: greedily, by sampling or with beams.

use std::collections::BTreeMap;

use super::decoder::{Decoder, Output, Row};
use super::detector::frames_in_millis;
use super::rules::{self, Choice};
use super::vocabulary::{Token, Vocabulary};
use crate::{Error, Result};

/// A timestamp this near to the end of the sound ends the search, since what would follow is invented.
const NEAR_THE_END: usize = frames_in_millis(100);
/// A sequence is taken for a loop if its last tokens have less entropy than this, as in whisper.cpp.
const LOOP: (usize, f32) = (32, 2.4);
/// That misses a whole sentence that comes again and again. So no run of this many tokens of text may come this often.
const REFRAIN: (usize, usize) = (6, 4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// It has said all that it hears.
    Whole,
    /// It has left the sound after its last timestamp for another window.
    Early,
}

#[derive(Clone, Debug)]
pub(super) struct Sequence {
    row: Row,
    /// The length of its window's sound.
    frames: usize,
    /// Without the end token.
    pub choices: Vec<Choice>,
    /// The logarithm of its probability, with the end token.
    weight: f32,
    /// `None` after a search if it has run out of tokens.
    pub ending: Option<Ending>,
}

pub(super) enum Method {
    Greedy,
    Sampling {
        temperature: f32,
        random: fastrand::Rng,
    },
    /// The sequences are all for one window.
    Beams,
}

impl Sequence {
    pub fn new(row: Row, frames: usize) -> Self {
        Self { row, frames, choices: Vec::new(), weight: 0.0, ending: None }
    }

    pub fn mean_weight(&self) -> f32 {
        self.weight / (self.choices.len() + 1) as f32
    }

    /// The frame of its latest timestamp.
    pub fn reached(&self, vocabulary: &Vocabulary) -> usize {
        self.choices.iter().rev().find_map(|choice| vocabulary.frame_of(choice.token)).unwrap_or(0)
    }

    /// Whether it repeats itself, or has used all its tokens on less than half of its sound.
    pub fn is_stuck(&self, vocabulary: &Vocabulary) -> bool {
        let mut counts = BTreeMap::<Token, f32>::new();
        self.choices.iter().rev().take(LOOP.0).for_each(|choice| *counts.entry(choice.token).or_default() += 1.0);
        let entropy: f32 = counts.values().map(|count| count / LOOP.0 as f32).map(|share| -share * share.ln()).sum();
        let text =
            Vec::from_iter(self.choices.iter().map(|choice| choice.token).filter(|&token| token < vocabulary.end));
        let runs = text.windows(REFRAIN.0);
        runs.clone().any(|run| runs.clone().filter(|&other| other == run).count() >= REFRAIN.1)
            || self.choices.len() > LOOP.0 && entropy < LOOP.1
            || self.ending.is_none() && self.reached(vocabulary) < self.frames / 2
    }

    fn push(&mut self, vocabulary: &Vocabulary, choice: Choice) {
        let is_timestamp = |choice: &Choice| choice.token >= vocabulary.first_timestamp;
        self.weight += choice.weight;
        if choice.token == vocabulary.end {
            let has_opened_another = self.choices.last_chunk::<2>().is_some_and(|last| last.iter().all(is_timestamp));
            self.ending = Some(if has_opened_another { Ending::Early } else { Ending::Whole });
            return;
        }
        let is_at_end = vocabulary.frame_of(choice.token).is_some_and(|frame| frame + NEAR_THE_END >= self.frames);
        self.ending = (is_at_end && !self.choices.is_empty()).then_some(Ending::Whole);
        self.choices.push(choice);
    }
}

/// Takes each sequence to its end, or to `most` tokens. The decoder has the logits for their first.
pub(super) fn run(
    decoder: &mut Decoder<'_, '_>,
    mut sequences: Vec<Sequence>,
    mut method: Method,
    most: usize,
) -> Result<Vec<Sequence>> {
    let vocabulary = decoder.whisper.vocabulary;
    for step in 1..=most {
        let options = |(index, sequence): (usize, &Sequence)| match sequence.ending {
            Some(_) => Ok(Vec::new()),
            None => Some(rules::choices(&vocabulary, decoder.logits(index), &sequence.choices))
                .filter(|choices| choices.iter().any(|choice| choice.weight.is_finite()))
                .ok_or_else(|| {
                    Error::InvalidOutput("whisper's logits are not numbers: the model may be damaged".to_owned())
                }),
        };
        let options = sequences.iter().enumerate().map(options).collect::<Result<Vec<_>>>()?;
        method.extend(&vocabulary, &mut sequences, options);
        if step == most || sequences.iter().all(|sequence| sequence.ending.is_some()) {
            break;
        }
        let reached = |sequence: &Sequence| sequence.ending.map_or(sequence.reached(&vocabulary), |_| sequence.frames);
        let frames = sequences.iter().map(|sequence| sequence.frames).sum::<usize>();
        decoder.done = decoder.done.max(sequences.iter().map(reached).sum::<usize>() as f32 / frames as f32);

        // Those that have ended keep their rows, because another graph would cost more than they do.
        let latest = |sequence: &Sequence| sequence.choices.last().map_or(vocabulary.end, |choice| choice.token);
        let tokens = Vec::from_iter(sequences.iter().map(latest));
        let mut rows = Vec::from_iter(sequences.iter().map(|sequence| sequence.row.clone()));
        decoder.feed(&mut rows, &tokens, Output::Logits)?;
        sequences.iter_mut().zip(rows).for_each(|(sequence, row)| sequence.row = row);
    }
    Ok(sequences)
}

impl Method {
    /// Adds one of its options to each sequence that has any.
    fn extend(&mut self, vocabulary: &Vocabulary, sequences: &mut [Sequence], options: Vec<Vec<Choice>>) {
        let (temperature, mut random) = match self {
            Self::Beams => return extend_beams(vocabulary, sequences, &options),
            Self::Greedy => (0.0, None),
            Self::Sampling { temperature, random } => (*temperature, Some(random)),
        };
        for (sequence, options) in sequences.iter_mut().zip(options) {
            // The highest after adding Gumbel noise is a sample from the distribution at that temperature.
            let mut noise = || random.as_mut().map_or(0.0, |random| -temperature * (-random.f32().ln()).ln());
            let noisy = options.into_iter().map(|choice| (choice.weight + noise(), choice));
            if let Some((_, choice)) = noisy.max_by(|one, other| one.0.total_cmp(&other.0)) {
                sequence.push(vocabulary, choice);
            }
        }
    }
}

/// The open beams are replaced by their likeliest continuations.
fn extend_beams(vocabulary: &Vocabulary, beams: &mut [Sequence], options: &[Vec<Choice>]) {
    let (parents, mut children) = (beams.to_vec(), Vec::new());
    for (index, (parent, options)) in parents.iter().zip(options).enumerate() {
        if parents[..index].iter().all(|earlier| earlier.ending.is_some() || earlier.choices != parent.choices) {
            children.extend(options.iter().map(|&choice| (parent.weight + choice.weight, parent, choice)));
        }
    }
    children.sort_by(|one, other| other.0.total_cmp(&one.0));
    for (beam, &(_, parent, choice)) in
        beams.iter_mut().filter(|beam| beam.ending.is_none()).zip(children.iter().cycle())
    {
        beam.clone_from(parent);
        beam.push(vocabulary, choice);
    }
}
