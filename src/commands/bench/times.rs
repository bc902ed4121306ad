//! Repeated timings of one step.

use std::fmt;
use std::time::Instant;

use serde::{Serialize, Serializer};

/// In milliseconds.
#[derive(Default)]
pub struct Times(Vec<f64>);

impl Times {
    pub fn time<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = step();
        self.0.push(started.elapsed().as_secs_f64() * 1e3);
        result
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get((share * sorted.len().saturating_sub(1) as f64).round() as usize).copied().unwrap_or(f64::NAN)
    }

    /// The time of whole repetitions, from the times of their steps.
    pub fn sum(steps: &[&Self]) -> Self {
        let count = steps.iter().map(|step| step.0.len()).min().unwrap_or(0);
        Self((0..count).map(|index| steps.iter().map(|step| step.0[index]).sum()).collect())
    }
}

impl fmt::Display for Times {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.1} ms ({:.1} to {:.1})", self.median(), self.quantile(0.0), self.quantile(1.0))
    }
}

impl Serialize for Times {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rounded = |share| (self.quantile(share) * 1e3).round() / 1e3;
        serializer.collect_map([("median", rounded(0.5)), ("min", rounded(0.0)), ("max", rounded(1.0))])
    }
}
