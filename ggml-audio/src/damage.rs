//! What can be wrong with a recording that is still worth reading.

use std::fmt;
use std::time::Duration;

/// A fault that lost a part of a recording. It displays as the predicate of a sentence.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Damage {
    /// There is less sound than the header announces.
    Incomplete {
        /// What could be read.
        found: Duration,
        /// What the header says.
        announced: Duration,
    },
    /// This many packets could not be decoded.
    BadPackets(u64),
    /// The container is malformed from this time on.
    UnreadableAfter(Duration),
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Incomplete { found, announced } => write!(
                f,
                "is incomplete: it holds {:.1} s of the {:.1} s that it announces",
                found.as_secs_f64(),
                announced.as_secs_f64()
            ),
            Self::UnreadableAfter(time) => {
                write!(f, "is damaged: only its first {:.1} s can be read", time.as_secs_f64())
            }
            Self::BadPackets(count) => write!(f, "is damaged: skipped {count} of its packets"),
        }
    }
}
