//! The device memory outside pages: the context, kernel code and libraries' own allocations.

use slotmap::SecondaryMap;

use crate::page::OwnerId;

/// What a kind of device needs beyond its pages, in bytes. It grows in the middle of graphs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowances {
    /// An upper bound on a fresh context, until one has been measured.
    pub context: u64,
    /// For the code that the first calls load, and for one announced allocation.
    pub first_use: u64,
    /// Kept free above the latest measurement.
    pub margin: u64,
}

#[derive(Debug)]
pub struct Overhead {
    allowances: Allowances,
    /// A fresh context's size.
    context: Option<u64>,
    announced: SecondaryMap<OwnerId, u64>,
    all_announced: u64,
    largest_announced: u64,
    /// The most that has been measured beside those, since the device woke.
    highest: u64,
    current: u64,
}

impl Overhead {
    pub fn new(allowances: Allowances) -> Self {
        let announced = SecondaryMap::new();
        Self { allowances, context: None, announced, all_announced: 0, largest_announced: 0, highest: 0, current: 0 }
    }

    /// What the budget sets aside.
    pub fn reserved(&self) -> u64 {
        let Allowances { context, first_use, margin } = self.allowances;
        let covered = self.largest_announced.min(self.all_announced).min(first_use);
        (self.context.unwrap_or(context) + first_use - covered).max(self.highest + margin) + self.all_announced
    }

    /// The latest measurement, or zero while the device sleeps.
    pub fn current(&self) -> u64 {
        self.current
    }

    /// What libraries hold for owners, and would free with them.
    pub fn announced(&self) -> u64 {
        self.all_announced
    }

    pub fn is_context_measured(&self) -> bool {
        self.context.is_some()
    }

    pub fn announce(&mut self, owner: OwnerId, bytes: u64) {
        self.all_announced = self.all_announced + bytes - self.announced.insert(owner, bytes).unwrap_or(0);
        self.largest_announced = self.largest_announced.max(bytes);
    }

    pub fn forget(&mut self, owner: OwnerId) {
        let bytes = self.announced.remove(owner).unwrap_or(0);
        self.all_announced -= bytes;
        self.current = self.current.saturating_sub(bytes);
    }

    pub fn record_sleep(&mut self) {
        *self = Self { context: self.context, ..Self::new(self.allowances) };
    }

    pub fn record_wake(&mut self, context: Option<u64>) {
        self.current = self.context.or(context).unwrap_or(self.allowances.context);
        self.context = Some(self.current);
    }

    pub fn record(&mut self, bytes: Option<u64>) {
        // Where the driver cannot tell processes apart, assume that the allowance is used up.
        self.current = bytes.unwrap_or(self.reserved() - self.allowances.margin);
        self.highest = self.highest.max(self.current.saturating_sub(self.all_announced));
    }
}
