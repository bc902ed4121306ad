//! Locates the upstream sources, patches a copy, and builds one ggml with the engines on it.

mod cuda;
mod native;
mod sources;
mod staging;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;

use sources::Upstream;
use staging::Tree;

fn main() -> Result<()> {
    let package = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let out = PathBuf::from(env::var("OUT_DIR")?);
    watch(&package.join("native"));
    watch(&package.join("patches"));
    if let Some(checkouts) = staging::checkouts(&package) {
        watch(&checkouts);
    }
    println!("cargo::rerun-if-env-changed={}", sources::SOURCE_DIR_VARIABLE);

    export_provenance(&package)?;
    if setting("DOCS_RS").is_some() {
        return Ok(());
    }

    let staged = out.join("src");
    for upstream in sources::ALL {
        Tree::to_compile(upstream, &package, &out.join("locate"))?.write(&staged.join(upstream.tree))?;
    }
    println!("cargo::metadata=source={}", staged.display());
    println!("cargo::metadata=lib={}", out.join("build/lib").display());
    native::build(&staged, &out)
}

fn export_provenance(package: &Path) -> Result<()> {
    let mut projects = Vec::new();
    for upstream in sources::ALL {
        let patches = staging::series(&package.join("patches").join(upstream.tree))?;
        let names: Vec<_> = patches.iter().filter_map(|patch| patch.file_stem()?.to_str()).collect();
        let Upstream { tree, package, version, .. } = upstream;
        projects.push(format!(
            "Upstream {{ name: {tree:?}, package: {package:?}, version: {version:?}, patches: &{names:?} }}"
        ));
    }
    let path = PathBuf::from(env::var("OUT_DIR")?).join("upstream.rs");
    Ok(std::fs::write(path, format!("&[{}]", projects.join(",")))?)
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// An environment variable that changes the build.
fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}
