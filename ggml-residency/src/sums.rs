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
    /// Those that are spilled, or should be.
    Spilling,
    /// Those that have RAM at their address.
    Spilled,
    SpilledLeaving,
    /// Those that have a copy in RAM.
    Copied,
    /// Those that take RAM, and could give it up now because a file backs them.
    Spare,
    /// Those that would have to be read from their file.
    Uncopied,
    EvictableBlank,
    EvictableWeights,
    EvictableState,
    EvictableScratch,
}

const COUNT: usize = Sum::EvictableScratch as usize + 1;

impl Sum {
    /// Those with contents, from the cheapest to lose.
    pub const EVICTABLE: [Self; 3] = [Self::EvictableWeights, Self::EvictableState, Self::EvictableScratch];
    /// Those for which the table lists the owners.
    pub const INDEXED: [Self; 6] = [
        Self::Spare,
        Self::Uncopied,
        Self::EvictableBlank,
        Self::EvictableWeights,
        Self::EvictableState,
        Self::EvictableScratch,
    ];

    pub fn evictable(kind: Kind, is_blank: bool) -> Self {
        match kind {
            Kind::Weights => Self::EvictableWeights,
            Kind::Cache if is_blank => Self::EvictableBlank,
            Kind::State | Kind::Cache => Self::EvictableState,
            Kind::CallState | Kind::Compute | Kind::Pool => Self::EvictableScratch,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums([u64; COUNT]);

impl Sums {
    pub fn of_page(buffer: &Buffer, page: &Page, is_pinned: bool) -> Self {
        let (is_open, is_kept, is_blank) = (!buffer.is_closed, !buffer.kind.is_scratch(), buffer.is_blank(page));
        let (counts, is_leased) = (is_open && (!is_blank || page.leases > 0), page.leases > 0);
        let is_staying = is_open && page.stays_on_device();
        let (is_charged, is_spilled) =
            (page.place.has_memory() && !page.is_spilled, page.place.has_memory() && page.is_spilled);
        let is_pinned = is_pinned && is_staying && !is_blank;
        let is_idle = is_open && !is_leased && !page.place.is_moving();
        let (is_backed, has_host) = (is_idle && buffer.backs(page), page.contents.has_host);
        let memberships = [
            (Sum::All, counts),
            (Sum::Weights, is_open && buffer.kind == Kind::Weights),
            (Sum::Working, counts && !page.should_spill && (is_kept || page.history.was_used())),
            (Sum::Missing, counts && is_kept && !page.place.is_staying()),
            (Sum::Charged, is_charged),
            (Sum::InTransit, is_charged && (!is_staying || page.place == Place::Arriving)),
            (Sum::Leaving, is_charged && !is_staying),
            (Sum::Pinned, is_pinned),
            (Sum::Fixed, is_open && is_leased && !page.should_spill || is_pinned),
            (Sum::Spilling, is_spilled || counts && page.should_spill),
            (Sum::Spilled, is_spilled),
            (Sum::SpilledLeaving, is_spilled && !(is_open && page.place.is_staying())),
            (Sum::Copied, has_host),
            (Sum::Spare, is_spare(buffer, page)),
            (Sum::Uncopied, is_backed && page.place == Place::Absent && !has_host),
            (Sum::evictable(buffer.kind, is_blank), is_idle && is_staying && !is_pinned),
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

/// A lease may be using the page, but not its copy.
pub fn is_spare(buffer: &Buffer, page: &Page) -> bool {
    let is_idle_spill = page.place == Place::Resident && page.is_spilled && page.leases == 0;
    !buffer.is_closed && buffer.backs(page) && !page.place.is_moving() && (page.contents.has_host || is_idle_spill)
}

/// Whether [`Sums::of_page`] gives the same for both.
pub fn counts_alike(one: &Page, other: &Page) -> bool {
    let facts = |&Page { size, place, contents, leases, history, is_spilled, should_spill }| {
        (size, place, contents, leases > 0, history.was_used(), is_spilled, should_spill)
    };
    facts(one) == facts(other)
}
