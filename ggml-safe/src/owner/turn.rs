//! One owner's native calls on one thread.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;

use ggml_residency::OwnerId;

use crate::residency::{Call, Role};
use crate::{Error, Gpu, Result, native};

/// Gets the fraction done, and cancels the work by breaking.
pub(crate) type Progress<'a> = &'a mut dyn FnMut(f32) -> ControlFlow<()>;

pub(crate) struct Turn<'a> {
    gpu: &'a Gpu,
    /// `None` on the CPU.
    call: Option<Call<'a>>,
    progress: Option<RefCell<Progress<'a>>>,
    done: Cell<f32>,
}

impl<'a> Turn<'a> {
    pub(super) fn begin(
        gpu: &'a Gpu,
        owner: OwnerId,
        role: Role,
        progress: &'a mut (dyn FnMut(f32) -> ControlFlow<()> + '_),
    ) -> Result<Self> {
        let mut turn = Self { gpu, call: None, progress: Some(RefCell::new(progress)), done: Cell::new(0.0) };
        turn.call = gpu
            .residency()
            .map(|residency| Call::begin(residency, owner, role, Some(&|| turn.report())))
            .transpose()?;
        Ok(turn)
    }

    pub(super) fn begin_regardless(gpu: &'a Gpu, owner: OwnerId, role: Role) -> Self {
        let call = gpu.residency().map(|residency| Call::begin_regardless(residency, owner, role));
        Self { gpu, call, progress: None, done: Cell::new(0.0) }
    }

    pub(super) fn call(&self) -> Option<&Call<'a>> {
        self.call.as_ref()
    }

    fn report(&self) -> ControlFlow<()> {
        self.progress.as_ref().map_or(ControlFlow::Continue(()), |progress| progress.borrow_mut()(self.done.get()))
    }

    /// Waits until it is the owner's turn, and starts fetching its pages.
    pub(super) fn wait(&self) -> Result<()> {
        self.call().map_or(Ok(()), |call| call.wait_for_turn(Some(&|| self.report())))
    }

    /// Call between graphs. Reports the progress, and waits here if the turn has gone to another,
    /// since a wait inside the engine could not be cancelled.
    #[cfg(any(feature = "llama", feature = "whisper"))]
    pub(crate) fn between_graphs(&self, done: f32) -> Result<()> {
        self.done.set(done);
        if self.report().is_break() { Err(Error::Cancelled) } else { self.wait() }
    }

    pub(super) fn with_retries<T>(&self, mut attempt: impl FnMut(&Turn<'_>) -> Result<T>) -> Result<T> {
        let mut may_evict = true;
        loop {
            let result = attempt(self);
            let (Some(call), writes) = (self.call(), self.check_writes()) else {
                return result;
            };
            let gave_way = call.take_gave_way();
            match result {
                Err(Error::OverBudget { .. } | Error::OutOfDeviceMemory { .. } | Error::OutOfHostMemory { .. })
                    if gave_way => {}
                Err(Error::OutOfDeviceMemory { .. }) if may_evict && call.evict_others() => may_evict = false,
                Err(ref error) if self.gpu.make_room_for(error) => {}
                result => return result.and_then(|value| writes.map(|()| value)),
            }
        }
    }

    /// Fails if a write to the owner's buffers has been dropped for want of RAM.
    pub(crate) fn check_writes(&self) -> Result<()> {
        self.call().map_or(Ok(()), Call::check_writes)
    }

    /// Why a native call failed: for want of memory, or else for the reason that `otherwise` gives.
    pub(crate) fn explain(&self, otherwise: impl FnOnce() -> Error) -> Error {
        self.call().and_then(Call::failure).or_else(native::host_shortage).unwrap_or_else(otherwise)
    }

    /// Why a native call failed, where the engine's own log says enough.
    pub(crate) fn engine_error(&self) -> Error {
        self.explain(native::engine_error)
    }

    /// The error for a graph that ran out of memory, in a hook or in the driver.
    pub(crate) fn out_of_memory(&self) -> Error {
        self.explain(|| self.gpu.raw_device().out_of_memory())
    }

    /// Call after allocating: fails unless the weights and state fit, and starts making room for them.
    pub(crate) fn claim_room(&self) -> Result<()> {
        self.call().map_or(Ok(()), Call::claim_room)
    }
}
