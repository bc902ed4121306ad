//! Learns which language model usually answers what has just been said.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A reply that begins later than this after a transcription has nothing to do with it.
const LONGEST_GAP: Duration = Duration::from_secs(10);
const REMEMBERED: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Succession {
    heard_at: Option<Instant>,
    /// The models that have answered, the latest last.
    followers: VecDeque<usize>,
    latest: Option<usize>,
}

impl Succession {
    /// Returns the model that is likely to answer. Until any has, that is the one that was used last.
    pub fn heard(&mut self, now: Instant) -> Option<usize> {
        self.heard_at = Some(now);
        let count = |model: &usize| self.followers.iter().filter(|other| *other == model).count();
        self.followers.iter().copied().max_by_key(count).or(self.latest)
    }

    pub fn answering(&mut self, now: Instant, model: usize) {
        self.latest = Some(model);
        if self.heard_at.take().is_some_and(|then| now - then < LONGEST_GAP) {
            self.followers.drain(..usize::from(self.followers.len() == REMEMBERED));
            self.followers.push_back(model);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_follower_outweighs_the_latest_model_and_can_change() {
        let (mut succession, now) = (Succession::default(), Instant::now());
        assert_eq!(succession.heard(now), None);
        succession.answering(now + LONGEST_GAP, 7);
        let mut turn = |model| {
            let expected = succession.heard(now);
            // The second is a side request, such as one for a title.
            [model, 9].into_iter().for_each(|model| succession.answering(now, model));
            expected.unwrap()
        };
        assert_eq!([1, 1, 2, 1, 2, 2, 2].map(&mut turn), [7, 1, 1, 1, 1, 1, 2]);
    }
}
