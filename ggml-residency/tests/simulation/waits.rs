//! How a caller waits, and for how long it may have to.

use std::task::Poll;
use std::time::Duration;

use ggml_residency::{Chore, Purpose, Refusal};

use crate::callers::{Step, Wait};
use crate::world::{CONTEXT, World};

impl World {
    fn poll(&self, index: usize, wait: Wait) -> Poll<Result<(), Refusal>> {
        match wait {
            Wait::Call(id) => self.policy.poll_call(id),
            Wait::Pages(id, count) => self.policy.poll_pages(id, &self.callers[index].pages[..count]),
            Wait::Lease(id, _) => self.policy.poll_lease(id),
            Wait::Chore(id, _) => self.policy.poll_chore(id),
        }
    }

    /// Schedules a caller whose wait has ended, and fails one that has waited too long.
    pub fn notice(&mut self, index: usize) {
        let Some((wait, since)) = self.callers[index].wait.filter(|_| self.callers[index].wakes.is_none()) else {
            return;
        };
        if self.poll(index, wait).is_ready() {
            self.callers[index].wakes = Some(self.now + Duration::from_micros(self.random.u64(..300)));
        }
        // A release waits for whole calls of up to four graphs, and holds back others meanwhile.
        let turns =
            if let Wait::Call(_) | Wait::Chore(_, Chore::Release) = wait { 5 * self.callers.len() as u32 } else { 1 };
        assert!(self.now - since <= self.longest_wait() * turns, "unbounded wait: caller {index} is still at {wait:?}");
    }

    pub fn resume(&mut self, index: usize) {
        self.callers[index].wakes = Some(self.now);
        if let Some((wait, _)) = self.callers[index].wait {
            let Poll::Ready(result) = self.poll(index, wait) else {
                self.callers[index].wakes = None;
                return;
            };
            self.callers[index].wait = None;
            self.trace(format_args!("caller {index} got {result:?} for {wait:?}"));
            return self.end_wait(index, wait, result);
        }
        if self.callers[index].steps.is_empty() {
            return self.choose_task(index);
        }
        if let Some(step) = self.callers[index].steps.pop_front() {
            self.trace(format_args!("caller {index} does {step:?}"));
            if let Some(wait) = self.take_step(index, step) {
                (self.callers[index].wait, self.callers[index].wakes) = (Some((wait, self.now)), None);
            }
            self.note_room();
        }
    }

    fn end_wait(&mut self, index: usize, wait: Wait, result: Result<(), Refusal>) {
        match (wait, result) {
            (Wait::Call(_), Ok(())) => self.callers[index].is_in_call = true,
            (Wait::Chore(id, chore), _) => {
                self.policy.end_chore(id);
                if let (Chore::SetBudget(bytes), Ok(())) = (chore, result) {
                    self.check_new_budget(index, bytes);
                }
                if chore == Chore::SetBudget(self.budget.latest) && result.is_ok() && self.is_quiet() {
                    self.budget.enforced = self.budget.latest.max(self.card.pages + CONTEXT);
                }
            }
            _ => {}
        }
        let Err(refusal) = result else {
            return;
        };
        let gave_way = self.callers[index]
            .call
            .filter(|_| !matches!(wait, Wait::Chore(..)))
            .is_some_and(|call| self.policy.take_gave_way(call));
        if gave_way {
            assert!(!std::mem::replace(&mut self.callers[index].excuses.gave_way, true), "a call gave way twice");
            self.count("GaveWay");
        } else {
            self.check_refusal(index, wait, refusal);
        }
        let caller = &mut self.callers[index];
        match wait {
            // The write goes to the host instead, and the library tries anyway.
            Wait::Lease(_, Purpose::Copy) | Wait::Chore(..) => {}
            _ if gave_way => {
                let rest = caller.steps.iter().position(|&step| step == Step::EndLeases).unwrap_or(0);
                let again = [Step::EndLeases, Step::Graph(0), Step::Compute { is_whole: true }];
                caller.steps = again.into_iter().chain(caller.steps.split_off(rest)).collect();
            }
            _ => caller.steps = [Step::EndLeases, Step::EndCall].into(),
        }
    }

    fn check_new_budget(&self, index: usize, bytes: u64) {
        let has_pins = self.budget.has_seen_pins || self.settings.is_unified;
        let is_kept = self.card.pages + CONTEXT <= bytes;
        assert!(is_kept || has_pins || self.budget.set_by != index, "the budget was passed just after it was set");
    }

    /// Whether no lease could be from before the latest budget.
    fn is_quiet(&self) -> bool {
        self.callers.iter().all(|caller| caller.leases.is_empty())
    }
}
