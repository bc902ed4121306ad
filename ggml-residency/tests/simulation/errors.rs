//! Checks that every error has a real cause.

use ggml_residency::{Chore, Purpose, Refusal};

use crate::callers::Wait;
use crate::world::World;

impl World {
    pub fn failures(&self) -> [u32; 3] {
        [self.card.device_failures, self.card.host_failures, self.card.driver_failures]
    }

    /// The least that the budget may leave a caller, by a generous count of what others have pinned or announced.
    fn room_for(&self, index: usize) -> u64 {
        let models =
            self.callers.iter().enumerate().filter_map(|(other, caller)| caller.model.filter(|_| other != index));
        let is_pinned =
            |owner| self.settings.is_unified || models.clone().any(|model| model.is_pinned && model.includes(owner));
        let has_pins = self.settings.is_unified || models.clone().any(|model| model.is_pinned);
        let pinned = if has_pins { self.buffers.bytes(|buffer, _| is_pinned(buffer.owner)) } else { 0 };
        self.budget.latest.saturating_sub(self.policy.summary().reserved + pinned)
    }

    pub fn note_room(&mut self) {
        for index in 0..self.callers.len() {
            if self.callers[index].call.is_some() {
                self.callers[index].excuses.least_room =
                    self.callers[index].excuses.least_room.min(self.room_for(index));
            }
        }
    }

    pub fn check_refusal(&mut self, index: usize, wait: Wait, refusal: Refusal) {
        let (caller, failures) = (&self.callers[index], self.failures());
        let [device, host, driver] = [0, 1, 2].map(|kind| failures[kind] > caller.excuses.failures_before[kind]);
        let size = self.buffers.bytes(|buffer, _| caller.model.is_some_and(|model| model.includes(buffer.owner)));
        let (name, is_true) = match refusal {
            Refusal::OverBudget { needed, available } => {
                let must_fit =
                    matches!(wait, Wait::Lease(_, Purpose::Restore)) || caller.model.is_none_or(|model| !model.spills);
                let is_too_large = (must_fit || self.is_short_of_ram() || host)
                    && size > caller.excuses.least_room.min(self.room_for(index));
                (
                    "OverBudget",
                    needed > available && (is_too_large || matches!(wait, Wait::Chore(_, Chore::SetBudget(_)))),
                )
            }
            Refusal::DeviceFull => ("DeviceFull", device),
            Refusal::HostFull { .. } => {
                let is_chore = matches!(wait, Wait::Chore(..)) && self.card.host_failures > 0;
                ("HostFull", host || is_chore || self.is_short_of_ram())
            }
            Refusal::Busy => ("Busy", matches!(wait, Wait::Lease(_, Purpose::Copy))),
            Refusal::Cancelled => ("Cancelled", caller.excuses.was_cancelled),
            Refusal::Source => ("Source", self.buffers.0.values().any(|buffer| buffer.has_file_changed)),
            Refusal::Driver => ("Driver", driver),
            Refusal::InUse | Refusal::InsideCall | Refusal::Unavailable => ("other", false),
        };
        assert!(
            is_true,
            "false error: caller {index} got {refusal:?} for {wait:?}, with {size} bytes and {:?}",
            caller.excuses
        );
        self.count(name);
    }
}
