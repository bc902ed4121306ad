//! What callers choose to do, and each step of it.

use std::task::Poll;
use std::time::Duration;

use ggml_residency::{BufferId, Chore, Kind, LeaseId, OwnerId, PageId, Purpose};

use crate::callers::{Excuses, Step, Wait, identity};
use crate::models::{Buffer, Model, Page};
use crate::world::{CONTEXT, LONGEST_STEP, World};

impl World {
    pub fn choose_task(&mut self, index: usize) {
        let is_busy = self.now < self.busy_until;
        let caller = &mut self.callers[index];
        if caller.tasks_left == 0 && !is_busy {
            caller.wakes = None;
            return;
        }
        caller.tasks_left = caller.tasks_left.saturating_sub(u32::from(caller.model.is_some()));
        let model = caller.model;
        self.callers[index].excuses =
            Excuses { failures_before: self.failures(), least_room: u64::MAX, ..Excuses::default() };
        let pause = if is_busy || self.random.bool() { 0 } else { self.random.u64(..30_000) };
        self.callers[index].wakes = Some(self.now + Duration::from_micros(pause));

        let in_call = |steps: &[Step]| [&[Step::BeginCall], steps, &[Step::EndLeases, Step::EndCall]].concat();
        let after_survey = |chore| vec![Step::Chore(Chore::Survey), Step::Chore(chore)];
        let Some(model) = model else {
            let load = in_call(&[Step::Lease(Purpose::Turn), Step::Lease(Purpose::Copy), Step::Write, Step::Back]);
            self.callers[index].steps = [&[Step::Create], &load[..]].concat().into();
            return;
        };
        let steps = match if self.is_calm || is_busy { u8::MAX } else { self.random.u8(..30) } {
            0..=1 => in_call(&[Step::Lease(Purpose::Restore)]),
            2..=3 => in_call(&[Step::Lease(Purpose::Restore), Step::Pin]),
            4 => in_call(&[Step::Lease(Purpose::Copy), Step::Write]),
            5 => after_survey(Chore::Park(model.parent.filter(|_| self.random.bool()).unwrap_or(model.owner))),
            6 => after_survey(Chore::Release),
            7..=8 => after_survey(Chore::SetBudget(CONTEXT + self.random.u64(8..50))),
            9 => after_survey(if self.random.bool() {
                Chore::ClearFor(model.owner)
            } else {
                Chore::FreeHost(self.random.u64(..9))
            }),
            15 => return self.policy.save_ahead(model.owner),
            16..=18 => in_call(&[Step::Resize]),
            10..=11 => vec![Step::Remove],
            12 if self.random.bool() => return self.policy.step_aside(identity(index)),
            12 => return self.policy.prefetch(self.now, identity(index), model.owner),
            13 => {
                self.policy.set_pinned(self.now, model.owner, false);
                self.callers[index].model = Some(Model { is_pinned: false, ..model });
                return;
            }
            // As an adapter is dropped while others use its model.
            14 if index == 0 => {
                let buffer = self.add_buffer(self.shared, Kind::Weights, 2);
                vec![Step::Chore(Chore::Survey), Step::Chore(Chore::Close(buffer)), Step::Free(buffer)]
            }
            _ => {
                let graphs = (0..if model.has_stages { 2 } else { self.random.usize(1..=2) })
                    .flat_map(|graph| self.graph_steps(index, graph));
                in_call(&[Step::Lease(Purpose::Turn)].into_iter().chain(graphs).collect::<Vec<_>>())
            }
        };
        self.callers[index].steps = steps.into();
    }

    fn graph_steps(&mut self, index: usize, graph: usize) -> Vec<Step> {
        let is_young = self.now >= self.busy_until;
        let middle: &[Step] = match self.random.u8(..12) {
            0..=1 if is_young => &[Step::Lease(Purpose::Growth)],
            2 if is_young && self.callers[index].library == 0 => &[Step::Announce, Step::TakeLibrary],
            _ => &[],
        };
        let (half, whole) = (Step::Compute { is_whole: false }, Step::Compute { is_whole: true });
        [&[Step::EndLeases, Step::Graph(graph), half], middle, &[whole]].concat()
    }

    pub fn add_buffer(&mut self, owner: OwnerId, kind: Kind, most_pages: usize) -> BufferId {
        let pages: Vec<_> = (0..self.random.usize(1..=most_pages))
            .map(|_| Page { size: self.random.u64(1..=3), ..Page::default() })
            .collect();
        let sizes = pages.iter().map(|page| page.size);
        let id = self.policy.add_buffer(owner, kind, sizes.clone().sum(), sizes);
        self.buffers.0.insert(id, Buffer { owner, kind, pages, has_file_changed: false });
        id
    }

    fn begin_lease(&mut self, index: usize, purpose: Purpose, pages: Vec<PageId>) -> LeaseId {
        let id = self.policy.begin_lease(identity(index), self.callers[index].call, purpose, pages);
        self.callers[index].leases.push(id);
        id
    }

    pub fn take_step(&mut self, index: usize, step: Step) -> Option<Wait> {
        if self.chance(self.faults.cancellation) {
            let victim = self.random.usize(..self.callers.len());
            self.callers[victim].model.inspect(|model| self.policy.cancel_calls(model.owner));
            self.callers[victim].excuses.was_cancelled = true;
        }
        match step {
            Step::Create => self.create(index),
            Step::Chore(chore) => return Some(self.begin_chore(index, chore)),
            Step::Free(id) => self.free(id),
            _ => return self.take_model_step(index, step, self.callers[index].model?),
        }
        None
    }

    fn take_model_step(&mut self, index: usize, step: Step, model: Model) -> Option<Wait> {
        let weights =
            |world: &Self, owner| world.buffers.pages_of(owner, |kind| kind == Kind::Weights).collect::<Vec<_>>();
        match step {
            Step::BeginCall => {
                let id = self.policy.begin_call(identity(index), model.owner, self.callers[index].priority);
                self.callers[index].call = Some(id);
                return Some(Wait::Call(id));
            }
            Step::Lease(purpose) => {
                let pages = match purpose {
                    Purpose::Copy => weights(self, model.owner),
                    Purpose::Growth => vec![PageId { buffer: self.add_buffer(model.owner, Kind::Pool, 1), index: 0 }],
                    _ => Vec::new(),
                };
                return Some(Wait::Lease(self.begin_lease(index, purpose, pages), purpose));
            }
            Step::Graph(graph) => {
                let mut pages = weights(self, model.owner);
                let half = pages.len() / 2;
                if model.has_stages {
                    pages.drain(if graph == 0 { half..pages.len() } else { 0..half });
                }
                pages.extend(model.parent.into_iter().flat_map(|parent| weights(self, parent).into_iter().take(1)));
                pages.extend(self.buffers.pages_of(model.owner, |kind| !matches!(kind, Kind::Weights | Kind::Cache)));
                pages.extend(self.buffers.pages_of(model.owner, |kind| kind == Kind::Cache).take(model.reach));
                self.callers[index].pages.clone_from(&pages);
                self.count("graph");
                return Some(Wait::Pages(self.begin_lease(index, Purpose::Graph, pages), 0));
            }
            Step::Compute { is_whole } => return self.compute(index, is_whole),
            Step::Announce => return Some(self.begin_chore(index, Chore::Announce(model.owner, 2))),
            Step::TakeLibrary if self.callers[index].library == 0 && self.card.free() >= 2 => {
                self.callers[index].library = 2;
                self.card.libraries += 2;
            }
            Step::Write => {
                let pages = weights(self, model.owner);
                let cost = self.policy.host_write_cost(&pages);
                if self.policy.summary().host + cost <= self.settings.host_budget.most {
                    self.has_written_to_host |= cost > 0;
                    pages.into_iter().for_each(|id| self.write(id));
                }
            }
            Step::Back if !self.settings.is_unified && self.random.u8(..4) > 0 => {
                for id in weights(self, model.owner) {
                    let page = self.buffers.page(id)?;
                    page.backed = Some(page.version());
                    self.policy.set_contents(id, page.contents());
                }
            }
            Step::Resize => {
                let reach = self.random.usize(..8);
                self.callers[index].model = Some(Model { reach, ..model });
                for id in self.buffers.pages_of(model.owner, |kind| kind == Kind::Cache).skip(reach).collect::<Vec<_>>()
                {
                    let page = self.buffers.page(id)?;
                    (page.is_dirty, page.saved, page.has_host, page.expected) = (false, None, false, None);
                    self.policy.set_contents(id, page.contents());
                    self.count("forget");
                }
            }
            Step::Pin => {
                self.budget.has_seen_pins = true;
                self.policy.set_pinned(self.now, model.owner, true);
                self.callers[index].model = Some(Model { is_pinned: true, ..model });
            }
            Step::EndLeases => self.end_leases(index),
            Step::EndCall => {
                for id in self.buffers.pages_of(model.owner, Kind::is_scratch).collect::<Vec<_>>() {
                    self.buffers.page(id)?.expected = None;
                }
                self.callers[index].is_in_call = false;
                self.policy.end_call(self.now, self.callers[index].call.take()?, true);
            }
            Step::Remove => match self.buffers.pages_of(model.owner, |_| true).next() {
                Some(PageId { buffer, .. }) => {
                    self.callers[index].steps =
                        [Step::Chore(Chore::Close(buffer)), Step::Free(buffer), Step::Remove].into();
                }
                None => {
                    self.card.libraries -= std::mem::take(&mut self.callers[index].library);
                    self.policy.remove_owner(model.owner);
                    self.callers[index].model = None;
                }
            },
            _ => {}
        }
        None
    }

    fn create(&mut self, index: usize) {
        let parent = (self.random.u8(..4) == 0).then_some(self.shared);
        let owner = self.policy.add_owner(parent);
        // The first caller's model is the large one.
        self.add_buffer(owner, Kind::Weights, if index == 0 { 9 } else { 3 });
        let other = [Kind::State, Kind::CallState, Kind::Compute][self.random.usize(..3)];
        self.add_buffer(owner, other, 2);
        let spills = !self.settings.is_unified && self.random.u8(..3) == 0;
        if spills {
            self.add_buffer(owner, Kind::Cache, 7);
            self.policy.allow_spilling(owner);
        }
        let (has_stages, reach) = (self.random.u8(..3) == 0, self.random.usize(..8));
        self.callers[index].model = Some(Model { owner, parent, has_stages, is_pinned: false, spills, reach });
    }

    fn begin_chore(&mut self, index: usize, chore: Chore) -> Wait {
        let id = self.policy.begin_chore(identity(index), chore);
        if let (Chore::SetBudget(bytes), Poll::Pending) = (chore, self.policy.poll_chore(id)) {
            self.budget.set_by = index;
            (self.budget.latest, self.budget.enforced, self.budget.is_shared) =
                (bytes, self.budget.enforced.max(bytes), false);
        }
        Wait::Chore(id, chore)
    }

    fn free(&mut self, id: BufferId) {
        for page in self.buffers.0.remove(id).expect("it is freed once").pages {
            assert!(!page.is_moving, "a page was freed during its move");
            self.card.pages -= page.device_bytes();
        }
        self.policy.remove_buffer(id);
    }

    fn compute(&mut self, index: usize, is_whole: bool) -> Option<Wait> {
        let caller = &mut self.callers[index];
        let end = if is_whole { caller.pages.len() } else { caller.pages.len() / 2 };
        let lease = caller.leases.iter().copied().find(|&lease| self.policy.poll_pages(lease, &[]).is_ready())?;
        if self.policy.poll_pages(lease, &caller.pages[..end]) != Poll::Ready(Ok(())) {
            caller.steps.push_front(Step::Compute { is_whole });
            return Some(Wait::Pages(lease, end));
        }
        for position in std::mem::replace(&mut caller.touched, end)..end {
            let id = self.callers[index].pages[position];
            let page = self.buffers.page(id)?;
            assert!(page.is_mapped && !page.is_moving, "a graph used a page that was not there");
            assert!(page.expected.is_none_or(|version| version == page.on_device), "contents were lost");
            page.readers += 1;
            if self.buffers.0[id.buffer].kind != Kind::Weights {
                self.write(id);
            }
        }
        self.callers[index].wakes =
            Some(self.now + Duration::from_micros(self.random.u64(..LONGEST_STEP.as_micros() as u64)));
        None
    }

    fn write(&mut self, id: PageId) {
        self.versions += 1;
        let page = self.buffers.page(id).expect("a caller writes its own pages");
        (page.expected, page.backed) = (Some(self.versions), None);
        if page.is_mapped {
            (page.on_device, page.is_dirty) = (self.versions, true);
        } else {
            (page.saved, page.has_host) = (Some(self.versions), true);
        }
        self.policy.set_contents(id, page.contents());
    }

    fn end_leases(&mut self, index: usize) {
        let caller = &mut self.callers[index];
        for &id in &caller.pages[..std::mem::take(&mut caller.touched)] {
            self.buffers.page(id).into_iter().for_each(|page| page.readers -= 1);
        }
        caller.leases.drain(..).for_each(|lease| self.policy.end_lease(self.now, lease));
    }
}
