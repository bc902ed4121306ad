//! Naming and listing devices. Nothing here creates a CUDA context, apart from waking.

use std::ffi::CStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::str::FromStr;

use ggml_sys as sys;

use crate::{Error, Memory, Result, host, native};

/// The simulated GPU's memory. Only what is resident takes RAM.
#[cfg(feature = "sim")]
pub const SIM_CAPACITY: u64 = 16 * crate::GIB;

/// Where to run. It parses from and displays as `auto`, `cpu`, `sim` or `cuda0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The CUDA device with the most free memory, or the CPU if there is none.
    #[default]
    Auto,
    /// The CPU, where there is no budget and nothing takes turns.
    Cpu,
    /// A simulated GPU of its own: CPU kernels over paged memory. It needs the `sim` feature.
    Sim,
    /// The CUDA device with this index among those that `CUDA_VISIBLE_DEVICES` allows.
    Cuda(usize),
}

impl Device {
    /// Its description and memory, with `Auto` decided. This puts nothing on it.
    pub fn info(self) -> Result<DeviceInfo> {
        Ok(RawDevice::open(self)?.info())
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lower = name.trim().to_ascii_lowercase();
        let index = lower.strip_prefix("cuda").map(|index| index.trim_start_matches(':'));
        match (lower.as_str(), index.map(|index| if index.is_empty() { Ok(0) } else { index.parse() })) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("sim", _) => Ok(Self::Sim),
            (_, Some(Ok(index))) => Ok(Self::Cuda(index)),
            _ => {
                Err(Error::InvalidArgument(format!("unknown device {name:?}: use auto, cpu, sim or cuda0, cuda1, ...")))
            }
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => formatter.pad("auto"),
            Self::Cpu => formatter.pad("cpu"),
            Self::Sim => formatter.pad("sim"),
            Self::Cuda(index) => formatter.pad(&format!("cuda{index}")),
        }
    }
}

/// A device and its memory at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// How to ask for it.
    pub device: Device,
    /// Its product name.
    pub description: String,
    /// Its memory. The CPU's is the RAM that this process may use.
    pub memory: Memory,
    /// Whether it shares RAM with the CPU, so that evicting frees nothing.
    pub unified: bool,
    /// Whether buffers are paged at fixed addresses. If not, they move in larger pieces, which is slower.
    pub virtual_memory: bool,
}

/// The devices that this build can use: CUDA's, the simulated GPU, and the CPU.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let mut found = RawDevice::cuda_devices()?;
    found.extend(RawDevice::open(Device::Sim).ok());
    found.push(RawDevice::open(Device::Cpu)?);
    Ok(found.iter().map(RawDevice::info).collect())
}

/// A ggml device. A simulated one is freed with it.
#[derive(Debug)]
pub(crate) struct RawDevice {
    raw: NonNull<sys::ggml_backend_device>,
    pub device: Device,
}

// SAFETY: ggml's device functions may be called from any thread, also at once.
unsafe impl Send for RawDevice {}
// SAFETY: as for `Send`.
unsafe impl Sync for RawDevice {}

impl RawDevice {
    pub fn open(device: Device) -> Result<Self> {
        host::check_cpu()?;
        let unavailable =
            |reason: &str| Error::DeviceUnavailable { device: device.to_string(), reason: reason.to_owned() };
        let raw = match device {
            Device::Auto => {
                let roomiest = Self::cuda_devices()?.into_iter().rev().max_by_key(|device| device.memory().free);
                return roomiest.map_or_else(|| Self::open(Device::Cpu), Ok);
            }
            Device::Cuda(_) if !cfg!(feature = "cuda") => {
                return Err(unavailable("this build lacks the `cuda` feature"));
            }
            Device::Cuda(index) => {
                let all = Self::cuda_devices()?;
                let reason = match all.len() {
                    0 => "CUDA finds no device: check the driver and CUDA_VISIBLE_DEVICES".to_owned(),
                    count => format!("the last CUDA device is cuda{}", count - 1),
                };
                return all.into_iter().nth(index).ok_or_else(|| unavailable(&reason));
            }
            // SAFETY: it takes no pointers.
            Device::Cpu => native::call(|| unsafe { sys::ggml_backend_reg_dev_get(sys::ggml_backend_cpu_reg(), 0) })?,
            #[cfg(feature = "sim")]
            // SAFETY: it takes no pointers.
            Device::Sim => native::call(|| unsafe { sys::ggml_sim_device_new(SIM_CAPACITY as usize) })?,
            #[cfg(not(feature = "sim"))]
            Device::Sim => return Err(unavailable("this build lacks the `sim` feature")),
        };
        Self::new(raw, device).ok_or_else(|| unavailable("ggml does not offer it"))
    }

    fn new(raw: sys::ggml_backend_dev_t, device: Device) -> Option<Self> {
        let raw = NonNull::new(raw)?;
        // Sleep comes before any query, which would otherwise create a context. The CPU has neither option.
        for option in [sys::GGML_BACKEND_DEV_OPTION_SLEEP, sys::GGML_BACKEND_DEV_OPTION_FAST_UPLOAD] {
            // SAFETY: ggml has just returned the device.
            unsafe { sys::ggml_backend_dev_enable_option(raw.as_ptr(), option) };
        }
        Some(Self { raw, device })
    }

    fn cuda_devices() -> Result<Vec<Self>> {
        const REGISTRY: &CStr = c"CUDA";
        host::check_cpu()?;
        // SAFETY: the registry is checked for null, and its devices live for ever.
        native::call(|| unsafe {
            let registry = sys::ggml_backend_reg_by_name(REGISTRY.as_ptr());
            let count = if registry.is_null() { 0 } else { sys::ggml_backend_reg_dev_count(registry) };
            let open = |index| Self::new(sys::ggml_backend_reg_dev_get(registry, index), Device::Cuda(index));
            (0..count).filter_map(open).collect()
        })
    }

    pub fn as_ptr(&self) -> sys::ggml_backend_dev_t {
        self.raw.as_ptr()
    }

    pub fn name(&self) -> String {
        self.device.to_string()
    }

    pub fn info(&self) -> DeviceInfo {
        // SAFETY: the device is alive, and owns its description.
        unsafe {
            DeviceInfo {
                device: self.device,
                description: native::string(sys::ggml_backend_dev_description(self.as_ptr())).trim().to_owned(),
                memory: self.memory(),
                unified: sys::ggml_backend_dev_type(self.as_ptr()) == sys::GGML_BACKEND_DEVICE_TYPE_IGPU,
                virtual_memory: sys::ggml_backend_dev_has_virtual_memory(self.as_ptr()),
            }
        }
    }

    pub fn memory(&self) -> Memory {
        if self.device == Device::Cpu {
            return host::memory();
        }
        let (mut free, mut total) = (0, 0);
        // SAFETY: the device is alive, and both pointers are valid.
        unsafe { sys::ggml_backend_dev_memory(self.as_ptr(), &mut free, &mut total) };
        Memory { total: total as u64, free: free as u64 }
    }

    pub fn process_memory(&self) -> Option<u64> {
        let mut used = 0;
        // SAFETY: the device is alive, and the pointer is valid.
        unsafe { sys::ggml_backend_dev_process_memory(self.as_ptr(), &mut used) }.then_some(used as u64)
    }

    /// The file for the size of this GPU's context under this driver.
    pub fn context_record(&self, folder: &Path) -> Option<PathBuf> {
        let driver = std::fs::read_to_string("/sys/module/nvidia/version")
            .ok()
            .filter(|_| matches!(self.device, Device::Cuda(_)))?;
        let name = format!("{} {}", self.info().description, driver.trim())
            .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        Some(folder.join("contexts").join(name))
    }

    pub fn wake(&self) -> Result<()> {
        native::forget_errors();
        // SAFETY: the device is alive.
        match unsafe { sys::ggml_backend_dev_wake(self.as_ptr()) } {
            sys::GGML_STATUS_SUCCESS => Ok(()),
            sys::GGML_STATUS_ALLOC_FAILED => Err(self.out_of_memory()),
            _ => Err(Error::DeviceUnavailable { device: self.name(), reason: native::logged_error() }),
        }
    }

    /// Ends this process's context, unless ggml is still using it.
    ///
    /// # Safety
    ///
    /// No other code in this process has anything in that context.
    pub unsafe fn reset(&self) -> bool {
        // SAFETY: the caller's promise.
        let has_ended = unsafe { sys::ggml_backend_dev_reset(self.as_ptr()) };
        if has_ended {
            // The driver frees over 100 MiB of heap, which glibc would keep for each thread that has woken it.
            host::trim_heap();
        }
        has_ended
    }

    pub fn out_of_memory(&self) -> Error {
        Error::OutOfDeviceMemory { device: self.name(), free: self.memory().free }
    }
}

#[cfg(feature = "sim")]
impl Drop for RawDevice {
    fn drop(&mut self) {
        if self.device == Device::Sim {
            // SAFETY: whatever has buffers or backends on it holds the `Gpu`, and so this.
            unsafe { sys::ggml_sim_device_free(self.as_ptr()) };
        }
    }
}
