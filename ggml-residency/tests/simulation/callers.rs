//! The threads of an application. Each does one thing at a time.

use std::collections::VecDeque;

use fastrand::Rng;
use ggml_residency::{BufferId, CallId, Chore, ChoreId, LeaseId, PageId, Priority, Purpose, Time};

use crate::models::Model;

/// One step of a caller's work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Create,
    BeginCall,
    Lease(Purpose),
    /// The graph with this number, of those in its call.
    Graph(usize),
    /// Touches the first half of the graph's pages, or all of them, once they have arrived.
    Compute {
        is_whole: bool,
    },
    Announce,
    TakeLibrary,
    Write,
    /// Makes the file hold what the weights do.
    Back,
    /// Changes how much of the cache is used.
    Resize,
    Pin,
    EndLeases,
    EndCall,
    Chore(Chore),
    Free(BufferId),
    Remove,
}

#[derive(Clone, Copy, Debug)]
pub enum Wait {
    Call(CallId),
    /// For this many of the graph's pages.
    Pages(LeaseId, usize),
    Lease(LeaseId, Purpose),
    Chore(ChoreId, Chore),
}

/// What could excuse a failure of the running task.
#[derive(Clone, Copy, Debug, Default)]
pub struct Excuses {
    pub failures_before: [u32; 3],
    pub least_room: u64,
    pub was_cancelled: bool,
    pub gave_way: bool,
}

#[derive(Debug, Default)]
pub struct Caller {
    pub model: Option<Model>,
    pub wakes: Option<Time>,
    pub is_in_call: bool,
    pub library: u64,
    pub priority: Priority,
    pub tasks_left: u32,
    pub steps: VecDeque<Step>,
    pub wait: Option<(Wait, Time)>,
    pub call: Option<CallId>,
    pub leases: Vec<LeaseId>,
    pub pages: Vec<PageId>,
    pub touched: usize,
    pub excuses: Excuses,
}

impl Caller {
    pub fn new(random: &mut Rng) -> Self {
        let priority = [Priority::Normal, Priority::Normal, Priority::Urgent, Priority::Background][random.usize(..4)];
        Self { priority, tasks_left: random.u32(1..5), wakes: Some(Time::ZERO), ..Self::default() }
    }

    pub fn is_done(&self) -> bool {
        self.wakes.is_none() && self.wait.is_none()
    }

    fn plan(&mut self, steps: impl IntoIterator<Item = Step>) {
        self.steps.extend(steps);
        self.wakes = Some(Time::ZERO);
    }

    pub fn prove_progress(&mut self) {
        (self.tasks_left, self.wakes) = (1, Some(Time::ZERO));
    }

    pub fn clean_up(&mut self) {
        self.plan([Step::Remove]);
    }

    pub fn release(&mut self) {
        self.plan([Step::Chore(Chore::Survey), Step::Chore(Chore::Release)]);
    }
}

pub fn identity(index: usize) -> ggml_residency::Caller {
    ggml_residency::Caller(index as u64)
}
