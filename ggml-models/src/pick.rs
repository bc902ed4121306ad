//! Picks the model among the files of a folder or a hub repository.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ggml_safe::gguf;

use super::collection::Collection;
use super::precision::Precision;
use super::{Kind, convert, file};

/// The names of draft models begin with these.
const DRAFTS: [&str; 4] = ["mtp-", "dflash-", "eagle3-", "dspark-"];

/// Returns the file that is `named`, or else the model in `files` that `tag` picks, converted if need be.
pub(super) fn resolve(files: &dyn Collection, named: Option<&str>, tag: Option<&str>) -> Result<PathBuf> {
    let (expected, precision) = (files.resolver().expected, tag.and_then(Precision::from_name));
    if let Some(name) = named {
        file::check_request(Path::new(name), tag)?;
        return fetch_ready(files, name);
    }
    let ready: Vec<&str> = (files.names().iter().map(String::as_str))
        .filter(|name| ready_kind(name).is_some_and(|kind| kind.check(expected).is_ok()))
        .collect();
    if convert::has_checkpoint(files) && (ready.is_empty() || precision.is_some()) {
        if let (Some(tag), None) = (tag, precision) {
            let known = Precision::ALL.map(|precision| precision.to_string()).join(", ");
            bail!("there is no ready-made {tag} file, and safetensors can only be converted to {known}");
        }
        return convert::converted(files, precision.unwrap_or(Precision::F16), expected);
    }
    let chosen = match tag.filter(|_| !ready.is_empty()) {
        Some(tag) => {
            vec![tagged(&ready, tag).with_context(|| format!("there is no {tag} among {}", ready.join(", ")))?]
        }
        None => ready.clone(),
    };
    match chosen[..] {
        [name] => fetch_ready(files, name).with_context(|| name.to_owned()),
        [] => bail!(
            "found no safetensors checkpoint and no {}",
            match expected {
                Some(Kind::Llm) => "GGUF file; use a GGUF of this model",
                Some(Kind::Whisper) => "whisper.cpp model (ggml*.bin)",
                None => "GGUF or whisper.cpp model; use a GGUF of this model",
            }
        ),
        _ => bail!("there are several models; add a tag such as :Q4_K_M, or the name of one: {}", ready.join(", ")),
    }
}

/// The first name with the tag in any letter case, preferably at its end. F16 is not found in BF16, nor Q4_K in Q4_K_M.
fn tagged<'a>(names: &[&'a str], tag: &str) -> Option<&'a str> {
    // Without a digit it could be the end of another tag.
    let joins = |letter: char| letter.is_alphanumeric() || letter == '_' && !tag.contains(char::is_numeric);
    ['.', '-'].into_iter().find_map(|end| {
        let pattern = format!("{tag}{end}").to_ascii_lowercase();
        names.iter().copied().find(|name| {
            let name = name.to_ascii_lowercase();
            name.match_indices(&pattern).any(|(start, _)| !name[..start].ends_with(joins))
        })
    })
}

/// What a file's name says that it is, if an engine could be pointed at it.
pub(super) fn ready_kind(name: &str) -> Option<Kind> {
    let path = Path::new(name);
    let stem = path.file_stem()?.to_str()?;
    match path.extension()?.to_str()? {
        "gguf" if !is_companion(stem) && gguf::part_paths(path).is_ok() => Some(Kind::Llm),
        "bin" if stem.contains("ggml") => Some(Kind::Whisper),
        _ => None,
    }
}

/// An encoder of images, a draft, or the statistics for quantising. A model that was made with those can mention them
/// after its tag.
fn is_companion(stem: &str) -> bool {
    let is_tag = |word: &str| matches!(word.trim_start_matches(['i', 'I']).as_bytes(), [b'q' | b'Q', b'0'..=b'9', ..]);
    let is_statistics = stem.split_once("imatrix").is_some_and(|(before, _)| !before.split(['-', '.']).any(is_tag));
    stem.contains("mmproj") || DRAFTS.iter().any(|draft| stem.starts_with(draft)) || is_statistics
}

fn fetch_ready(files: &dyn Collection, name: &str) -> Result<PathBuf> {
    let expected = files.resolver().expected;
    if let Some(kind) = ready_kind(name) {
        kind.check(expected)?;
    }
    let parts = gguf::part_paths(name)?;
    let parts: Vec<_> = parts.iter().map(|part| part.to_string_lossy()).collect();
    parts.iter().try_for_each(|part| files.require(part))?;
    let mut paths = (parts.iter().map(|part| files.fetch(part))).collect::<Result<Vec<_>>>()?;
    let first = paths.swap_remove(0);
    file::check(&first, expected)?;
    Ok(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_matches_a_whole_word_in_any_case() {
        let names = [
            "m-BF16.gguf",
            "m-F16.gguf",
            "m-IQ4_XS.gguf",
            "m-q4_k_m-00001-of-00002.gguf",
            "m-q4_k_m.gguf",
            "Q8_0/m-Q8_0-00001-of-00002.gguf",
        ];
        let found = ["f16", "Q4_K_M", "q8_0", "Q4_XS", "Q4_K", "XS"].map(|tag| tagged(&names, tag));
        assert_eq!(found, [Some(names[1]), Some(names[4]), Some(names[5]), None, None, None]);
    }

    #[test]
    fn a_model_that_only_mentions_a_companion_is_none() {
        assert!(["m-imatrix", "m.imatrix", "mtp-m-Q8_0", "m.mmproj-f16"].into_iter().all(is_companion));
        assert!(!["m-IQ4_XS-imatrix", "m-mtp-Q4_0"].into_iter().any(is_companion));
    }
}
