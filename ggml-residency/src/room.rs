//! How much memory pages may take on the device.

use core::ops::RangeInclusive;
use core::time::Duration;

use crate::Time;
use crate::overhead::{Allowances, Overhead};
use crate::page::OwnerId;

/// How long a failed allocation is taken to show the size of the device.
const SHORTAGE_LASTS: Duration = Duration::from_millis(250);
/// How long spilled pages then stay in RAM. Finding out that they still do not fit takes much longer than a graph.
const SCARCITY_LASTS: Duration = Duration::from_secs(10);

/// For how long a user that needed the headroom keeps it after a graph, as while a reply is read aloud.
const LINGERING_LASTS: Duration = Duration::from_secs(5);
/// Other programs count as growing once they have taken this share of the headroom.
const GROWTH_DIVISOR: u64 = 16;

/// The most that the process may hold on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    /// This many bytes.
    Fixed(u64),
    /// Whatever other programs leave, less some headroom for them to grow into. Only a running
    /// call that does not fit otherwise takes the headroom.
    Shared {
        /// The bytes that are free at the start.
        free: u64,
        /// The bytes to leave free.
        headroom: u64,
    },
}

#[derive(Clone, Copy, Debug)]
struct Sharing {
    /// What other programs leave us.
    ours: u64,
    headroom: u64,
}

#[derive(Clone, Copy, Debug)]
struct Shortage {
    pages: u64,
    until: Time,
}

#[derive(Clone, Copy, Debug)]
struct Lingering {
    user: OwnerId,
    until: Time,
    /// The most that other programs have left us since. It ends early if they grow.
    most: u64,
}

#[derive(Debug)]
pub struct Room {
    /// The fixed budget, or the most that other programs have ever left us.
    ceiling: u64,
    sharing: Option<Sharing>,
    shortage: Option<Shortage>,
    lingering: Option<Lingering>,
    /// The latest shortage, remembered for longer.
    scarcity: Option<Shortage>,
    pub overhead: Overhead,
}

impl Room {
    pub fn new(budget: Budget, allowances: Allowances) -> Self {
        let (ceiling, sharing) = match budget {
            Budget::Fixed(bytes) => (bytes, None),
            Budget::Shared { free, headroom } => (free, Some(Sharing { ours: free, headroom })),
        };
        Self { ceiling, sharing, shortage: None, lingering: None, scarcity: None, overhead: Overhead::new(allowances) }
    }

    pub fn ceiling(&self) -> u64 {
        self.ceiling
    }

    /// The budget as it stands.
    pub fn budget(&self) -> u64 {
        self.sharing.map_or(self.ceiling, |sharing| sharing.ours.saturating_sub(sharing.headroom))
    }

    pub fn with_headroom(&self) -> u64 {
        self.sharing.map_or(self.ceiling, |sharing| sharing.ours)
    }

    pub fn fix_budget(&mut self, bytes: u64) {
        (self.ceiling, self.sharing) = (bytes, None);
    }

    pub fn is_shared(&self) -> bool {
        self.sharing.is_some()
    }

    /// `ours` is a range because pages may have moved during the measurement.
    pub fn record_device(&mut self, ours: RangeInclusive<u64>) {
        if let Some(sharing) = &mut self.sharing {
            sharing.ours = sharing.ours.clamp(*ours.start(), *ours.end());
            self.ceiling = self.ceiling.max(sharing.ours);
            self.lingering.take_if(|lingering| {
                lingering.most = lingering.most.max(sharing.ours);
                lingering.most - sharing.ours > sharing.headroom / GROWTH_DIVISOR
            });
        }
    }

    /// Notes that a user whose demand does not leave the headroom free is running.
    pub fn linger(&mut self, now: Time, user: OwnerId) {
        self.lingering = Some(Lingering { user, until: now + LINGERING_LASTS, most: self.with_headroom() });
    }

    pub fn lingering_user(&self) -> Option<OwnerId> {
        self.lingering.map(|lingering| lingering.user)
    }

    pub fn lingering_ends(&self) -> Option<Time> {
        self.lingering.map(|lingering| lingering.until)
    }

    pub fn end_lingering(&mut self) {
        self.lingering = None;
    }

    /// What is left for pages of a budget of `bytes`.
    pub fn for_pages(&self, bytes: u64) -> u64 {
        bytes.saturating_sub(self.overhead.reserved())
    }

    /// Nothing larger is attempted.
    pub fn most(&self) -> u64 {
        self.for_pages(self.ceiling)
    }

    /// What pages may take without crowding anyone.
    pub fn comfortable(&self) -> u64 {
        self.despite_shortage(self.for_pages(self.budget()))
    }

    /// What pages may take while a user with this demand runs.
    pub fn limit(&self, demand: u64) -> u64 {
        self.comfortable().max(self.despite_shortage(self.most().min(demand)))
    }

    pub fn despite_shortage(&self, bytes: u64) -> u64 {
        self.shortage.map_or(bytes, |shortage| shortage.pages.min(bytes))
    }

    /// An allocation has failed while pages took this much.
    pub fn record_shortage(&mut self, now: Time, pages: u64) {
        self.shortage = Some(Shortage { pages: self.despite_shortage(pages), until: now + SHORTAGE_LASTS });
        self.scarcity = self.shortage.map(|shortage| Shortage { until: now + SCARCITY_LASTS, ..shortage });
    }

    /// What pages could take at the latest shortage, if that was recent.
    pub fn recent_limit(&self, now: Time) -> u64 {
        self.scarcity.filter(|scarcity| now < scarcity.until).map_or(u64::MAX, |scarcity| scarcity.pages)
    }

    pub fn shortage_ends(&self) -> Option<Time> {
        self.shortage.map(|shortage| shortage.until)
    }

    pub fn end_shortage(&mut self) {
        self.shortage = None;
    }
}
