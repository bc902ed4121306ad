//! Evictions that the application asks for: parking, releasing and changing the budget.

use std::time::Duration;

use super::planner::{self, Action};
use super::state::Power;
use super::table::{Buffer, OUTSIDER, PageId, Place, Table};
use super::{Locked, Residency, turn};
use crate::{Error, Result};

/// A status query on another thread holds the context for a moment.
const RESET_ATTEMPTS: u32 = 100;

impl Residency {
    /// Evicts the chosen buffers, apart from pages that a call on another thread is using.
    pub(super) fn park(&self, state: &mut Locked<'_>, is_chosen: impl Fn(&Table, &Buffer) -> bool) -> Result<()> {
        state.drop_guesses();
        let table = &state.table;
        let pages = table.pages().filter(|(_, buffer, page)| page.place != Place::Absent && is_chosen(table, buffer));
        let pages: Vec<_> = pages.map(|(id, _, _)| id).collect();
        self.do_chores(state, Action::Evict, &pages)
    }

    /// Copies out now what the coming switches would otherwise have to.
    pub(super) fn prepare_switches(&self, state: &mut Locked<'_>) {
        state.refresh_contents();
        let pages = planner::future_victims(&state.table, state.usable());
        // Without the RAM, the switch that needs it reports the error.
        let _ = self.do_chores(state, Action::Snapshot, &pages);
    }

    pub(super) fn do_chores(&self, state: &mut Locked<'_>, action: Action, pages: &[PageId]) -> Result<()> {
        state.refresh_contents();
        state.check_host(pages).map_err(|failure| self.explain(state, OUTSIDER, failure))?;
        state.chore_failure = None;
        state.chores.extend(pages.iter().map(|&page| (action, page)));
        self.work.notify_one();
        self.changed.wait_while(state, |state| {
            let place = |id: &PageId| {
                state.table.buffers.get(&id.buffer).and_then(|buffer| buffer.pages.get(id.index)).map(|page| page.place)
            };
            state.chores.iter().any(|(_, page)| pages.contains(page))
                || pages.iter().any(|id| matches!(place(id), Some(Place::Saving | Place::Leaving)))
        });
        state.chore_failure.map_or(Ok(()), |failure| Err(self.explain(state, OUTSIDER, failure)))
    }

    pub fn release(&self) -> Result<()> {
        turn::refuse_inside_turn("release")?;
        self.release_locked(&mut self.state.lock(), true)
    }

    pub(super) fn release_locked(&self, state: &mut Locked<'_>, overrides_pins: bool) -> Result<()> {
        self.exclusively(state, |state| {
            self.park(state, |table, buffer| overrides_pins || !table.is_pinned(buffer.owner))?;
            if !self.may_reset || state.table.charged() > 0 {
                return Ok(());
            }
            let was_reset = Locked::unlocked(state, || {
                (0..RESET_ATTEMPTS).any(|attempt| {
                    std::thread::sleep(Duration::from_millis(attempt.min(1).into()));
                    // SAFETY: `may_reset` is the application's promise that the context is ours alone.
                    unsafe { self.device.reset() }
                })
            });
            if !was_reset {
                return Err(Error::Engine(format!("{} is still in use through ggml-sys", self.device.name())));
            }
            (state.power, state.peak_pages) = (Power::Asleep, 0);
            state.overhead.record_sleep();
            tracing::info!(device = self.device.name(), "released");
            Ok(())
        })
    }

    pub fn set_budget(&self, budget: u64) -> Result<()> {
        turn::refuse_inside_turn("set_budget")?;
        self.exclusively(&mut self.state.lock(), |state| {
            let table = &state.table;
            let needed = state.overhead.reserved()
                + table.bytes(|buffer, page| page.place != Place::Absent && table.is_pinned(buffer.owner));
            if budget < needed {
                return Err(Error::OverBudget {
                    what: "the context with any pinned models".to_owned(),
                    needed,
                    available: budget,
                });
            }
            state.refresh_contents();
            let excess = (state.table.charged() + state.overhead.reserved()).saturating_sub(budget);
            let victims =
                planner::victims(&state.table, OUTSIDER, planner::Urgency::Demand, excess).unwrap_or_default();
            self.do_chores(state, Action::Evict, &victims)?;
            state.budget = budget;
            Ok(())
        })
    }

    /// Runs `body` with no turn or move under way. New turns wait.
    fn exclusively(&self, state: &mut Locked<'_>, body: impl FnOnce(&mut Locked<'_>) -> Result<()>) -> Result<()> {
        self.changed.wait_while(state, |state| state.releasing);
        state.releasing = true;
        self.changed.wait_while(state, |state| {
            state.drop_guesses();
            state.active_turns() > 0 || state.power == Power::Waking || state.table.is_moving()
        });
        let result = body(state);
        state.releasing = false;
        self.changed.notify_all();
        result
    }
}
