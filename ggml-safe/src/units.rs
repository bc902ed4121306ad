//! Sizes in bytes.

use std::fmt;

/// Bytes in a mebibyte.
pub const MIB: u64 = 1 << 20;
/// Bytes in a gibibyte.
pub const GIB: u64 = 1 << 30;

/// Displays a size for people.
///
/// ```
/// use ggml_safe::{Bytes, GIB, MIB};
///
/// assert_eq!(Bytes(6 * GIB).to_string(), "6144 MiB");
/// assert_eq!(Bytes(3 * MIB / 2).to_string(), "1.5 MiB");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = usize::from((1..10 * MIB).contains(&self.0));
        formatter.pad(&format!("{:.decimals$} MiB", self.0 as f64 / MIB as f64))
    }
}

/// The size of a device's memory or of RAM, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    /// All of it.
    pub total: u64,
    /// What could be allocated now.
    pub free: u64,
}

impl Memory {
    /// What every process together is using.
    pub fn used(self) -> u64 {
        self.total.saturating_sub(self.free)
    }
}
