//! Makes the patched copy of an upstream tree that is compiled.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};
use walkdir::WalkDir;

use crate::sources::Upstream;

/// A source tree in memory, by relative path.
pub struct Tree(BTreeMap<PathBuf, Vec<u8>>);

/// The folder in which `make vendor` checks the series out, if this package is in its repository.
pub fn checkouts(package: &Path) -> Option<PathBuf> {
    Some(package.with_file_name("vendor").join("ggml")).filter(|folder| folder.join("README.md").exists())
}

impl Tree {
    /// The project's checkout if there is one, or else the pinned source with the patches applied.
    pub fn to_compile(upstream: &Upstream, package: &Path, scratch: &Path) -> Result<Self> {
        match checkouts(package).map(|folder| folder.join(upstream.tree)).filter(|checkout| checkout.is_dir()) {
            Some(checkout) => Self::read(&checkout, upstream.parts),
            None => {
                let patches = package.join("patches").join(upstream.tree);
                Self::patched(&upstream.locate(package, scratch)?, upstream.parts, &patches)
            }
        }
    }

    fn read(root: &Path, parts: &[&str]) -> Result<Self> {
        let mut files = BTreeMap::new();
        for entry in parts.iter().flat_map(|part| WalkDir::new(root.join(part))) {
            let entry = entry?;
            if entry.file_type().is_file() {
                files.insert(entry.path().strip_prefix(root)?.to_owned(), fs::read(entry.path())?);
            }
        }
        Ok(Self(files))
    }

    /// Reads a tree and applies a folder of files written by `git format-patch`.
    fn patched(root: &Path, parts: &[&str], patches: &Path) -> Result<Self> {
        let mut tree = Self::read(root, parts)?;
        for patch in series(patches)? {
            tree.apply(&fs::read(&patch)?).with_context(|| format!("patch {} does not apply", patch.display()))?;
        }
        Ok(tree)
    }

    fn apply(&mut self, patch: &[u8]) -> Result<()> {
        for file in PatchSet::parse_bytes(patch, ParseOptions::gitdiff()) {
            let file = file?;
            let (path, creates) = match file.operation().strip_prefix(1) {
                FileOperation::Create(path) => (path, true),
                FileOperation::Modify { modified, .. } => (modified, false),
                _ => bail!("only creating and changing files is supported"),
            };
            let path = PathBuf::from(std::str::from_utf8(&path)?);
            let before: &[u8] = match (self.0.get(&path), creates) {
                (Some(before), false) => before,
                (None, true) => &[],
                (Some(_), true) => bail!("{} already exists", path.display()),
                (None, false) => bail!("{} does not exist", path.display()),
            };
            let hunks = file.patch().as_text().context("binary patches are not supported")?;
            let after = diffy::apply_bytes(before, hunks).with_context(|| format!("in {}", path.display()))?;
            self.0.insert(path, after);
        }
        Ok(())
    }

    /// Touches only the files that differ, because one header can cost a whole CUDA build.
    pub fn write(&self, root: &Path) -> Result<()> {
        for (path, contents) in &self.0 {
            let path = root.join(path);
            if fs::read(&path).ok().as_ref() != Some(contents) {
                fs::create_dir_all(path.parent().unwrap_or(root))?;
                fs::write(&path, contents)?;
            }
        }
        // Upstream's build globs for sources, so a leftover file would be compiled.
        for entry in WalkDir::new(root) {
            let entry = entry?;
            if entry.file_type().is_file() && !self.0.contains_key(entry.path().strip_prefix(root)?) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

/// The patches in a folder, in the order in which they apply.
pub fn series(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut patches = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    patches.retain(|path| path.extension().is_some_and(|extension| extension == "patch"));
    patches.sort();
    Ok(patches)
}
