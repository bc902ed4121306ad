//! A device with a budget.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ggml_residency::{Allowances, Budget, Chore, HostBudget, Settings};

use crate::device::{Device, DeviceInfo, RawDevice};
use crate::residency::{ContextRecord, Layout, MOVERS, Residency, Running};
use crate::status::{Status, Switch};
use crate::{Bytes, GIB, MIB, Result, host, upload};

/// See "What the budget covers" in docs/memory.md for the measurements behind these.
const CUDA_ALLOWANCES: Allowances = Allowances { context: 640 * MIB, first_use: 216 * MIB, margin: 32 * MIB };

#[cfg(feature = "sim")]
const SIM_ALLOWANCES: Allowances =
    Allowances { context: ggml_sys::GGML_SIM_CONTEXT_SIZE as u64, first_use: 0, margin: 0 };

/// What the default budget leaves free. Larger cards tend to drive larger desktops, which need more.
fn headroom(total: u64) -> u64 {
    (total / 8).clamp(GIB / 2, GIB)
}

/// By default, what only saves time takes up to a third of the RAM, and leaves an eighth free.
fn host_budget(given: Option<u64>) -> HostBudget {
    let total = host::memory().total;
    HostBudget { most: given.unwrap_or(u64::MAX), spare: given.unwrap_or(total / 3), left_free: total / 8 }
}

type SwitchObserver = Box<dyn Fn(&Switch) + Send + Sync>;

/// A device on which models take turns within a memory budget.
///
/// Clones share the device, and each model holds one, so they can be dropped in any order.
/// Creating it puts nothing on the device.
#[derive(Clone)]
pub struct Gpu(Arc<Shared>);

struct Shared {
    #[cfg(feature = "llama")]
    shelf: crate::llama::Shelf,
    device: Arc<RawDevice>,
    /// `None` on the CPU.
    paging: Option<Running>,
    on_switch: Option<SwitchObserver>,
}

impl Gpu {
    /// Starts with the defaults: the best device, shared with other programs.
    pub fn builder() -> GpuBuilder {
        GpuBuilder::default()
    }

    /// The device in use, never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.0.device.device
    }

    /// The device's description and memory. This never wakes it.
    pub fn info(&self) -> DeviceInfo {
        self.0.device.info()
    }

    /// What is on the device. This never wakes it. On the CPU it is empty.
    pub fn status(&self) -> Status {
        self.residency().map(Residency::status).unwrap_or_default()
    }

    /// Creates the CUDA context now, so that the next call does not wait for it and
    /// [`Status::reserved`] is measured.
    pub fn wake(&self) -> Result<()> {
        self.residency().map_or(Ok(()), Residency::wake)
    }

    /// Waits until no call is running, parks everything, and ends the CUDA context if
    /// [`GpuBuilder::exclusive`] allows it. The next call wakes what it needs.
    pub fn release(&self) -> Result<()> {
        self.evict("the release", Chore::Release)
    }

    /// Fixes the budget, and returns once this process holds at most `bytes`. Running calls go on,
    /// and keep to it from their next graph.
    pub fn set_budget(&self, bytes: u64) -> Result<()> {
        self.warn_of(bytes);
        self.evict("the context with any pinned models", Chore::SetBudget(bytes))
    }

    /// Explains why a budget of `bytes` cannot apply on this device, or returns `None` if it can.
    /// Setting such a budget logs this as a warning.
    pub fn budget_caveat(&self, bytes: u64) -> Option<String> {
        let (info, budget) = (self.info(), Bytes(bytes));
        if info.device == Device::Cpu {
            Some(format!(
                "the budget of {budget} has no effect, because it is for GPU memory and the device is the CPU"
            ))
        } else if bytes > info.memory.total {
            Some(format!(
                "the budget of {budget} is more than the {} that {} has",
                Bytes(info.memory.total),
                info.device
            ))
        } else {
            info.unified.then(|| {
                format!(
                    "{} uses the same RAM as the CPU, so models do not take turns and must fit in {budget} together",
                    info.device
                )
            })
        }
    }

    fn warn_of(&self, budget: u64) {
        if let Some(caveat) = self.budget_caveat(budget) {
            tracing::warn!("{caveat}");
        }
    }

    /// The controls of a [`Device::Sim`].
    #[cfg(feature = "sim")]
    pub fn simulator(&self) -> Option<crate::sim::Simulator<'_>> {
        (self.device() == Device::Sim).then(|| crate::sim::Simulator(&self.0.device))
    }

    /// The device for calls through ggml-sys. Buffers allocated on it count against the budget
    /// and take turns. It is valid while this `Gpu` is.
    pub fn as_ptr(&self) -> ggml_sys::ggml_backend_dev_t {
        self.0.device.as_ptr()
    }

    pub(crate) fn evict(&self, what: &str, chore: Chore) -> Result<()> {
        loop {
            match self.residency().map_or(Ok(()), |residency| residency.evict(what, chore)) {
                Err(error) if self.make_room_for(&error) => {}
                result => return result,
            }
        }
    }

    /// Drops an idle conversation if the error is a lack of RAM which that could mend, and returns whether it has.
    #[cfg_attr(not(feature = "llama"), allow(unused_variables))]
    pub(crate) fn make_room_for(&self, error: &crate::Error) -> bool {
        cfg_select! {
            feature = "llama" => self.shelf().make_room_for(error),
            _ => false,
        }
    }

    pub(crate) fn raw_device(&self) -> &RawDevice {
        &self.0.device
    }

    pub(crate) fn residency(&self) -> Option<&Residency> {
        self.0.paging.as_ref().map(|running| &*running.residency)
    }

    #[cfg(feature = "llama")]
    pub(crate) fn shelf(&self) -> &crate::llama::Shelf {
        &self.0.shelf
    }

    #[cfg(feature = "llama")]
    pub(crate) fn can_spill(&self) -> bool {
        self.residency().is_some_and(|residency| residency.layout().can_spill)
    }

    pub(crate) fn report(&self, switch: &Switch) {
        let Switch { to, bytes_in, bytes_out, bytes_evicted, waited } = switch;
        tracing::info!(to, bytes_in, bytes_out, bytes_evicted, ?waited, "switched");
        if let Some(observer) = &self.0.on_switch {
            observer(switch);
        }
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Gpu").field(&self.device()).finish()
    }
}

/// Settings for a [`Gpu`].
#[must_use]
pub struct GpuBuilder {
    device: Device,
    budget: Option<u64>,
    host_budget: Option<u64>,
    release_after: Option<Duration>,
    time_slice: Duration,
    exclusive: bool,
    virtual_memory: bool,
    cache_folder: Option<PathBuf>,
    on_switch: Option<SwitchObserver>,
}

impl Default for GpuBuilder {
    fn default() -> Self {
        Self {
            device: Device::Auto,
            budget: None,
            host_budget: None,
            release_after: None,
            time_slice: Duration::from_millis(500),
            exclusive: false,
            virtual_memory: true,
            cache_folder: None,
            on_switch: None,
        }
    }
}

impl GpuBuilder {
    /// Chooses the device. One that is missing is an error, never a move to the CPU.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Limits all that this process holds on the device, its context included.
    ///
    /// By default the budget is what other programs leave, less some headroom, and it follows them
    /// as they grow and shrink.
    pub fn budget(self, bytes: u64) -> Self {
        Self { budget: Some(bytes), ..self }
    }

    /// Limits the RAM for copies of pages, for pages that do not fit on the device, and for idle conversations.
    ///
    /// Beyond it, weights are read from their files again and the oldest conversations are evaluated again. By default
    /// that happens beyond a third of the RAM, and what cannot be had again may take all that is available.
    pub fn host_budget(self, bytes: u64) -> Self {
        Self { host_budget: Some(bytes), ..self }
    }

    /// Does what [`Gpu::release`] does after this long without a call, but leaves pinned models.
    pub fn release_after(self, idle: Duration) -> Self {
        Self { release_after: Some(idle), ..self }
    }

    /// Sets how long a busy model runs while another thread's model waits for its memory. The
    /// default is half a second.
    pub fn time_slice(self, length: Duration) -> Self {
        Self { time_slice: length, ..self }
    }

    /// With `false`, works as on a GPU without virtual memory, which is detected by itself.
    pub fn virtual_memory(self, allowed: bool) -> Self {
        Self { virtual_memory: allowed, ..self }
    }

    /// Remembers the size of the CUDA context in this folder, for each GPU and driver, so that
    /// later processes can estimate with it before they have one.
    pub fn cache_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_folder: Some(folder.into()), ..self }
    }

    /// Calls `observer` on the calling thread after each call that had to move memory.
    pub fn on_switch(self, observer: impl Fn(&Switch) + Send + Sync + 'static) -> Self {
        Self { on_switch: Some(Box::new(observer)), ..self }
    }

    /// Lets releasing end the process's CUDA context too, which frees several hundred MiB and
    /// lets the card rest. Other processes are not affected.
    ///
    /// # Safety
    ///
    /// No other code in this process has CUDA memory or handles on this device at any time while
    /// the `Gpu` lives. Ending the context would free them, and the driver cannot tell us of them.
    pub unsafe fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// Opens the device. A CUDA device has one `Gpu` at a time, since its budget covers the process.
    pub fn build(self) -> Result<Gpu> {
        let device = Arc::new(RawDevice::open(self.device)?);
        let traits = match device.device {
            Device::Cuda(_) => Some((CUDA_ALLOWANCES, 2 * MIB)),
            #[cfg(feature = "sim")]
            Device::Sim => Some((SIM_ALLOWANCES, 64 << 10)),
            _ => None,
        };
        let host_budget = host_budget(self.host_budget);
        let start = |(allowances, granule)| {
            let DeviceInfo { memory, unified, virtual_memory, .. } = device.info();
            let has_virtual_memory = virtual_memory && self.virtual_memory;
            let settings = Settings {
                budget: self
                    .budget
                    .map_or(Budget::Shared { free: memory.free, headroom: headroom(memory.total) }, Budget::Fixed),
                host_budget,
                allowances,
                time_slice: self.time_slice,
                release_after: self.release_after,
                may_reset: self.exclusive,
                is_unified: unified,
                freeing_waits: !has_virtual_memory,
                movers: MOVERS,
                readers: host::parallelism().clamp(MOVERS, upload::MAX_THREADS),
            };
            // SAFETY: the device is alive.
            let can_spill =
                has_virtual_memory && !unified && unsafe { ggml_sys::ggml_backend_dev_can_spill(device.as_ptr()) };
            let layout = Layout { granule, has_virtual_memory, is_unified: unified, can_spill };
            let record =
                ContextRecord::read(self.cache_folder.as_deref().and_then(|folder| device.context_record(folder)));
            Running::start(Arc::clone(&device), settings, layout, record)
        };
        let paging = traits.map(start).transpose()?;
        let gpu = Gpu(Arc::new(Shared {
            #[cfg(feature = "llama")]
            shelf: crate::llama::Shelf::new(host_budget),
            device,
            paging,
            on_switch: self.on_switch,
        }));
        if let Some(bytes) = self.budget {
            gpu.warn_of(bytes);
        }
        Ok(gpu)
    }
}
