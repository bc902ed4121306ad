//! The calls that this thread is in. They tell the hooks whose work they are seeing.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ggml_residency::{BufferId, CallId, Chore, OwnerId, Priority, Purpose, Refusal, Traffic};
use ggml_sys as sys;

use super::books::Object;
use super::requests::this_caller;
use super::{Books, Interrupt, Residency};
use crate::status::Switch;
use crate::{Error, Result};

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Reads, writes, frees or moves its owner's buffers.
    Visit,
    /// Creates its owner's engine objects.
    Load,
    /// The same, only to learn their sizes. Nothing becomes resident.
    DryRun,
    /// Runs graphs, with this priority unless its owner has one.
    Compute(Priority),
    /// Whatever an engine does when it is called through ggml-sys.
    Raw,
}

/// What the hooks and the code that made a call share.
pub(super) struct Frame {
    outer: Option<Rc<Frame>>,
    residency: *const Residency,
    pub owner: OwnerId,
    pub call: CallId,
    pub role: Role,
    /// The engine's own calls that are open inside it.
    engine_calls: Cell<u32>,
    pub new_buffers: RefCell<Vec<BufferId>>,
    /// The engines reduce failures to a status, so the reason is kept here.
    pub refusal: Cell<Option<Refusal>>,
    pub lost_write: Cell<Option<Refusal>>,
    waited: Cell<Duration>,
}

thread_local! {
    // With no destructor, so that handles can be dropped from other thread-locals' destructors. It is empty between calls.
    static INNERMOST: ManuallyDrop<RefCell<Option<Rc<Frame>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

/// This thread's innermost call, if it is on this device.
pub(super) fn current(residency: &Residency) -> Option<Rc<Frame>> {
    let mut frames = std::iter::successors(INNERMOST.with(|frame| frame.borrow().clone()), |frame| frame.outer.clone());
    frames.find(|frame| std::ptr::eq(frame.residency, residency))
}

impl Frame {
    /// Runs a wait for memory, and counts its time.
    pub fn timed<T>(frame: Option<&Self>, wait: impl FnOnce() -> T) -> T {
        let (started, result) = (Instant::now(), wait());
        if let Some(frame) = frame {
            frame.waited.update(|waited| waited + started.elapsed());
        }
        result
    }

    pub fn read_kinds(&self, books: &mut Books) {
        books.read_kinds(self.owner, &self.new_buffers.borrow());
    }
}

/// One use of an owner on this thread. While it lasts, what the thread allocates is the owner's,
/// and the owner's scratch is kept.
pub struct Call<'a> {
    residency: &'a Residency,
    frame: Rc<Frame>,
    /// An engine will say when it ends.
    is_left_open: bool,
}

impl<'a> Call<'a> {
    pub fn begin(residency: &'a Residency, owner: OwnerId, role: Role, interrupt: Interrupt<'_>) -> Result<Self> {
        let call = residency.tell(|books, _| {
            let usual = if let Role::Compute(priority) = role { priority } else { Priority::Normal };
            let call = books.policy.begin_call(this_caller(), owner, books.priority(owner).unwrap_or(usual));
            if let Role::Compute(_) | Role::Raw = role {
                books.note_computing(owner, role == Role::Raw);
            }
            call
        });
        let (engine_calls, new_buffers, refusal, lost_write, waited) = Default::default();
        let outer = INNERMOST.with(|frame| frame.take());
        let frame = Rc::new(Frame {
            outer,
            residency,
            owner,
            call,
            role,
            engine_calls,
            new_buffers,
            refusal,
            lost_write,
            waited,
        });
        INNERMOST.with(|innermost| innermost.replace(Some(Rc::clone(&frame))));
        let this = Self { residency, frame, is_left_open: false };
        this.explained(residency.wait(interrupt, |policy| policy.poll_call(call))).map(|()| this)
    }

    /// For calls that must happen, as freeing must. Cancelling the owner's calls does not stop it.
    pub fn begin_regardless(residency: &'a Residency, owner: OwnerId, role: Role) -> Self {
        loop {
            if let Ok(call) = Self::begin(residency, owner, role, None) {
                return call;
            }
        }
    }

    fn explained(&self, result: Result<(), Refusal>) -> Result<()> {
        result.map_err(|refusal| self.residency.explain(&self.residency.name_of(self.frame.owner), refusal))
    }

    /// Waits for the owner's turn, and starts fetching its pages.
    pub fn wait_for_turn(&self, interrupt: Interrupt<'_>) -> Result<()> {
        if self.residency.with_books(|books| books.policy.has_turn(self.frame.call)) {
            return Ok(());
        }
        self.explained(
            self.residency.lease(Some(self.frame.call), Purpose::Turn, |_| Vec::new()).wait_until_granted(interrupt),
        )
    }

    /// Brings what the owner keeps onto the device, and pins it there if `pins`.
    pub fn restore(&self, pins: bool) -> Result<()> {
        loop {
            let lease = self.residency.lease(Some(self.frame.call), Purpose::Restore, |_| Vec::new());
            let restored = Frame::timed(Some(&self.frame), || lease.wait_until_ready());
            if restored.is_err() {
                lease.undo();
            } else if pins {
                self.residency.tell(|books, now| books.policy.set_pinned(now, self.frame.owner, true));
            }
            if restored.is_ok() || !self.take_gave_way() {
                return self.explained(restored);
            }
        }
    }

    /// Call after allocating: fails unless the weights and state fit, and starts making room for them.
    pub fn claim_room(&self) -> Result<()> {
        let residency = self.residency;
        residency.with_books(|books| self.frame.read_kinds(books));
        self.explained(residency.do_chore(Chore::Wake))?;
        residency.survey();
        self.explained(residency.tell(|books, _| books.policy.claim_room(self.frame.owner)))
    }

    /// Why a hook made a native call fail, if one did.
    pub fn failure(&self) -> Option<Error> {
        self.explained(self.frame.refusal.get().map_or(Ok(()), Err)).err()
    }

    /// Fails if a write to the owner's buffers has been dropped for want of RAM.
    pub fn check_writes(&self) -> Result<()> {
        let elsewhere = self.residency.with_books(|books| books.take_lost_write(self.frame.owner));
        self.explained(self.frame.lost_write.take().or(elsewhere).map_or(Ok(()), Err))
    }

    /// Forgets the latest failure, and returns whether it was only that another graph needed the room.
    pub fn take_gave_way(&self) -> bool {
        self.frame.refusal.take();
        self.residency.with_books(|books| books.policy.take_gave_way(self.frame.call))
    }

    /// Evicts everyone else, and returns whether that freed anything.
    pub fn evict_others(&self) -> bool {
        let before = self.residency.summary().held;
        self.residency.do_chore(Chore::ClearFor(self.frame.owner)).is_ok() && self.residency.summary().held < before
    }

    pub fn take_switch(&self) -> Option<Switch> {
        self.residency.with_books(|books| {
            let Traffic { bytes_in, bytes_out, bytes_evicted } = books.policy.take_traffic(self.frame.owner);
            let (to, waited) = (|| books.name_of(self.frame.owner), self.frame.waited.take());
            (bytes_in + bytes_evicted > 0).then(|| Switch { to: to(), bytes_in, bytes_out, bytes_evicted, waited })
        })
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let Self { residency, frame, is_left_open: false } = self else {
            return;
        };
        // An engine may return with work in flight, whose pages others could then wait for without end.
        while let Some(backend) = residency.with_books(|books| books.busy_backend(frame.call)) {
            // SAFETY: a backend retires its leases before it is freed, and this thread is the one using it.
            unsafe { sys::ggml_backend_synchronize(std::ptr::with_exposed_provenance_mut(backend)) };
        }
        INNERMOST.with(|innermost| innermost.replace(frame.outer.clone()));
        residency.tell(|books, now| {
            frame.read_kinds(books);
            books.policy.end_call(now, frame.call, frame.role != Role::DryRun);
            if frame.role == Role::Raw {
                if let Some(refusal) = frame.lost_write.get() {
                    books.record_lost_write(frame.owner, refusal);
                }
                books.policy.take_traffic(frame.owner);
                books.end_raw_call(frame.owner);
            }
        });
    }
}

/// An engine's call is a part of ours if we made it. Otherwise it takes its turn as ours do.
pub(super) fn begin_engine_call(residency: &Residency, object: Object, parent: Object, is_new: bool) {
    let ours = current(residency).filter(|frame| {
        residency.with_books(|books| {
            let is_ours = is_new && matches!(frame.role, Role::Load | Role::DryRun);
            if is_ours {
                books.bind(object, frame.owner);
            }
            is_ours || !is_new && books.owner_of(object) == Some(frame.owner)
        })
    });
    if let Some(frame) = ours {
        return frame.engine_calls.update(|calls| calls + 1);
    }
    let mut call = loop {
        let owner = residency.with_books(|books| books.begin_raw_call(object, parent, is_new));
        // This hook cannot report a failure, so a call that is cancelled while it waits begins again.
        if let Ok(call) = Call::begin(residency, owner, Role::Raw, None) {
            break call;
        }
    };
    if !is_new {
        // If it is cancelled, so is its first graph.
        let _ = call.wait_for_turn(None);
    }
    call.is_left_open = true;
}

pub(super) fn end_engine_call(residency: &Residency) {
    match current(residency) {
        Some(frame) if frame.engine_calls.get() > 0 => frame.engine_calls.update(|calls| calls - 1),
        Some(frame) if frame.role == Role::Raw => drop(Call { residency, frame, is_left_open: false }),
        _ => {}
    }
}
