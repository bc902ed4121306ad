//! How much RAM pages and their copies may take.

use crate::refusal::Refusal;
use crate::sums::Sum;
use crate::table::Table;

/// Limits on RAM, in bytes. Free RAM is a limit too.
#[derive(Clone, Copy, Debug)]
pub struct HostBudget {
    /// The most that may be taken.
    pub most: u64,
    /// While more than this is taken, copies that a file backs are freed.
    pub spare: u64,
    /// They are also freed while less than this is free.
    pub left_free: u64,
}

#[derive(Debug)]
pub struct Ram {
    budget: HostBudget,
    /// What we could take when the free RAM was last measured.
    limit: u64,
    /// What the application keeps outside pages.
    pub stored: u64,
}

impl Ram {
    pub fn new(budget: HostBudget) -> Self {
        Self { budget, limit: 0, stored: 0 }
    }

    pub fn taken(&self, table: &Table) -> u64 {
        table.sum(Sum::Copied) + table.sum(Sum::Spilled) + self.stored
    }

    pub fn record_free(&mut self, table: &Table, free: u64) {
        self.limit = self.taken(table).saturating_add(free);
    }

    /// Whether this much more can be taken without freeing anything.
    pub fn has_room(&self, table: &Table, bytes: u64) -> bool {
        self.taken(table) + bytes <= self.limit.min(self.budget.most)
    }

    /// The same for a copy that only saves time, by the budget alone.
    pub fn allows_spare(&self, table: &Table, bytes: u64) -> bool {
        self.taken(table) + bytes <= self.budget.spare.min(self.budget.most)
    }

    pub fn has_spare_room(&self, table: &Table, bytes: u64) -> bool {
        self.allows_spare(table, bytes) && self.taken(table) + bytes <= self.limit.saturating_sub(self.budget.left_free)
    }

    /// What can be taken once the spare copies have been freed.
    pub fn available(&self, table: &Table) -> u64 {
        self.limit.min(self.budget.most).saturating_sub(self.taken(table) - table.sum(Sum::Spare))
    }

    pub fn check(&self, table: &Table, needed: u64) -> Result<(), Refusal> {
        let available = self.available(table);
        if needed > available { Err(Refusal::HostFull { needed, available }) } else { Ok(()) }
    }
}
