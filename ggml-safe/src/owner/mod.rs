//! The owners of device memory, and their turns.

mod canceller;
mod owned;
mod turn;

use std::ops::ControlFlow;

use ggml_residency::{Chore, OwnerId, Priority};

pub use canceller::Canceller;
pub(crate) use owned::Owned;
pub(crate) use turn::{Progress, Turn};

use crate::residency::{Books, Call, Name, Profile, Role};
use crate::status::Footprint;
use crate::{Error, Gpu, Result};

/// A model, a context or a user's tensors: the unit that takes turns. On the CPU it does nothing.
///
/// Its buffers must be freed before it is dropped, inside [`Owner::visit`], as [`Owned`] does.
#[derive(Debug)]
pub struct Owner {
    gpu: Gpu,
    id: OwnerId,
    canceller: Canceller,
    /// Used only on the CPU. On a GPU the residency keeps the name.
    name: parking_lot::Mutex<String>,
}

/// What a model is called: its file's name, without the extension.
#[cfg(any(feature = "llama", feature = "whisper"))]
pub(crate) fn name_for(path: &std::path::Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

impl Owner {
    pub(crate) fn new(gpu: &Gpu, name: Name) -> Self {
        Self::register(gpu, None, Profile { name, parent: None, has_call_state: false })
    }

    /// For an owner whose state means nothing between its calls.
    #[cfg(feature = "whisper")]
    pub(crate) fn with_call_state(gpu: &Gpu, name: Name) -> Self {
        Self::register(gpu, None, Profile { name, parent: None, has_call_state: true })
    }

    /// An owner that uses this one's buffers too. It must be dropped first.
    pub(crate) fn child(&self, name: Name) -> Self {
        Self::register(&self.gpu, Some(&self.canceller), Profile { name, parent: Some(self.id), has_call_state: false })
    }

    fn register(gpu: &Gpu, parent: Option<&Canceller>, profile: Profile) -> Self {
        let name = profile.name.to_string().into();
        let id = gpu.residency().map(|residency| residency.with_books(|books| books.add_owner(profile)));
        let id = id.unwrap_or_default();
        Self { gpu: gpu.clone(), id, canceller: Canceller::new(gpu, id, parent), name }
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    #[cfg(all(feature = "llama", feature = "whisper"))]
    pub(crate) fn id(&self) -> OwnerId {
        self.id
    }

    fn with_books<T>(&self, body: impl FnOnce(&mut Books) -> T) -> Option<T> {
        self.gpu.residency().map(|residency| residency.with_books(body))
    }

    pub(crate) fn name(&self) -> String {
        self.with_books(|books| books.name_of(self.id)).unwrap_or_else(|| self.name.lock().clone())
    }

    pub(crate) fn set_name(&self, name: &str) {
        name.clone_into(&mut self.name.lock());
        self.with_books(|books| books.rename(self.id, Name::exact(name)));
    }

    pub(crate) fn set_priority(&self, priority: Option<Priority>) {
        self.with_books(|books| books.set_priority(self.id, priority));
    }

    /// Runs native calls that create its engine objects and fill them, as [`Self::take_turn`] does.
    pub(crate) fn load<T>(&self, call: impl FnMut(&Turn<'_>) -> Result<T>) -> Result<T> {
        self.in_turn(Role::Load, &mut |_| ControlFlow::Continue(()), |turn| turn.with_retries(call))
    }

    /// Waits for its turn, and runs native calls that compute. `progress` can also cancel a wait.
    ///
    /// If the device runs out of memory, everyone else is evicted and `call` runs once more, as
    /// it does after giving way to another thread.
    #[cfg(any(feature = "llama", feature = "whisper"))]
    pub(crate) fn take_turn<T>(
        &self,
        priority: Priority,
        progress: Progress<'_>,
        call: impl FnMut(&Turn<'_>) -> Result<T>,
    ) -> Result<T> {
        self.in_turn(Role::Compute(priority), progress, |turn| turn.with_retries(call))
    }

    /// The same, for calls that must not run twice.
    pub(crate) fn take_one_turn<T>(&self, call: impl FnOnce(&Turn<'_>) -> Result<T>) -> Result<T> {
        self.in_turn(Role::Compute(Priority::Normal), &mut |_| ControlFlow::Continue(()), call)
    }

    fn in_turn<T>(&self, role: Role, progress: Progress<'_>, call: impl FnOnce(&Turn<'_>) -> Result<T>) -> Result<T> {
        let cancellations = self.canceller.count();
        let progress =
            &mut |done| if self.canceller.count() == cancellations { progress(done) } else { ControlFlow::Break(()) };
        self.reporting(Turn::begin(&self.gpu, self.id, role, progress)?, |turn| turn.wait().and_then(|()| call(turn)))
    }

    /// Runs native calls that free, read or write this owner's buffers. It waits for no turn.
    pub(crate) fn visit<T>(&self, call: impl FnOnce(&Turn<'_>) -> T) -> T {
        self.reporting(Turn::begin_regardless(&self.gpu, self.id, Role::Visit), call)
    }

    fn reporting<T>(&self, turn: Turn<'_>, call: impl FnOnce(&Turn<'_>) -> T) -> T {
        let (result, switch) = (call(&turn), turn.call().and_then(Call::take_switch));
        drop(turn);
        // A second panic would abort the process.
        if let Some(switch) = switch.filter(|_| !std::thread::panicking()) {
            self.gpu.report(&switch);
        }
        result
    }

    /// Runs native calls that only allocate. Any size is admitted, since nothing becomes resident.
    /// It adds to the estimate what the graphs planned meanwhile would take from pools.
    #[cfg(any(feature = "llama", feature = "whisper"))]
    pub(crate) fn dry_run(&self, call: impl FnOnce(&Turn<'_>) -> Result<crate::Estimate>) -> Result<crate::Estimate> {
        struct Measuring;
        impl Drop for Measuring {
            fn drop(&mut self) {
                // SAFETY: null ends it.
                unsafe { ggml_sys::ggml_backend_measure_scratch(std::ptr::null_mut()) };
            }
        }
        let mut pools = 0;
        let mut estimate = {
            let _measuring = Measuring;
            // SAFETY: the guard ends it before `pools` is read or gone.
            unsafe { ggml_sys::ggml_backend_measure_scratch(&raw mut pools) };
            call(&Turn::begin_regardless(&self.gpu, self.id, Role::DryRun))?
        };
        if let Some(residency) = self.gpu.residency().filter(|_| estimate.device.total() > 0) {
            estimate.device.pools = pools as u64 + residency.rounding(estimate.device.weights + estimate.device.state);
        }
        Ok(estimate)
    }

    /// The budget, less the device's context and pinned others. `None` on the CPU.
    #[cfg(any(feature = "llama", feature = "whisper"))]
    pub(crate) fn available(&self, takes_headroom: bool) -> Option<u64> {
        self.gpu.residency()?.survey();
        self.with_books(|books| books.policy.available_to(self.id, takes_headroom))
    }

    /// Call when loading is done, so that the first switch is as quick as the rest. It does not wait.
    pub(crate) fn prepare_switches(&self) {
        if let Some(residency) = self.gpu.residency() {
            residency.tell(|books, _| books.policy.save_ahead(self.id));
        }
    }

    /// Lets its graphs go on more slowly where they would not fit, if the device can.
    #[cfg(feature = "llama")]
    pub(crate) fn allow_spilling(&self) {
        if self.gpu.can_spill() {
            self.with_books(|books| books.policy.allow_spilling(self.id));
        }
    }

    pub(crate) fn prefetch(&self) {
        if let Some(residency) = self.gpu.residency() {
            residency.prefetch(self.id);
        }
    }

    pub(crate) fn park(&self) -> Result<()> {
        self.gpu.evict(&self.name(), Chore::Park(self.id))
    }

    pub(crate) fn restore(&self, pins: bool) -> Result<()> {
        let progress = &mut |_| ControlFlow::Continue(());
        let turn = Turn::begin(&self.gpu, self.id, Role::Visit, progress)?;
        self.reporting(turn, |turn| turn.call().map_or(Ok::<_, Error>(()), |call| call.restore(pins)))
    }

    pub(crate) fn unpin(&self) {
        if let Some(residency) = self.gpu.residency() {
            residency.tell(|books, now| books.policy.set_pinned(now, self.id, false));
        }
    }

    pub(crate) fn canceller(&self) -> &Canceller {
        &self.canceller
    }

    pub(crate) fn footprint(&self) -> Footprint {
        self.with_books(|books| books.footprint(self.id)).unwrap_or_default()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(residency) = self.gpu.residency() {
            residency.tell(|books, _| books.remove_owner(self.id));
        }
    }
}
