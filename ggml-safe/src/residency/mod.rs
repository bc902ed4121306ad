//! The policy: which pages are on the device, and who runs next.
//!
//! ggml moves pages and calls the [`hooks`] as the engines allocate and compute. A hook records
//! what is needed in the [`table`] and waits; the [`movers`] ask the [`planner`] what to move
//! next. One lock guards it all, and is never held during a move.

mod hooks;
mod leases;
mod movers;
mod overhead;
mod owned;
mod owner;
mod pager;
mod parking;
mod planner;
mod rotation;
mod slices;
mod state;
pub mod table;
mod turn;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ggml_sys as sys;
use parking_lot::{Condvar, Mutex, MutexGuard};

pub use overhead::Allowances;
pub(crate) use owned::Owned;
pub use owner::Owner;
pub(crate) use turn::Turn;

use crate::device::RawDevice;
use crate::status::{Footprint, Status};
use crate::{Error, MIB, Result};
use state::{Power, State};

/// Enough that one copies while another maps, and few enough that the engines' own copies do not queue.
const MOVERS: usize = 3;

type Locked<'a> = MutexGuard<'a, State>;

pub struct Settings {
    pub budget: u64,
    pub host_budget: Option<u64>,
    pub allowances: Allowances,
    pub context_record: Option<std::path::PathBuf>,
    pub time_slice: Duration,
    pub release_after: Option<Duration>,
    pub may_reset: bool,
    pub virtual_memory: bool,
}

pub struct Residency {
    device: Arc<RawDevice>,
    may_reset: bool,
    state: Mutex<State>,
    /// For the movers: there may be something to move.
    work: Condvar,
    /// For callers: a move, lease or turn has ended.
    changed: Condvar,
    /// For the idle timer.
    idle: Condvar,
}

impl Residency {
    pub fn status(&self) -> Status {
        let mut state = self.state.lock();
        state.refresh_contents();
        let table = &state.table;
        let owners = table.owners.iter().filter(|(id, _)| **id != table::OUTSIDER);
        Status {
            budget: state.budget,
            reserved: state.overhead.reserved(),
            awake: state.power == Power::Awake,
            held: table.charged() + state.overhead.current,
            peak: state.peak,
            residents: owners.map(|(&id, owner)| (owner.name.clone(), Footprint::of(table, id))).collect(),
        }
    }
}

/// Paging on one device, with its threads, until this is dropped.
pub struct Running {
    pub residency: Arc<Residency>,
    threads: Vec<JoinHandle<()>>,
}

impl Running {
    pub fn start(device: Arc<RawDevice>, settings: &Settings) -> Result<Self> {
        let residency = Arc::new(Residency {
            device,
            may_reset: settings.may_reset,
            state: Mutex::new(State::new(settings)),
            work: Condvar::new(),
            changed: Condvar::new(),
            idle: Condvar::new(),
        });
        let params = sys::ggml_backend_paging_params {
            page_size: page_size(settings.budget.saturating_sub(settings.allowances.context)) as usize,
            movable: !settings.virtual_memory,
            hooks: &hooks::HOOKS,
            user_data: Arc::as_ptr(&residency).cast_mut().cast(),
        };
        // SAFETY: the hooks are static, and `Drop` keeps their data alive for as long as paging is on.
        if !unsafe { sys::ggml_backend_dev_enable_paging(residency.device.as_ptr(), params) } {
            let reason = "it already has a Gpu in this process: clone that one".to_owned();
            return Err(Error::DeviceUnavailable { device: residency.device.name(), reason });
        }

        let mut running = Self { residency, threads: Vec::new() };
        for _ in 0..MOVERS {
            running.spawn("ggml-mover", Residency::run_mover)?;
        }
        if let Some(patience) = settings.release_after {
            running.spawn("ggml-idle", move |residency| residency.run_idle_timer(patience))?;
        }
        Ok(running)
    }

    fn spawn(&mut self, name: &str, body: impl FnOnce(&Residency) + Send + 'static) -> Result<()> {
        let residency = Arc::clone(&self.residency);
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || body(&residency));
        self.threads.push(thread.map_err(|error| Error::Engine(format!("cannot start a thread: {error}")))?);
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let residency = &self.residency;
        {
            let mut state = residency.state.lock();
            // The idle timer may be in the middle of a release, which needs the movers.
            residency.changed.wait_while(&mut state, |state| state.releasing);
            state.closing = true;
        }
        residency.work.notify_all();
        residency.idle.notify_all();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        // SAFETY: the device is alive, and `may_reset` is the application's promise.
        unsafe {
            if residency.may_reset {
                residency.device.reset();
            }
            if !sys::ggml_backend_dev_disable_paging(residency.device.as_ptr()) {
                // Buffers made through ggml-sys still point at the hooks' data.
                std::mem::forget(Arc::clone(residency));
            }
        }
    }
}

/// Large pages are cheap to map, and small ones waste less of a small budget.
fn page_size(usable: u64) -> u64 {
    (usable / 256).next_power_of_two().clamp(2 * MIB, 32 * MIB)
}
