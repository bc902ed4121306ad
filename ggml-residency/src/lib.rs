//! Decides which pages are on a device, and who runs next.
//!
//! [`Policy`] is a state machine. It has no lock, thread or clock, and knows no engine or driver.
//! Whoever holds it does this, in any order:
//!
//! 1. Tells it what has happened, through its methods.
//! 2. Calls [`Policy::advance`] with the time, after any event and at [`Policy::deadline`].
//! 3. Performs each [`Action`] from [`Policy::next_action`], and tells it the [`Outcome`].
//! 4. Polls the calls, leases and chores that it is waiting for.
//!
//! An id is never used twice, and one that has ended is ignored. The repository's
//! docs/architecture.md has the glossary and the invariants.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod admission;
mod calls;
mod chores;
mod copies;
mod deadlock;
mod device;
mod fetches;
mod history;
mod jobs;
mod leases;
mod moves;
mod overhead;
mod page;
mod planner;
mod policy;
mod ram;
mod refusal;
mod room;
mod seats;
mod spill;
mod state;
mod sums;
mod table;
mod victims;

pub use calls::{CallId, Caller, Priority};
pub use chores::{Chore, ChoreId};
pub use device::{Action, Outcome};
pub use leases::{LeaseId, Purpose};
pub use moves::{Move, MoveFailure, Step, Traffic};
pub use overhead::Allowances;
pub use page::{BufferId, Contents, Kind, OwnerId, PageId};
pub use policy::{Holdings, Policy, Settings, Summary};
pub use ram::HostBudget;
pub use refusal::Refusal;
pub use room::Budget;

/// A moment, as the time since any fixed start.
pub type Time = core::time::Duration;
