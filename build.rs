//! Records what the command was built from, for `--version`.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

fn main() -> Result<()> {
    // A package has no repository, and one that encloses it is someone else's.
    let commit = Path::new(".git").exists().then(commit).flatten();
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=BUILD_COMMIT={}", commit.map(|commit| format!(" ({commit})")).unwrap_or_default());
    println!("cargo::rustc-env=BUILD_TARGET={}", env::var("TARGET")?);
    println!("cargo::rustc-env=BUILD_FEATURES={}", env::var("CARGO_CFG_FEATURE")?.replace("default,", ""));
    Ok(())
}

fn commit() -> Option<String> {
    println!("cargo::rerun-if-changed={}", git(&["rev-parse", "--git-path", "logs/HEAD"])?);
    git(&["rev-parse", "--short", "HEAD"])
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
