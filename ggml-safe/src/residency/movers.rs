//! The threads that move pages, and the one that releases an idle device.

use std::time::{Duration, Instant};

use ggml_sys as sys;

use super::planner::{Action, Move};
use super::state::Power;
use super::table::{Failure, Place};
use super::{Locked, Residency};

impl Residency {
    pub(super) fn run_mover(&self) {
        let mut state = self.state.lock();
        while !state.closing {
            if state.power == Power::Asleep && state.prefetch.is_some() {
                // The call that follows tries again, and reports it.
                if self.wake(&mut state).is_err() {
                    state.drop_guesses();
                }
            } else if state.power != Power::Awake {
                self.work.wait(&mut state);
            } else if let Some(step) = state.next_move() {
                // Each mover rouses the next for as long as there is work.
                self.work.notify_one();
                self.perform(&mut state, step);
                self.changed.notify_all();
            } else if state.fail_stuck_lease() {
                self.changed.notify_all();
            } else if state.measurement_due && !state.table.is_moving() {
                self.measure(&mut state);
            } else {
                self.changed.notify_all();
                self.work.wait(&mut state);
            }
        }
    }

    fn perform(&self, state: &mut Locked<'_>, Move { action, page, user }: Move) {
        let (during, after) = match action {
            Action::Restore => (Place::Arriving, Place::Resident),
            Action::Snapshot => (Place::Saving, Place::Resident),
            Action::Evict | Action::Discard => (Place::Leaving, Place::Absent),
        };
        let before = std::mem::replace(&mut state.table[page].place, during);
        let (size, contents) = (state.table[page].size, state.table[page].contents);
        state.changes += 1;

        let started = Instant::now();
        // SAFETY: freeing a buffer waits for its moves. Only pages with no lease are saved or
        // removed, and a later lease waits until its pages are `Resident`.
        let status = Locked::unlocked(state, || unsafe { page.perform(action) });
        tracing::trace!(?action, ?page, size, micros = started.elapsed().as_micros(), status, "moved a page");

        state.table[page].place = if status == sys::GGML_STATUS_SUCCESS { after } else { before };
        match (status, action) {
            (sys::GGML_STATUS_SUCCESS, _) => {
                state.record_peak();
                if let Some(owner) = state.table.owners.get_mut(&user) {
                    let traffic = &mut owner.traffic;
                    traffic.bytes_in += if action == Action::Restore && contents.saved { size } else { 0 };
                    traffic.bytes_out += if action == Action::Evict && contents.dirty { size } else { 0 };
                    traffic.bytes_evicted += if after == Place::Absent { size } else { 0 };
                }
            }
            // Another process has taken memory: go on with what we hold.
            (sys::GGML_STATUS_ALLOC_FAILED, Action::Restore) => state.squeezed_to = Some(state.table.charged()),
            (sys::GGML_STATUS_ALLOC_FAILED, _) => state.fail_all(Failure::HostMemory { needed: size }),
            _ => state.fail_all(Failure::Driver),
        }
    }

    fn measure(&self, state: &mut Locked<'_>) {
        state.measurement_due = false;
        let (changes_before, pages) = (state.changes, state.table.charged());
        let used = Locked::unlocked(state, || self.device.process_memory());
        if (state.changes, state.table.charged(), state.power) == (changes_before, pages, Power::Awake)
            && !state.releasing
        {
            // Pages that made way for an announced allocation never stood beside it.
            state.peak_pages = state.peak_pages.min(state.usable()).max(pages);
            state.overhead.record(used.map(|used| used.saturating_sub(pages)));
            state.record_peak();
            state.peak_pages = pages;
            tracing::debug!(bytes = state.overhead.current, "measured the memory outside pages");
        }
    }

    pub(super) fn restart_idle_timer(&self, state: &mut Locked<'_>) {
        state.idle_since = Some(Instant::now());
        self.idle.notify_one();
    }

    pub(super) fn run_idle_timer(&self, patience: Duration) {
        let mut state = self.state.lock();
        while !state.closing {
            let idle_for = state.idle_since.map(|since| since.elapsed());
            if idle_for.is_some_and(|idle_for| idle_for >= patience) && state.active_turns() == 0 {
                state.idle_since = None;
                if let Err(error) = self.release_locked(&mut state, false) {
                    tracing::warn!(%error, "could not release the idle device");
                }
            } else if let Some(idle_for) = idle_for.filter(|_| state.active_turns() == 0) {
                self.idle.wait_for(&mut state, patience - idle_for);
            } else {
                self.idle.wait(&mut state);
            }
        }
    }
}
