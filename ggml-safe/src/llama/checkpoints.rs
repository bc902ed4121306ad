//! Copies in RAM of the part of a cache that cannot be truncated: recurrent state, or a sliding window.

/// The most that one sequence keeps.
const MOST: usize = 8;

/// Each with the length of the sequence when it was taken, from the shortest.
#[derive(Clone, Debug)]
pub(super) struct Checkpoints<T>(Vec<(usize, T)>);

impl<T> Default for Checkpoints<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Checkpoints<T> {
    /// The latest of a sequence of at most this length.
    pub fn up_to(&self, length: usize) -> Option<&(usize, T)> {
        self.0.iter().rfind(|(taken_at, _)| *taken_at <= length)
    }

    pub fn truncate(&mut self, length: usize) {
        self.0.retain(|(taken_at, _)| *taken_at <= length);
    }

    /// Adds one at the end. `take` gives `None` for want of RAM, and then older ones make way.
    pub fn add(&mut self, length: usize, mut take: impl FnMut() -> Option<T>) {
        loop {
            if let Some(state) = (self.0.len() < MOST).then(&mut take).flatten() {
                return self.0.push((length, state));
            }
            match self.least_missed(length) {
                Some(index) => drop(self.0.remove(index)),
                None => return,
            }
        }
    }

    /// The one whose loss leaves the smallest gap for its distance from the end. So those that stay lie further and
    /// further apart, and going back costs about as much as what follows.
    fn least_missed(&self, end: usize) -> Option<usize> {
        let length_at = |index: Option<usize>| Some(self.0.get(index?)?.0);
        let loss = |index: usize| {
            let (before, after) =
                (length_at(index.checked_sub(1)).unwrap_or(0), length_at(Some(index + 1)).unwrap_or(end));
            (after - before) as f64 / (end + 1 - after) as f64
        };
        (0..self.0.len()).min_by(|&one, &other| loss(one).total_cmp(&loss(other)))
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    fn lengths_after(turns: usize, room: usize) -> Vec<usize> {
        let (mut checkpoints, state) = (Checkpoints::default(), Rc::new(()));
        for turn in 1..=turns {
            checkpoints.add(turn * 100, || (Rc::strong_count(&state) <= room).then(|| Rc::clone(&state)));
        }
        checkpoints.0.iter().map(|(length, _)| *length).collect()
    }

    #[test]
    fn going_back_costs_a_few_times_what_follows() {
        for turns in 2..200 {
            let (lengths, end) = (lengths_after(turns, usize::MAX), turns * 100);
            assert!(lengths.len() == turns.min(MOST) && lengths.ends_with(&[end - 100, end]));
            for edit in (100..end).step_by(100) {
                let restored = lengths.iter().rfind(|&&length| length <= edit).unwrap_or(&0);
                assert!(edit - restored <= 4 * (end - edit), "{edit} in {lengths:?}");
            }
        }
    }

    #[test]
    fn with_little_ram_the_latest_is_kept() {
        assert_eq!([0, 1].map(|room| lengths_after(9, room)), [vec![], vec![900]]);
    }
}
