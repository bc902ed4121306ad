//! The device memory outside pages: the context, kernel code, cuBLAS and captured graphs.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::table::OwnerId;

/// What a kind of device needs beyond its pages. It grows in the middle of graphs.
#[derive(Clone, Copy, Debug)]
pub struct Allowances {
    /// An upper bound on a fresh context, until one has been measured.
    pub context: u64,
    /// For the code that the first calls load, and one announced library handle.
    pub first_use: u64,
    /// Kept free above the latest measurement.
    pub margin: u64,
}

const MEASURE_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Overhead {
    allowances: Allowances,
    /// Where the context's size is remembered.
    record: Option<PathBuf>,
    /// A fresh context's size.
    context: Option<u64>,
    /// What each owner's backend said that a library would take, as cuBLAS does for each handle.
    announced: BTreeMap<OwnerId, u64>,
    /// The most that has been measured beside those.
    highest: u64,
    /// The latest measurement, or zero while asleep.
    pub current: u64,
    measured_at: Option<Instant>,
}

impl Overhead {
    pub fn new(mut allowances: Allowances, record: Option<PathBuf>) -> Self {
        let remembered =
            record.as_ref().and_then(|file| fs::read_to_string(file).ok()?.strip_suffix('\n')?.parse().ok());
        allowances.context = remembered.unwrap_or(allowances.context);
        Self {
            allowances,
            record,
            context: None,
            announced: BTreeMap::new(),
            highest: 0,
            current: 0,
            measured_at: None,
        }
    }

    /// What the budget sets aside.
    pub fn reserved(&self) -> u64 {
        let Allowances { context, first_use, margin } = self.allowances;
        let covered = self.announced.values().copied().max().unwrap_or(0).min(first_use);
        (self.context.unwrap_or(context) + first_use - covered).max(self.highest + margin) + self.all_announced()
    }

    fn all_announced(&self) -> u64 {
        self.announced.values().sum()
    }

    pub fn announce(&mut self, owner: OwnerId, bytes: u64) {
        self.announced.insert(owner, bytes);
    }

    /// Call once the owner's backend has been freed.
    pub fn forget(&mut self, owner: OwnerId) {
        self.current = self.current.saturating_sub(self.announced.remove(&owner).unwrap_or(0));
    }

    /// Call when the context has ended.
    pub fn record_sleep(&mut self) {
        self.announced.clear();
        self.current = 0;
    }

    pub fn is_measured(&self) -> bool {
        self.context.is_some()
    }

    pub fn record_context(&mut self, bytes: Option<u64>) {
        if let Some((bytes, file)) = bytes.filter(|&bytes| bytes != self.allowances.context).zip(self.record.as_ref()) {
            // Without it, estimates use the upper bound.
            let _ = fs::create_dir_all(file.with_file_name("")).and_then(|()| fs::write(file, format!("{bytes}\n")));
        }
        let bytes = bytes.or(self.context).unwrap_or(self.allowances.context);
        self.context = Some(bytes);
        self.current = bytes;
    }

    pub fn record(&mut self, bytes: Option<u64>) {
        self.measured_at = Some(Instant::now());
        // Where the driver cannot tell processes apart, assume that the allowance is used up.
        self.current = bytes.unwrap_or(self.reserved() - self.allowances.margin);
        self.highest = self.highest.max(self.current.saturating_sub(self.all_announced()));
    }

    pub fn is_stale(&self) -> bool {
        self.measured_at.is_none_or(|at| at.elapsed() > MEASURE_EVERY)
    }
}
