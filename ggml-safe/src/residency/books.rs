//! Everything behind the lock: the policy, and what its ids stand for.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use ggml_residency::{BufferId, CallId, Kind, LeaseId, OwnerId, PageId, Policy, Priority, Refusal, Time};
use ggml_sys as sys;
use slotmap::SecondaryMap;

use super::backing::Backing;
use super::names::{Name, Names};
use super::pager::RawBuffer;
use crate::status::{Footprint, Usage};

/// The address of an engine's model, context or state.
pub type Object = usize;

/// What an owner is.
#[derive(Clone, Debug)]
pub struct Profile {
    pub name: Name,
    pub parent: Option<OwnerId>,
    /// Whether each of our calls builds its state anew.
    pub has_call_state: bool,
}

#[derive(Debug)]
struct Record {
    profile: Profile,
    /// Orders owners by age.
    number: u64,
    priority: Option<Priority>,
    /// Its latest call came through ggml-sys, and the next such call may need the state that it left.
    was_called_raw: bool,
    /// For an owner that only an engine knows of, how many calls it has open. It goes when it has no use.
    raw_calls: Option<u32>,
    objects: Vec<Object>,
    lost_write: Option<Refusal>,
}

#[derive(Debug)]
pub struct Books {
    pub policy: Policy,
    owners: SecondaryMap<OwnerId, Record>,
    owners_made: u64,
    names: Names,
    objects: HashMap<Object, OwnerId>,
    ids: HashMap<RawBuffer, BufferId>,
    buffers: SecondaryMap<BufferId, RawBuffer>,
    /// The leases that last until a backend is synchronized, by the backend's address.
    backend_leases: Vec<(usize, LeaseId, Option<CallId>)>,
    outsiders_lost_write: Option<Refusal>,
    backings: SecondaryMap<BufferId, Arc<Backing>>,
    pub(super) driver_error: String,
    pub(super) source_error: (PathBuf, String),
    pub(super) timer_wakes: Time,
    pub(super) is_closing: bool,
}

impl Books {
    pub(super) fn new(policy: Policy) -> Self {
        let (owners, owners_made, names, objects, ids, buffers, backend_leases) = Default::default();
        let (outsiders_lost_write, backings, driver_error, source_error, timer_wakes, is_closing) = Default::default();
        Self {
            policy,
            owners,
            owners_made,
            names,
            objects,
            ids,
            buffers,
            backend_leases,
            outsiders_lost_write,
            backings,
            driver_error,
            source_error,
            timer_wakes,
            is_closing,
        }
    }

    pub fn add_owner(&mut self, mut profile: Profile) -> OwnerId {
        let id = self.policy.add_owner(profile.parent);
        (profile.name, self.owners_made) = (self.names.take(profile.name), self.owners_made + 1);
        let (priority, was_called_raw, raw_calls, objects, lost_write) = Default::default();
        self.owners.insert(
            id,
            Record { profile, number: self.owners_made, priority, was_called_raw, raw_calls, objects, lost_write },
        );
        id
    }

    pub fn remove_owner(&mut self, id: OwnerId) {
        self.policy.remove_owner(id);
        if let Some(record) = self.owners.remove(id) {
            self.names.give_back(&record.profile.name);
            for object in record.objects {
                if self.objects.get(&object) == Some(&id) {
                    self.objects.remove(&object);
                }
            }
        }
    }

    pub fn name_of(&self, id: OwnerId) -> String {
        self.owners.get(id).map_or_else(|| "ggml-sys".to_owned(), |record| record.profile.name.to_string())
    }

    pub fn rename(&mut self, id: OwnerId, name: Name) {
        if let Some(record) = self.owners.get_mut(id) {
            self.names.give_back(&record.profile.name);
            record.profile.name = self.names.take(name);
        }
    }

    pub fn set_priority(&mut self, id: OwnerId, priority: Option<Priority>) {
        if let Some(record) = self.owners.get_mut(id) {
            record.priority = priority;
        }
    }

    /// Its own, or else its parent's.
    pub(super) fn priority(&self, id: OwnerId) -> Option<Priority> {
        let record = self.owners.get(id)?;
        record.priority.or_else(|| self.owners.get(record.profile.parent?)?.priority)
    }

    pub fn footprint(&self, id: OwnerId) -> Footprint {
        let is_model = self.owners.get(id).is_some_and(|record| record.profile.parent.is_none());
        let mut allocated = Usage::default();
        for (_, kind, size) in self.policy.buffers_of(id) {
            *match kind {
                // A context's constants, such as the matrices that rotate a quantised cache, are part of its state.
                Kind::Weights if is_model => &mut allocated.weights,
                Kind::Weights | Kind::State | Kind::Cache | Kind::CallState => &mut allocated.state,
                Kind::Compute => &mut allocated.compute,
                Kind::Pool => &mut allocated.pools,
            } += size;
        }
        let holdings = self.policy.holdings(id);
        Footprint {
            allocated,
            resident: holdings.resident,
            host: holdings.copied + holdings.spilled,
            spilled: holdings.spilled,
            on_disk: holdings.on_disk,
        }
    }

    /// Those of a model and of its contexts.
    #[cfg(all(feature = "llama", feature = "whisper"))]
    pub fn family_footprints(&self, model: OwnerId) -> Vec<Footprint> {
        let family = self.owners.iter().filter(|(id, record)| *id == model || record.profile.parent == Some(model));
        family.map(|(id, _)| self.footprint(id)).collect()
    }

    /// Oldest first.
    pub(super) fn residents(&self) -> Vec<(String, Footprint)> {
        let mut owners: Vec<_> = self.owners.iter().collect();
        owners.sort_by_key(|(_, record)| record.number);
        owners.into_iter().map(|(id, record)| (record.profile.name.to_string(), self.footprint(id))).collect()
    }

    pub(super) fn bind(&mut self, object: Object, owner: OwnerId) {
        self.objects.insert(object, owner);
        if let Some(record) = self.owners.get_mut(owner) {
            record.objects.push(object);
        }
    }

    pub(super) fn owner_of(&self, object: Object) -> Option<OwnerId> {
        self.objects.get(&object).copied()
    }

    /// The owner for a call that an engine has announced outside ours. One is made for an unknown object.
    pub(super) fn begin_raw_call(&mut self, object: Object, parent: Object, is_new: bool) -> OwnerId {
        let id = self.owner_of(object).filter(|_| !is_new).unwrap_or_else(|| {
            let profile =
                Profile { name: Name::distinct("ggml-sys"), parent: self.owner_of(parent), has_call_state: false };
            let id = self.add_owner(profile);
            self.owners[id].raw_calls = Some(0);
            self.bind(object, id);
            id
        });
        if let Some(calls) = &mut self.owners[id].raw_calls {
            *calls += 1;
        }
        id
    }

    pub(super) fn end_raw_call(&mut self, id: OwnerId) {
        if let Some(calls) = self.owners.get_mut(id).and_then(|record| record.raw_calls.as_mut()) {
            *calls -= 1;
        }
        self.remove_if_unused(id);
    }

    fn remove_if_unused(&mut self, id: OwnerId) {
        if self.owners.get(id).is_some_and(|record| record.raw_calls == Some(0))
            && self.policy.buffers_of(id).next().is_none()
        {
            self.remove_owner(id);
        }
    }

    /// Notes who is about to compute on an owner, which decides whether its state outlasts the call.
    pub(super) fn note_computing(&mut self, id: OwnerId, is_raw: bool) {
        if let Some(record) = self.owners.get_mut(id)
            && std::mem::replace(&mut record.was_called_raw, is_raw) != is_raw
        {
            let buffers: Vec<_> = self.policy.buffers_of(id).map(|(buffer, _, _)| buffer).collect();
            self.read_kinds(id, &buffers);
        }
    }

    /// Tells the policy what these of an owner's buffers hold. The engines tag a buffer after
    /// allocating it, so call this on the thread of the owner's call.
    pub(super) fn read_kinds(&mut self, owner: OwnerId, buffers: &[BufferId]) {
        let is_per_call =
            self.owners.get(owner).is_some_and(|record| record.profile.has_call_state && !record.was_called_raw);
        for &id in buffers {
            let Some(buffer) =
                self.buffers.get(id).filter(|_| !matches!(self.policy.kind_of(id), Some(Kind::Pool | Kind::Cache)))
            else {
                continue;
            };
            // SAFETY: a buffer leaves the books, under this lock, before it is freed.
            let kind = match unsafe { buffer.usage() } {
                sys::GGML_BACKEND_BUFFER_USAGE_WEIGHTS => Kind::Weights,
                sys::GGML_BACKEND_BUFFER_USAGE_COMPUTE => Kind::Compute,
                _ if is_per_call => Kind::CallState,
                _ => Kind::State,
            };
            self.policy.set_kind(id, kind);
        }
    }

    /// # Safety
    ///
    /// The buffer stays alive until [`Self::remove_buffer`].
    pub(super) unsafe fn add_buffer(&mut self, owner: OwnerId, buffer: RawBuffer) -> BufferId {
        // SAFETY: the caller's promise.
        let (is_sparse, size, page_sizes) = unsafe { (buffer.is_sparse(), buffer.size(), buffer.page_sizes()) };
        let id = self.policy.add_buffer(owner, if is_sparse { Kind::Cache } else { Kind::State }, size, page_sizes);
        if is_sparse {
            self.policy.allow_spilling(owner);
        }
        self.ids.insert(buffer, id);
        self.buffers.insert(id, buffer);
        id
    }

    pub(super) fn remove_buffer(&mut self, id: BufferId) {
        let owner = self.policy.owner_of(id);
        self.policy.remove_buffer(id);
        self.backings.remove(id);
        if let Some(buffer) = self.buffers.remove(id) {
            self.ids.remove(&buffer);
        }
        if let Some(owner) = owner {
            self.remove_if_unused(owner);
        }
    }

    pub(super) fn keep_backing(&mut self, buffer: RawBuffer, backing: Arc<Backing>) {
        self.backings.insert(self.id_of(buffer), backing);
    }

    pub(super) fn backing(&self, id: BufferId) -> Option<Arc<Backing>> {
        self.backings.get(id).cloned()
    }

    /// For a buffer that has not been admitted, an id that the policy ignores.
    pub(super) fn id_of(&self, buffer: RawBuffer) -> BufferId {
        self.ids.get(&buffer).copied().unwrap_or_default()
    }

    pub(super) fn pages(&self, uses: &[sys::ggml_backend_page_use]) -> Vec<PageId> {
        let runs = uses.chunk_by(|one, other| one.buffer == other.buffer);
        let mut pages = Vec::with_capacity(uses.len());
        for run in runs {
            let buffer = self.id_of(RawBuffer::of(run[0].buffer));
            pages.extend(run.iter().map(|used| PageId { buffer, index: used.page }));
        }
        pages
    }

    pub(super) fn buffer(&self, id: BufferId) -> RawBuffer {
        self.buffers[id]
    }

    pub(super) fn keep_for_backend(&mut self, backend: usize, lease: LeaseId, call: Option<CallId>) {
        self.backend_leases.push((backend, lease, call));
    }

    pub(super) fn has_leases(&self, backend: usize) -> bool {
        self.backend_leases.iter().any(|&(other, _, _)| other == backend)
    }

    /// A backend that still has pages leased for this call.
    pub(super) fn busy_backend(&self, call: CallId) -> Option<usize> {
        self.backend_leases.iter().find(|&&(_, _, other)| other == Some(call)).map(|&(backend, _, _)| backend)
    }

    pub(super) fn retire(&mut self, now: Time, backend: usize) {
        for (_, lease, _) in self.backend_leases.extract_if(.., |&mut (other, _, _)| other == backend) {
            self.policy.end_lease(now, lease);
        }
    }

    /// A write that no call of this thread's is about has been dropped. The owner's next graph or call reports it.
    pub(super) fn record_lost_write(&mut self, owner: OwnerId, refusal: Refusal) {
        match self.owners.get_mut(owner) {
            Some(record) => record.lost_write = Some(refusal),
            None => self.outsiders_lost_write = Some(refusal),
        }
    }

    pub(super) fn take_lost_write(&mut self, owner: OwnerId) -> Option<Refusal> {
        self.owners.get_mut(owner).map_or(&mut self.outsiders_lost_write, |record| &mut record.lost_write).take()
    }
}
