//! Running totals of pages, so that no decision has to count them.

use core::ops::Index;

use crate::page::{Buffer, Kind, Page, Place};

/// A set of pages whose bytes are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sum {
    All,
    Weights,
    /// Those that its calls need: all that is not scratch, and the scratch that has been used.
    Working,
    /// Those that are not scratch, and are not on the device or on their way.
    Missing,
    /// Those that hold device memory, or are about to.
    Charged,
    /// Those that may or may not hold device memory at this moment.
    InTransit,
    Leaving,
    Pinned,
    /// Those that are pinned or leased.
    Fixed,
    /// Those that have a copy in RAM.
    Host,
    EvictableWeights,
    EvictableState,
    EvictableScratch,
}

const COUNT: usize = Sum::EvictableScratch as usize + 1;

impl Sum {
    pub const EVICTABLE: [Self; 3] = [Self::EvictableWeights, Self::EvictableState, Self::EvictableScratch];

    pub fn evictable(kind: Kind) -> Self {
        match kind {
            Kind::Weights => Self::EvictableWeights,
            Kind::State => Self::EvictableState,
            Kind::CallState | Kind::Compute | Kind::Pool => Self::EvictableScratch,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums([u64; COUNT]);

impl Sums {
    pub fn of_page(buffer: &Buffer, page: &Page, is_pinned: bool) -> Self {
        let (is_open, is_kept) = (!buffer.is_closed, !buffer.kind.is_scratch());
        let is_staying = is_open && page.place.is_staying();
        let is_charged = page.place != Place::Absent;
        let is_fixed = is_open && page.leases > 0 || is_staying && is_pinned;
        let memberships = [
            (Sum::All, is_open),
            (Sum::Weights, is_open && buffer.kind == Kind::Weights),
            (Sum::Working, is_open && (is_kept || page.history.was_used())),
            (Sum::Missing, is_open && is_kept && !is_staying),
            (Sum::Charged, is_charged),
            (Sum::InTransit, is_charged && (!is_staying || page.place == Place::Arriving)),
            (Sum::Leaving, is_charged && !is_staying),
            (Sum::Pinned, is_staying && is_pinned),
            (Sum::Fixed, is_fixed),
            (Sum::Host, page.contents.has_host),
            (Sum::evictable(buffer.kind), is_open && page.place == Place::Resident && !is_fixed),
        ];
        let mut sums = Self::default();
        for (sum, is_member) in memberships {
            sums.0[sum as usize] = if is_member { page.size } else { 0 };
        }
        sums
    }

    pub fn of_buffer(buffer: &Buffer, is_pinned: bool) -> Self {
        let mut sums = Self::default();
        buffer.pages.iter().for_each(|page| sums.replace(&Self::default(), &Self::of_page(buffer, page, is_pinned)));
        sums
    }

    pub fn replace(&mut self, old_part: &Self, new_part: &Self) {
        for ((total, old), new) in self.0.iter_mut().zip(old_part.0).zip(new_part.0) {
            *total = *total - old + new;
        }
    }
}

impl Index<Sum> for Sums {
    type Output = u64;

    fn index(&self, sum: Sum) -> &u64 {
        &self.0[sum as usize]
    }
}
