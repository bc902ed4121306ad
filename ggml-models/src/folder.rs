//! A local folder as a collection of model files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Resolver;
use super::collection::Collection;

pub(super) struct Folder<'a> {
    resolver: &'a Resolver,
    path: PathBuf,
    names: Vec<String>,
}

impl<'a> Folder<'a> {
    pub(super) fn open(resolver: &'a Resolver, path: &Path) -> Result<Self> {
        let path = path.canonicalize()?;
        let mut names = Vec::new();
        for entry in fs::read_dir(&path)? {
            names.extend(entry?.file_name().into_string());
        }
        names.sort();
        Ok(Self { resolver, path, names })
    }
}

impl Collection for Folder<'_> {
    fn resolver(&self) -> &Resolver {
        self.resolver
    }

    fn label(&self) -> &str {
        let name = self.path.file_name().and_then(|name| name.to_str());
        name.unwrap_or("model")
    }

    /// Sizes and times stand for the content, because hashing gigabytes would slow every start.
    fn revision(&self) -> Result<String> {
        let mut revision = self.path.display().to_string();
        let is_input = |name: &&String| [".json", ".jinja", ".safetensors"].iter().any(|end| name.ends_with(end));
        for name in self.names.iter().filter(is_input) {
            let metadata = fs::metadata(self.path.join(name)).with_context(|| name.clone())?;
            revision += &format!("\n{name} {} {:?}", metadata.len(), metadata.modified()?);
        }
        Ok(revision)
    }

    fn names(&self) -> &[String] {
        &self.names
    }

    fn fetch_listed(&self, name: &str) -> Result<PathBuf> {
        Ok(self.path.join(name))
    }
}
