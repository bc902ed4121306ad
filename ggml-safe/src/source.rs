//! The files that a buffer of weights was filled from, so that its pages need no copy in RAM.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result};

/// A model's files, kept open. Renaming, replacing or deleting one therefore does no harm.
#[derive(Debug)]
pub(crate) struct Files {
    pub path: PathBuf,
    /// Each with what it was like when it was opened.
    pub parts: Vec<(File, Metadata)>,
}

/// Some of a tensor. It lies within one of the blocks in which ggml reads a source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    /// In the buffer.
    pub start: usize,
    pub length: usize,
    pub file: usize,
    pub offset: u64,
    /// Of what was loaded. A file's times can be set, and can be too coarse to show a change.
    pub hash: u64,
}

#[derive(Debug)]
pub(crate) struct Source {
    files: Arc<Files>,
    /// By their starts. Between them are zeros.
    extents: Vec<Extent>,
}

impl Source {
    pub fn new(files: Arc<Files>, mut extents: Vec<Extent>) -> Self {
        extents.sort_by_key(|extent| extent.start);
        Self { files, extents }
    }

    /// Whether nothing suggests that a file has been written to.
    pub fn seems_intact(&self) -> bool {
        let stamp = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        self.files.parts.iter().all(|(file, then)| file.metadata().is_ok_and(|now| stamp(&now) == stamp(then)))
    }

    /// Fills one of ggml's blocks with exactly what was loaded, or fails.
    pub fn read(&self, start: usize, block: &mut [u8]) -> io::Result<()> {
        let (end, first) = (start + block.len(), self.extents.partition_point(|extent| extent.start < start));
        let mut filled = 0;
        for extent in self.extents[first..].iter().take_while(|extent| extent.start < end) {
            block[filled..extent.start - start].fill(0);
            filled = extent.start - start + extent.length;
            let bytes = &mut block[extent.start - start..filled];
            self.files.parts[extent.file].0.read_exact_at(bytes, extent.offset)?;
            if xxh3_64(bytes) != extent.hash {
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
        block[filled..].fill(0);
        Ok(())
    }

    /// The path and the reason for the error that follows a failed read.
    pub fn explain(&self, error: &io::Error) -> (PathBuf, String) {
        let cause = match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
                "it has changed since it was loaded".to_owned()
            }
            _ => error.to_string(),
        };
        (self.files.path.clone(), format!("weights that have no copy in RAM cannot be read again, because {cause}"))
    }
}

impl Files {
    pub fn read(&self, file: usize, offset: u64, into: &mut [u8]) -> Result<()> {
        self.parts[file].0.read_exact_at(into, offset).map_err(Error::io(&self.path))
    }
}
