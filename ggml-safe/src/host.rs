//! This machine's RAM and processor.

use std::num::NonZero;

use ggml_sys as sys;
use once_cell::sync::Lazy;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Error, Memory, Result};

/// The machine's RAM, or what this process's cgroup allows of it, as in a container or a systemd service.
pub fn memory() -> Memory {
    let mut system = System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    let (total, free) = (system.total_memory(), system.available_memory());
    let this = Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[this]),
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    // A container may show its cgroup as the root, while the process's path is still the host's.
    match system.process(this).and_then(sysinfo::Process::cgroup_limits).or_else(|| system.cgroup_limits()) {
        // Its own figure for free memory counts the page cache as used.
        Some(limits) => {
            Memory { total: limits.total_memory, free: free.min(limits.total_memory.saturating_sub(limits.rss)) }
        }
        None => Memory { total, free },
    }
}

/// The system would grant more than there is, and end the process when it is touched.
pub(crate) fn check_room(needed: u64) -> Result<()> {
    let available = memory().free;
    if needed > available { Err(Error::OutOfHostMemory { needed, available }) } else { Ok(()) }
}

/// Gives the heap's unused pages back to the system.
pub(crate) fn trim_heap() {
    // SAFETY: it touches nothing that is allocated.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// The threads that can run at once, which honours affinity and a container's quota.
pub(crate) fn parallelism() -> usize {
    static THREADS: Lazy<usize> = Lazy::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    *THREADS
}

/// How many threads to compute with. More than there are cores only spin against each other.
pub(crate) fn threads(requested: Option<NonZero<usize>>) -> i32 {
    static CORES: Lazy<usize> = Lazy::new(|| System::physical_core_count().unwrap_or(usize::MAX));
    requested.map_or_else(|| *CORES, NonZero::get).min(parallelism()).min(sys::GGML_MAX_N_THREADS as usize) as i32
}

type Compiled = unsafe extern "C" fn() -> i32;

/// Each instruction set that ggml can be compiled for, and whether this processor has it.
fn instruction_sets() -> Vec<(&'static str, Compiled, bool)> {
    macro_rules! sets {
        ($detected:path: $($name:tt $compiled:ident),*) => {{
            use $detected as detected;
            vec![$(($name, sys::$compiled as Compiled, detected!($name))),*]
        }};
    }
    #[cfg(target_arch = "x86_64")]
    return sets!(std::arch::is_x86_feature_detected:
        "ssse3" ggml_cpu_has_ssse3, "avx" ggml_cpu_has_avx, "avx2" ggml_cpu_has_avx2, "avxvnni" ggml_cpu_has_avx_vnni,
        "bmi2" ggml_cpu_has_bmi2, "f16c" ggml_cpu_has_f16c, "fma" ggml_cpu_has_fma, "avx512f" ggml_cpu_has_avx512,
        "avx512vbmi" ggml_cpu_has_avx512_vbmi, "avx512vnni" ggml_cpu_has_avx512_vnni, "avx512bf16" ggml_cpu_has_avx512_bf16);
    #[cfg(target_arch = "aarch64")]
    return sets!(std::arch::is_aarch64_feature_detected:
        "neon" ggml_cpu_has_neon, "fp16" ggml_cpu_has_fp16_va, "dotprod" ggml_cpu_has_dotprod, "i8mm" ggml_cpu_has_matmul_int8,
        "sve" ggml_cpu_has_sve);
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Vec::new()
}

fn compiled_sets() -> impl Iterator<Item = (&'static str, bool)> {
    // SAFETY: each returns a constant.
    instruction_sets()
        .into_iter()
        .filter(|(_, compiled, _)| unsafe { compiled() } != 0)
        .map(|(name, _, present)| (name, present))
}

/// The vector instruction sets that ggml's CPU kernels were compiled for.
pub fn cpu_features() -> Vec<&'static str> {
    compiled_sets().map(|(name, _)| name).collect()
}

/// Call before anything that could run a CPU kernel, which registering the backends does.
pub(crate) fn check_cpu() -> Result<()> {
    let missing: Vec<_> = compiled_sets().filter(|(_, present)| !present).map(|(name, _)| name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let reason = format!(
        "this build needs {}, which this processor lacks: build it here, or with GGML_SYS_CPU=baseline",
        missing.join(", ")
    );
    Err(Error::DeviceUnavailable { device: "cpu".to_owned(), reason })
}
