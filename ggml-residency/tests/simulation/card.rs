//! The device, which performs the policy's actions and checks that they are safe.

use ggml_residency::{Action, Move, MoveFailure, Outcome, Refusal, Step};

use crate::world::{CONTEXT, World};

#[derive(Debug, Default)]
pub struct Card {
    pub capacity: u64,
    pub others: u64,
    pub is_awake: bool,
    pub pages: u64,
    pub libraries: u64,
    /// Counts the failures of each kind, so that an error can be traced to one.
    pub device_failures: u32,
    pub host_failures: u32,
    pub driver_failures: u32,
}

impl Card {
    pub fn held(&self) -> u64 {
        self.pages + self.libraries + if self.is_awake { CONTEXT } else { 0 }
    }

    pub fn free(&self) -> u64 {
        self.capacity.saturating_sub(self.others + self.held())
    }
}

impl World {
    pub fn start_action(&mut self, action: Action) {
        if let Action::Move(Move { step, page: id }) = action {
            let page = self.buffers.page(id).expect("a freed page was moved");
            assert!(!std::mem::replace(&mut page.is_moving, true), "a page was moved twice at once");
            let is_of_copy = matches!(step, Step::Snapshot | Step::FreeCopy);
            let arrives = matches!(step, Step::Restore | Step::CopyAndRestore | Step::Spill);
            assert!(is_of_copy || page.is_mapped != arrives, "a page was not where its move began");
            let takes_ram = step == Step::Spill
                || !page.has_host && (step == Step::Snapshot || step == Step::Evict && page.is_dirty);
            assert!(self.card.is_awake || step == Step::FreeCopy, "a page was moved on a sleeping device");
            let is_within_budget = self.policy.summary().host <= self.settings.host_budget.most;
            assert!(!takes_ram || is_within_budget || self.has_written_to_host, "the budget for RAM was passed");
        }
    }

    /// An action takes effect at one moment between its start and its report.
    pub fn perform(&mut self, action: Action) -> Outcome {
        match action {
            Action::Move(what) => {
                let result = self.move_page(what);
                let page = self.buffers.page(what.page).expect("a page was freed during its move");
                page.is_moving = false;
                Outcome::Moved(what, result, page.contents())
            }
            Action::Wake { measure } => {
                self.card.is_awake = self.allocate(CONTEXT);
                Outcome::Woke(if self.card.is_awake {
                    Ok(measure.then_some(CONTEXT))
                } else {
                    Err(Refusal::DeviceFull)
                })
            }
            Action::Reset => {
                assert!(
                    self.settings.may_reset && self.buffers.bytes(|_, page| page.is_mapped) == 0,
                    "a reset would have lost pages"
                );
                assert!(!self.callers.iter().any(|caller| caller.is_in_call), "the device was reset during a call");
                assert!(self.policy.summary().has_context, "the context was called ended before it was");
                (self.card.is_awake, self.card.libraries) = (false, 0);
                self.callers.iter_mut().for_each(|caller| caller.library = 0);
                self.count("reset");
                Outcome::Reset(true)
            }
            Action::MeasureDevice => Outcome::DeviceFree(self.card.free()),
            Action::MeasureHost => Outcome::HostFree(u64::MAX / 2),
            Action::MeasureProcess => Outcome::ProcessHolds(Some(self.card.held())),
        }
    }

    fn allocate(&mut self, size: u64) -> bool {
        let has_failed = self.chance(self.faults.failed_allocation) || size > self.card.free();
        self.card.device_failures += u32::from(has_failed);
        !has_failed
    }

    fn move_page(&mut self, Move { step, page: id }: Move) -> Result<(), MoveFailure> {
        if step == Step::CopyAndRestore {
            self.count("copy on the way");
            let _ = self.move_page(Move { step: Step::Snapshot, page: id });
            return self.move_page(Move { step: Step::Restore, page: id });
        }
        if !matches!(step, Step::Discard | Step::FreeCopy) && self.chance(self.faults.driver_failure) {
            self.card.driver_failures += 1;
            return Err(MoveFailure::Driver);
        }
        let mut page = self.buffers.page(id).expect("a page was freed during its move").clone();
        assert!(page.readers == 0 || step == Step::FreeCopy, "a page was moved while a graph used it");
        let reads_file = !page.is_mapped && page.saved.is_none() && step != Step::FreeCopy;
        let trusts_file = page.backed.is_some() && (reads_file || matches!(step, Step::Drop | Step::FreeCopy));
        self.buffers.0[id.buffer].has_file_changed |= self.chance(self.faults.changed_file);
        if trusts_file && self.buffers.0[id.buffer].has_file_changed {
            return Err(MoveFailure::Source);
        }
        let before = page.device_bytes();
        match step {
            Step::Restore | Step::Spill => {
                if !(if step == Step::Spill { self.allocate_host() } else { self.allocate(page.size) }) {
                    return Err(MoveFailure::NoMemory);
                }
                (page.on_device, page.is_mapped, page.is_dirty) = (page.version(), true, trusts_file);
                page.is_spilled = step == Step::Spill;
            }
            Step::Discard => (page.is_dirty, page.saved) = (false, None),
            Step::Drop if trusts_file => page.is_dirty = false,
            Step::FreeCopy if trusts_file => (page.is_dirty, page.saved, page.has_host) = (page.is_mapped, None, false),
            Step::Snapshot | Step::Evict | Step::Drop if page.is_dirty || trusts_file => {
                assert!(!self.settings.is_unified, "unified memory was copied within itself");
                if !page.has_host && !self.allocate_host() {
                    return Err(MoveFailure::NoMemory);
                }
                (page.is_dirty, page.saved, page.has_host) = (false, Some(page.version()), true);
            }
            _ => {}
        }
        page.is_mapped &= !matches!(step, Step::Evict | Step::Drop | Step::Discard);
        self.card.pages = self.card.pages + page.device_bytes() - before;
        assert!(step != Step::Restore || self.card.pages + CONTEXT <= self.budget.enforced, "the budget was passed");
        assert!(page.expected.is_none_or(|version| version == page.version()), "contents were lost");
        *self.buffers.page(id).expect("it was there a moment ago") = page;
        self.count(match step {
            Step::Spill => "spill",
            Step::Drop => "drop",
            Step::Discard => "discard",
            Step::FreeCopy => "free a copy",
            Step::Snapshot if trusts_file => "stock",
            _ => "other moves",
        });
        Ok(())
    }

    fn allocate_host(&mut self) -> bool {
        let has_failed = self.chance(self.faults.failed_host_allocation);
        self.card.host_failures += u32::from(has_failed);
        !has_failed
    }
}
