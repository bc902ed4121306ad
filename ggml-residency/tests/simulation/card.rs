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
            assert_eq!(page.is_mapped, step != Step::Restore, "a page was not where its move began");
            assert!(self.card.is_awake, "a page was moved on a sleeping device");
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
                assert!(self.settings.may_reset && self.card.pages == 0, "a reset would have lost pages");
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
        if step != Step::Discard && self.chance(self.faults.driver_failure) {
            self.card.driver_failures += 1;
            return Err(MoveFailure::Driver);
        }
        let mut page = self.buffers.page(id).expect("a page was freed during its move").clone();
        assert_eq!(page.readers, 0, "a page was moved while a graph used it");
        if step == Step::Restore {
            if !self.allocate(page.size) {
                return Err(MoveFailure::NoMemory);
            }
            (page.on_device, page.is_mapped) = (page.version(), true);
            self.card.pages += page.size;
            assert!(self.card.pages + CONTEXT <= self.budget.enforced, "the budget was passed");
        } else if step == Step::Discard {
            (page.is_dirty, page.saved) = (false, None);
            self.count("discard");
        } else if page.is_dirty {
            assert!(!self.settings.is_unified, "unified memory was copied within itself");
            if !page.has_host && self.chance(self.faults.failed_host_allocation) {
                self.card.host_failures += 1;
                return Err(MoveFailure::NoMemory);
            }
            (page.is_dirty, page.saved, page.has_host) = (false, Some(page.on_device), true);
        }
        if matches!(step, Step::Evict | Step::Discard) {
            page.is_mapped = false;
            self.card.pages -= page.size;
        }
        assert!(page.expected.is_none_or(|version| version == page.version()), "contents were lost");
        *self.buffers.page(id).expect("it was there a moment ago") = page;
        Ok(())
    }
}
