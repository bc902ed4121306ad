//! Transcribes passages in one turn: together at first, and then by itself each that came out badly.

use std::ops::Range;

use super::Whisper;
use super::decoder::{Decoder, Output, Row};
use super::language::Language;
use super::passage::Passage;
use super::search::{self, Method, Sequence};
use super::transcribe::Task;
use super::window::{Outcome, POOR, Window};
use crate::owner::Progress;
use crate::resident::sealed::HasOwner;
use crate::{Error, Priority, Result};

/// A window whose words come out badly is sampled this many times, at each of these steps in temperature.
const SAMPLES: usize = 2;
const WARMING: f32 = 0.2;
/// The start token, the language and the task, with one to spare.
const OPENING: usize = 4;
/// Some languages always sound like two to whisper. After this many divisions in vain, languages are no longer separated.
const MOST_DOUBTS: u8 = 3;

/// What earlier passages have shown.
#[derive(Clone, Copy, Default)]
pub(super) struct Memory {
    language: Option<Language>,
    doubts: u8,
}

impl Memory {
    pub fn learn(&mut self, outcome: &Outcome) {
        let doubts =
            self.doubts.saturating_add(outcome.is_divided.into()).saturating_sub(outcome.language.is_some().into());
        *self = Self { language: outcome.language.or(self.language), doubts };
    }
}

struct Hearing<'a, 'b> {
    decoder: Decoder<'a, 'b>,
    task: &'a Task,
    /// The most tokens for a window.
    most: usize,
}

impl Whisper {
    /// Transcribes the first passage, and as many of the next as there is memory for.
    pub(super) fn hear(
        &mut self,
        passages: &[&Passage],
        task: &Task,
        memory: Memory,
        priority: Priority,
        progress: Progress<'_>,
    ) -> Result<Vec<Outcome>> {
        let most = (self.most_tokens / 2).saturating_sub(OPENING).max(1);
        let (each, mut logits) = (task.prompt.len() + OPENING + most, self.take_logits()?);
        let mut attempt = |passages: &[&Passage], share: f32| {
            let cells = (passages.len() * each).max(task.prompt.len() + task.beams * (OPENING + most));
            self.owner().take_turn(priority, &mut |done| progress(done * share), |turn| {
                let decoder =
                    Decoder::new(self, turn, bytemuck::cast_slice_mut(logits.bytes()), passages.len(), cells)?;
                Hearing { decoder, task, most }.run(passages, memory)
            })
        };
        let can_batch = task.is_greedy() && passages.len() > 1;
        let count = if can_batch { passages.len().min(self.batch()).min(self.windows_that_fit(each)) } else { 1 };
        let outcomes = match attempt(&passages[..count], count as f32 / passages.len() as f32) {
            Err(Error::OverBudget { .. } | Error::OutOfDeviceMemory { .. } | Error::OutOfHostMemory { .. })
                if count > 1 =>
            {
                attempt(&passages[..1], 1.0 / passages.len() as f32)
            }
            outcomes => outcomes,
        };
        self.logits = Some(logits);
        outcomes
    }
}

impl Hearing<'_, '_> {
    fn run(&mut self, passages: &[&Passage], memory: Memory) -> Result<Vec<Outcome>> {
        for (index, passage) in passages.iter().enumerate() {
            self.decoder.encode(index, &passage.samples())?;
        }
        let mut rows = Vec::from_iter((0..passages.len()).map(Row::new));
        self.decoder.begin(rows.len() * (OPENING + self.most));
        self.decoder.feed(&mut rows, &vec![self.decoder.whisper.vocabulary.start; passages.len()], Output::Logits)?;
        let windows = Window::identify(&self.decoder, passages, self.task, memory.language);
        let may_separate = self.task.language.is_none() && memory.doubts < MOST_DOUBTS;
        let separated = Vec::from_iter(windows.iter().map(|window| window.separate().filter(|_| may_separate)));

        let mut greedy = Vec::new().into_iter();
        if self.task.is_greedy() && separated.iter().any(Option::is_none) {
            let rows = if self.task.prompt.is_empty() { rows } else { self.open(0..windows.len(), 1)? };
            greedy = self.search(&Vec::from_iter(&windows), rows, Method::Greedy)?.into_iter();
        }
        let outcome = |(window, separated): (_, Option<Outcome>)| match (separated, greedy.next()) {
            (Some(outcome), _) => Ok(outcome),
            (None, first) => {
                self.improve(window, first).and_then(|best| window.read(&mut self.decoder, self.task, &best))
            }
        };
        windows.iter().zip(separated).map(outcome).collect()
    }

    /// New rows that have read the prompt and the start token, `copies` for each window.
    fn open(&mut self, windows: Range<usize>, copies: usize) -> Result<Vec<Row>> {
        let (prompt, mut rows) = (&self.task.prompt, Vec::new());
        self.decoder.begin(windows.len() * (prompt.len() + copies * (OPENING + self.most)));
        for window in windows {
            let mut row = [Row::new(window)];
            if !prompt.is_empty() {
                self.decoder.feed(&mut row, prompt, Output::Nothing)?;
            }
            rows.extend(row.iter().cycle().take(copies).cloned());
        }
        let starts = vec![self.decoder.whisper.vocabulary.start; rows.len()];
        self.decoder.feed(&mut rows, &starts, Output::Logits).map(|()| rows)
    }

    /// Each row has read the start token for its window.
    fn search(&mut self, windows: &[&Window<'_>], mut rows: Vec<Row>, method: Method) -> Result<Vec<Sequence>> {
        let vocabulary = self.decoder.whisper.vocabulary;
        let tasks =
            Vec::from_iter(windows.iter().map(|window| vocabulary.task(window.language, self.task.translate, true)));
        // One token at a time, so that all steps share a graph.
        for index in 0..tasks[0].len() {
            self.decoder.feed(&mut rows, &Vec::from_iter(tasks.iter().map(|task| task[index])), Output::Logits)?;
        }
        let sequences = rows.into_iter().zip(windows).map(|(row, window)| Sequence::new(row, window.passage.len()));
        search::run(&mut self.decoder, sequences.collect(), method, self.most)
    }

    /// Searches at rising temperatures until the result is not stuck. Words that are only unlikely get one more try.
    fn improve(&mut self, window: &Window<'_>, greedy: Option<Sequence>) -> Result<Sequence> {
        let (vocabulary, most, task) = (self.decoder.whisper.vocabulary, self.most, self.task);
        let merit =
            |sequence: &Sequence| if sequence.is_stuck(&vocabulary) { f32::MIN } else { sequence.mean_weight() };
        let better = |best: Sequence, other: Sequence| if merit(&other) > merit(&best) { other } else { best };
        let samples = ((self.decoder.whisper.capacity_for(0) - task.prompt.len()) / (OPENING + most)).clamp(1, SAMPLES);
        let mut search = |temperature: f32| -> Result<Sequence> {
            let random = fastrand::Rng::with_seed(temperature.to_bits().into());
            let (method, copies) = if temperature > 0.0 {
                (Method::Sampling { temperature, random }, samples)
            } else {
                (Method::Beams, task.beams)
            };
            let rows = self.open(window.index..window.index + 1, copies)?;
            Ok(self.search(&vec![window; copies], rows, method)?.into_iter().reduce(better).expect("there is a row"))
        };
        let mut best = greedy.map_or_else(|| search(task.temperature), Ok)?;
        for (step, temperature) in (1..).map(|step| (step, task.temperature + WARMING * step as f32)) {
            let is_good = merit(&best) >= POOR || step > 1 && merit(&best) > f32::MIN;
            if is_good || window.is_doubtful() || temperature > 1.01 {
                break;
            }
            best = better(best, search(temperature)?);
        }
        Ok(best)
    }
}
