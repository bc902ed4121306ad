//! The device as its driver sees it, whatever the library believes.

use std::ffi::c_void;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use ggml_safe::sim::{CAPACITY, Faults};
use ggml_safe::{Device, Gpu, MIB};
use libloading::Library;

use super::StopOnDrop;

const HOG_VARIABLE: &str = "GGML_TURNS_TEST_LEAVE_FREE";

// SAFETY: the driver's library is safe to load.
static DRIVER: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());

/// What other processes hold, which the tests take to be constant.
static BASELINE: LazyLock<u64> = LazyLock::new(|| super::device().info().unwrap().memory.used());

/// Calls the driver, and returns whether it succeeded.
macro_rules! driver {
    ($name:literal($($argument:expr => $type:ty),*)) => {
        // SAFETY: each use gives the signature in cuda.h, and valid pointers.
        unsafe { DRIVER.get::<unsafe extern "C" fn($($type),*) -> i32>($name.as_bytes()).unwrap()($($argument),*) == 0 }
    };
}

fn ordinal() -> i32 {
    let Device::Cuda(index) = super::device() else { panic!("this needs GGML_TURNS_TEST_DEVICE=cuda0") };
    index as i32
}

pub(super) fn note_baseline() {
    LazyLock::force(&BASELINE);
}

pub fn is_awake(gpu: &Gpu) -> bool {
    gpu.simulator().map_or_else(has_primary_context, |simulator| simulator.stats().awake)
}

pub fn has_primary_context() -> bool {
    let (mut flags, mut active) = (0, 0);
    assert!(driver!("cuDevicePrimaryCtxGetState"(ordinal() => i32, &mut flags => *mut u32, &mut active => *mut i32)));
    active != 0
}

pub fn held(gpu: &Gpu) -> u64 {
    gpu.info().memory.used().saturating_sub(*BASELINE)
}

/// The most that is held while `work` runs. CUDA is asked every millisecond.
pub fn peak_during<T>(gpu: &Gpu, work: impl FnOnce() -> T) -> (T, u64) {
    if let Some(simulator) = gpu.simulator() {
        return (work(), simulator.stats().peak);
    }
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut peak = 0;
            while !is_done.load(Ordering::Relaxed) {
                peak = peak.max(held(gpu));
                thread::sleep(Duration::from_millis(1));
            }
            peak.max(held(gpu))
        });
        let result = (StopOnDrop(&is_done), work()).1;
        (result, watcher.join().unwrap())
    })
}

/// Another process, which holds the free memory until this is dropped.
pub struct Hog {
    gpu: Gpu,
    process: Option<Child>,
}

impl Hog {
    pub fn leaving(gpu: &Gpu, free: u64) -> Self {
        if let Some(simulator) = gpu.simulator() {
            simulator
                .set_faults(Faults { foreign_bytes: CAPACITY - simulator.stats().used - free, ..Faults::default() });
            return Self { gpu: gpu.clone(), process: None };
        }
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "support::card::hog_process", "--ignored", "--nocapture"]);
        let mut process =
            command.env(HOG_VARIABLE, free.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("holding")), "the other process got no memory");
        Self { gpu: gpu.clone(), process: Some(process) }
    }

    /// Tries to allocate more, and returns whether it could.
    pub fn grow(&mut self, bytes: u64) -> bool {
        let Some(process) = &mut self.process else {
            let (simulator, free) = (self.gpu.simulator().unwrap(), self.gpu.info().memory.free);
            let foreign_bytes = CAPACITY - simulator.stats().used - free + if bytes <= free { bytes } else { 0 };
            simulator.set_faults(Faults { foreign_bytes, ..Faults::default() });
            return bytes <= free;
        };
        writeln!(process.stdin.as_mut().unwrap(), "{bytes}").unwrap();
        BufReader::new(process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap().parse().unwrap()
    }
}

impl Drop for Hog {
    fn drop(&mut self) {
        match &mut self.process {
            // Waiting closes its input.
            Some(process) => drop(process.wait()),
            None => self.gpu.simulator().unwrap().set_faults(Faults::default()),
        }
    }
}

#[test]
#[ignore = "the other process of `Hog`"]
fn hog_process() {
    let leave: usize = env::var(HOG_VARIABLE).unwrap().parse().unwrap();
    let mut context = std::ptr::null_mut();
    assert!(driver!("cuInit"(0 => u32)));
    assert!(driver!("cuDevicePrimaryCtxRetain"(&mut context => *mut *mut c_void, ordinal() => i32)));
    assert!(driver!("cuCtxSetCurrent"(context => *mut c_void)));
    for size in [4096, 256, 16, 2].map(|size| size * MIB as usize) {
        let (mut free, mut total, mut address) = (0, 0, 0);
        while driver!("cuMemGetInfo_v2"(&mut free => *mut usize, &mut total => *mut usize))
            && free >= leave + size
            && driver!("cuMemAlloc_v2"(&mut address => *mut u64, size => usize))
        {}
    }
    println!("holding");
    for line in std::io::stdin().lines() {
        let (size, mut address) = (line.unwrap().parse().unwrap(), 0);
        println!("{}", driver!("cuMemAlloc_v2"(&mut address => *mut u64, size => usize)));
    }
}
