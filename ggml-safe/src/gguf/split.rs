//! Models split over files named like `model-00001-of-00003.gguf`.

use std::path::{Path, PathBuf};

use super::Gguf;
use crate::{Error, Result};

/// A part's stem, its number from 1, and the number of parts.
fn parse_name(path: &Path) -> Option<(&str, u16, u16)> {
    let name = path.file_name()?.to_str()?.strip_suffix(".gguf")?;
    let (rest, count) = name.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let parse = |digits: &str| digits.parse().ok().filter(|&n| n > 0 && digits.len() == 5);
    Some((stem, parse(number)?, parse(count)?))
}

/// The files that belong with `first`, itself included, judged by its name alone.
///
/// The files need not exist, so this tells what to download.
///
/// # Errors
///
/// If the name is that of a later part; the error names the first.
pub fn part_paths(first: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let first = first.as_ref();
    let Some((stem, number, count)) = parse_name(first) else {
        return Ok(vec![first.to_owned()]);
    };
    let name = |part: u16| format!("{stem}-{part:05}-of-{count:05}.gguf");
    if number != 1 {
        let reason = format!("this is part {number} of {count}; name the first part, {}", name(1));
        return Err(Error::invalid_file(first, reason));
    }
    Ok((1..=count).map(|part| first.with_file_name(name(part))).collect())
}

/// The size of those of a model's files that exist.
pub fn total_bytes(first: impl AsRef<Path>) -> u64 {
    part_paths(first).iter().flatten().filter_map(|part| Some(part.metadata().ok()?.len())).sum()
}

/// Opens every file of the model that starts at `first`: just that one, unless it is split.
///
/// # Errors
///
/// As [`Gguf::open`] for each part, and if `first` is a later part, or a part is missing or has
/// been renamed. The error names the file that is wanted.
pub fn parts(first: impl AsRef<Path>) -> Result<Vec<Gguf>> {
    let first = first.as_ref();
    let paths = part_paths(first)?;
    let count = paths.len();
    let open = |(index, path): (usize, &PathBuf)| {
        if index > 0 && !path.exists() {
            let reason = format!("part {} of {count} is missing: {}", index + 1, path.display());
            return Err(Error::invalid_file(first, reason));
        }
        let part = Gguf::open(path)?;
        let stored_index = usize::from(part.get::<u16>("split.no")?.unwrap_or(0));
        // A merged file keeps the key, with a count of zero.
        let stored_count = usize::from(part.get::<u16>("split.count")?.unwrap_or(0)).max(1);
        if (stored_index, stored_count) != (index, count) {
            let number = stored_index + 1;
            let reason = format!(
                "this is part {number} of {stored_count}, so its name must end in \
                 -{number:05}-of-{stored_count:05}.gguf"
            );
            return Err(Error::invalid_file(path, reason));
        }
        Ok(part)
    };
    paths.iter().enumerate().map(open).collect()
}
