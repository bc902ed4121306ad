//! The passages that wait for whisper, and the segments that wait behind them, in the order of the recording.

use std::collections::VecDeque;

use super::Segment;
use super::hearing::Memory;
use super::passage::Passage;
use super::window::Outcome;

enum Waiting {
    Passage(Passage),
    Segment(Segment),
}

#[derive(Default)]
pub(super) struct Backlog {
    queue: VecDeque<Waiting>,
    pub memory: Memory,
}

impl Backlog {
    pub fn add(&mut self, passage: Option<Passage>) {
        self.queue.extend(passage.map(Waiting::Passage));
    }

    pub fn clear(&mut self) {
        self.queue.clear();
    }

    pub fn passages(&self) -> impl Iterator<Item = &Passage> {
        self.queue
            .iter()
            .filter_map(|waiting| if let Waiting::Passage(passage) = waiting { Some(passage) } else { None })
    }

    /// The next, unless a passage comes before it.
    pub fn take_segment(&mut self) -> Option<Segment> {
        match self.queue.pop_front_if(|first| matches!(first, Waiting::Segment(_)))? {
            Waiting::Segment(segment) => Some(segment),
            Waiting::Passage(_) => None,
        }
    }

    /// Puts the outcomes in the place of the first passages.
    pub fn settle(&mut self, outcomes: Vec<Outcome>) {
        let mut outcomes = outcomes.into_iter();
        for waiting in std::mem::take(&mut self.queue) {
            if let Waiting::Passage(passage) = &waiting
                && let Some(outcome) = outcomes.next()
            {
                self.memory.learn(&outcome);
                let mut segments = outcome.segments;
                for frames in outcome.again {
                    let start = passage.times(frames.clone()).start;
                    let earlier = segments.partition_point(|segment| segment.start < start);
                    self.queue.extend(segments.drain(..earlier).map(Waiting::Segment));
                    self.add(Some(passage.part(frames)));
                }
                self.queue.extend(segments.into_iter().map(Waiting::Segment));
            } else {
                self.queue.push_back(waiting);
            }
        }
    }
}
