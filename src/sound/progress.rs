//! Shows how far a transcription has come, once it has taken a while.

use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use crate::console;

/// How long the work goes on in silence.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Progress {
    /// Nothing is shown for a recording that does not tell it.
    pub length: Option<Duration>,
    bar: Option<ProgressBar>,
    started: Instant,
    percent: u64,
}

impl Progress {
    pub fn new() -> Self {
        Self { length: None, bar: None, started: Instant::now(), percent: 0 }
    }

    pub fn reach(&mut self, time: Duration) {
        let percent = self.length.map_or(0, |length| (100.0 * time.div_duration_f32(length)).min(100.0) as u64);
        if percent > self.percent && self.started.elapsed() > PATIENCE {
            let bar = self.bar.get_or_insert_with(|| console::progress_bar("transcribing", 100, "{percent}%"));
            bar.set_position(percent);
            // A log gets lines in place of the bar.
            if bar.is_hidden() && percent / 10 > self.percent / 10 {
                console::note(format!("transcribing: {percent}%"));
            }
            self.percent = percent;
        }
    }
}
