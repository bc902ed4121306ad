//! Finds the pinned upstream sources, which arrive inside two crates that are never built.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

/// An upstream project and the crate that carries it.
pub struct Upstream {
    /// The source tree's folder in the crate, and the name of its folder of patches.
    pub tree: &'static str,
    pub package: &'static str,
    pub version: &'static str,
    checksum: &'static str,
    /// The parts of the tree that the build reads.
    pub parts: &'static [&'static str],
}

pub const LLAMA: Upstream = Upstream {
    tree: "llama.cpp",
    package: "llama-cpp-sys-4",
    version: "0.11.0",
    checksum: "814738cddce0c910aa0f5192fd9d3e2ff7e447453e66326dd2f5df7f1375aea3",
    parts: &["CMakeLists.txt", "LICENSE", "cmake", "common", "ggml", "include", "src", "vendor"],
};

pub const WHISPER: Upstream = Upstream {
    tree: "whisper.cpp",
    package: "whisper-rs-sys",
    version: "0.15.0",
    checksum: "6986c0fe081241d391f09b9a071fbcbb59720c3563628c3c829057cf69f2a56f",
    parts: &["CMakeLists.txt", "include", "src"],
};

pub const ALL: [&Upstream; 2] = [&LLAMA, &WHISPER];

/// Names a folder that holds unpatched `llama.cpp` and `whisper.cpp` trees.
pub const SOURCE_DIR_VARIABLE: &str = "GGML_SYS_SOURCE_DIR";

impl Upstream {
    /// The unpatched tree. `scratch` is a folder that may be written.
    pub fn locate(&self, package_dir: &Path, scratch: &Path) -> Result<PathBuf> {
        if let Some(folder) = env::var_os(SOURCE_DIR_VARIABLE) {
            let tree = Path::new(&folder).join(self.tree);
            ensure!(tree.is_dir(), "{SOURCE_DIR_VARIABLE} is set, but {} is not a folder", tree.display());
            return Ok(tree);
        }
        let package = match self.beside(package_dir) {
            Some(package) => package,
            None => self.ask_cargo(package_dir, scratch)?,
        };
        Ok(package.join(self.tree))
    }

    /// In a registry cache or a `cargo vendor` folder, the crate is our neighbour.
    fn beside(&self, package_dir: &Path) -> Option<PathBuf> {
        let pinned = format!("version = \"{}\"", self.version);
        [format!("{}-{}", self.package, self.version), self.package.to_owned()]
            .into_iter()
            .map(|name| package_dir.with_file_name(name))
            .find(|package| {
                fs::read_to_string(package.join("Cargo.toml"))
                    .is_ok_and(|manifest| manifest.lines().find(|line| line.starts_with("version")) == Some(&pinned))
            })
    }

    fn ask_cargo(&self, package_dir: &Path, scratch: &Path) -> Result<PathBuf> {
        let manifest = self.write_probe(&scratch.join(self.package))?;
        // Cargo finds its configuration, and so any source replacement, by working directory.
        let folders = [Some(scratch.to_owned()), Some(package_dir.to_owned()), env::var_os("PWD").map(PathBuf::from)];
        let mut failure = String::new();
        for offline in [true, false] {
            for folder in folders.iter().flatten().filter(|folder| folder.is_dir()) {
                let output = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
                    .args(["metadata", "--format-version=1", "--filter-platform=host-tuple", "--manifest-path"])
                    .arg(&manifest)
                    .args(offline.then_some("--offline"))
                    .current_dir(folder)
                    .output()
                    .context("cannot run cargo")?;
                if output.status.success() {
                    return self.find_in(&serde_json::from_slice(&output.stdout)?);
                }
                failure = String::from_utf8_lossy(&output.stderr).into_owned();
            }
        }
        bail!(
            "cargo cannot provide {} {}; run `cargo fetch`, or set {SOURCE_DIR_VARIABLE}:\n{failure}",
            self.package,
            self.version
        )
    }

    /// A package that depends on the crate alone. The lock file makes cargo verify the checksum.
    fn write_probe(&self, folder: &Path) -> Result<PathBuf> {
        let Self { package, version, checksum, .. } = self;
        fs::create_dir_all(folder)?;
        fs::write(folder.join("lib.rs"), "")?;
        fs::write(
            folder.join("Cargo.lock"),
            format!(
                "version = 4\n[[package]]\nname = \"{package}\"\nversion = \"{version}\"\n\
                 source = \"registry+https://github.com/rust-lang/crates.io-index\"\nchecksum = \"{checksum}\"\n"
            ),
        )?;
        let manifest = folder.join("Cargo.toml");
        fs::write(
            &manifest,
            format!(
                "[workspace]\n[package]\nname = \"probe\"\nedition = \"2021\"\n[lib]\npath = \"lib.rs\"\n\
                 [build-dependencies]\n{package} = {{ version = \"={version}\", default-features = false }}\n"
            ),
        )?;
        Ok(manifest)
    }

    fn find_in(&self, metadata: &serde_json::Value) -> Result<PathBuf> {
        let packages = metadata["packages"].as_array().into_iter().flatten();
        packages
            .filter(|package| package["name"] == self.package)
            .find_map(|package| Path::new(package["manifest_path"].as_str()?).parent())
            .map(Path::to_owned)
            .with_context(|| format!("cargo does not list {}", self.package))
    }
}
