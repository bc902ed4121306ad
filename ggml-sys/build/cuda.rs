//! Finds the CUDA toolkit and the architectures to compile for.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::setting;

pub fn configure(cmake: &mut cmake::Config) -> Result<()> {
    let toolkit = toolkit()?;
    // Conda keeps headers and libraries under targets/ only.
    let target = toolkit.join(format!("targets/{}-linux", env::var("CARGO_CFG_TARGET_ARCH")?));
    cmake
        .define("GGML_CUDA", "ON")
        .define("CMAKE_CUDA_COMPILER", toolkit.join("bin/nvcc"))
        .define("CUDAToolkit_ROOT", if target.join("bin/nvcc").exists() { &target } else { &toolkit })
        .define("CMAKE_CUDA_ARCHITECTURES", architectures()?);
    Ok(())
}

fn toolkit() -> Result<PathBuf> {
    let has_compiler = |root: &Path| root.join("bin/nvcc").exists();
    if let Some(root) = setting("CUDA_PATH") {
        ensure!(has_compiler(Path::new(&root)), "CUDA_PATH is {root}, which has no bin/nvcc");
        return Ok(root.into());
    }
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter_map(|bin| Some(bin.parent()?.to_owned()))
        .chain(["/usr/local/cuda".into()])
        .find(|root| has_compiler(root))
        .context("the `cuda` feature needs the CUDA toolkit: put nvcc on PATH, or set CUDA_PATH")
}

fn architectures() -> Result<String> {
    if let Some(architectures) = setting("CUDAARCHS") {
        return Ok(architectures);
    }
    let listing = Command::new("nvidia-smi").args(["--query-gpu=compute_cap", "--format=csv,noheader"]).output();
    let listing = listing.ok().filter(|output| output.status.success()).map(|output| output.stdout).unwrap_or_default();
    let present: BTreeSet<_> = String::from_utf8_lossy(&listing)
        .split_whitespace()
        .map(|version| version.replace('.', "") + "-real")
        .collect();
    ensure!(!present.is_empty(), "no GPU found to compile for: name the architectures, such as CUDAARCHS=\"86;89\"");
    Ok(Vec::from_iter(present).join(";"))
}
