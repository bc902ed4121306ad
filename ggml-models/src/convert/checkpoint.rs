//! Reads the safetensors files of a checkpoint, one tensor at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ggml_safe::DType;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use super::{CONFIG, unsupported};
use crate::collection::Collection;
use crate::file::read_start;
use crate::progress::Task;

const SINGLE_FILE: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

#[derive(Deserialize)]
struct ShardIndex {
    weight_map: BTreeMap<String, String>,
}

pub fn has_checkpoint(files: &dyn Collection) -> bool {
    files.contains(SINGLE_FILE) || files.contains(SHARD_INDEX)
}

struct Shard {
    file: File,
    data_start: u64,
}

/// The tensors that a converter has not yet taken.
pub(super) struct Checkpoint {
    tensors: BTreeMap<String, (Rc<Shard>, TensorInfo)>,
    progress: Arc<Task>,
}

/// One tensor, still on disk.
pub(super) struct Weight {
    name: String,
    shard: Rc<Shard>,
    info: TensorInfo,
    dtype: DType,
    progress: Arc<Task>,
}

impl Checkpoint {
    /// Fetches every shard and reads its header.
    pub(super) fn open(files: &dyn Collection) -> Result<Self> {
        let shard_names = if files.contains(SINGLE_FILE) {
            BTreeSet::from([SINGLE_FILE.to_owned()])
        } else {
            let index: ShardIndex = files.json(SHARD_INDEX)?;
            index.weight_map.into_values().collect()
        };
        let mut tensors = BTreeMap::new();
        for shard_name in shard_names {
            let (shard, header) = open_shard(&files.fetch(&shard_name)?).context(shard_name)?;
            let shard = Rc::new(shard);
            for (name, info) in header.tensors() {
                tensors.insert(name, (Rc::clone(&shard), info.clone()));
            }
        }
        let progress = Task::new(files.resolver(), format!("converting {}", files.label()));
        Ok(Self { tensors, progress })
    }

    /// Takes the tensor `name`, which must have `shape`, outermost dimension first.
    pub(super) fn take(&mut self, name: &str, shape: &[usize]) -> Result<Weight> {
        let (shard, info) =
            (self.tensors.remove(name)).with_context(|| format!("the checkpoint has no tensor {name}"))?;
        ensure!(info.shape == shape, "tensor {name} has the shape {:?}, but {CONFIG} implies {shape:?}", info.shape);
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            other => return Err(unsupported(format!("tensor {name} of type {other}"))),
        };
        let (start, end) = info.data_offsets;
        self.progress.add_to_total((end - start) as u64);
        Ok(Weight { name: name.to_owned(), shard, info, dtype, progress: self.progress.clone() })
    }

    /// Fails if a tensor that matters was not taken: the model would silently compute without it.
    pub(super) fn finish(self, is_redundant: impl Fn(&str) -> bool) -> Result<()> {
        match self.tensors.keys().find(|name| !is_redundant(name)) {
            Some(name) => Err(unsupported(format!("a model with the extra tensor {name}"))),
            None => Ok(()),
        }
    }
}

fn open_shard(path: &Path) -> Result<(Shard, Metadata)> {
    const CUT_SHORT: &str = "the file is cut short, or is not safetensors";
    let header_len = u64::from_le_bytes(*read_start(path)?.first_chunk().context(CUT_SHORT)?);
    let mut file = File::open(path)?;
    let file_len = file.metadata()?.len();
    let data_start = header_len.saturating_add(size_of::<u64>() as u64);
    ensure!(data_start <= file_len, CUT_SHORT);

    let mut header = vec![0; usize::try_from(data_start)?];
    file.read_exact(&mut header)?;
    let header: Metadata = serde_json::from_slice(&header[size_of::<u64>()..]).context("the header is damaged")?;
    ensure!(header.data_len() as u64 <= file_len - data_start, CUT_SHORT);
    Ok((Shard { file, data_start }, header))
}

impl Weight {
    /// The shape in ggml's order, row length first.
    pub(super) fn ggml_shape(&self) -> Vec<usize> {
        self.info.shape.iter().rev().copied().collect()
    }

    /// Reads the tensor and returns it as `dtype`.
    pub(super) fn encode(&self, dtype: DType) -> Result<Vec<u8>> {
        // Going through f32 a piece at a time keeps memory near the size of the result.
        const PIECE_BYTES: usize = 1 << 20;
        let (start, end) = self.info.data_offsets;
        let encode = || -> Result<Vec<u8>> {
            let mut encoded = Vec::new();
            for offset in (start..end).step_by(PIECE_BYTES) {
                let mut piece = vec![0; PIECE_BYTES.min(end - offset)];
                let position = self.shard.data_start + offset as u64;
                self.shard.file.read_exact_at(&mut piece, position)?;
                encoded.append(&mut dtype.quantize(&self.dtype.dequantize(&piece)?)?);
                self.progress.advance(piece.len() as u64);
            }
            Ok(encoded)
        };
        encode().with_context(|| format!("tensor {}", self.name))
    }
}
