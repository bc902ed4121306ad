//! The syntax of a MODEL argument.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Error, Result, bail, ensure};

use super::precision::Precision;

const HUB_PREFIX: &str = "hf:";
const SYNTHETIC_PREFIX: &str = "synthetic:";

/// Where a model comes from: `PATH` or `hf:owner/repo[/file]`, then an optional `:PRECISION`;
/// or `synthetic:NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelSource {
    pub(super) location: Location,
    pub(super) precision: Option<Precision>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Location {
    Local(PathBuf),
    Synthetic(String),
    Hub { repo: RepoId, file: Option<String> },
}

/// A model repository on the Hugging Face hub.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct RepoId {
    pub owner: String,
    pub name: String,
}

/// Whether `path` stays inside the folder that it is joined to.
pub(super) fn is_plain_relative(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

fn parse_hub(text: &str) -> Result<Location> {
    if let Some((_, suffix)) = text.rsplit_once(':') {
        let known = Precision::ALL.map(|precision| precision.to_string());
        bail!(
            "`{suffix}` is not one of the precisions {}; name a ready-made GGUF as hf:owner/repo/file",
            known.join(", ")
        );
    }
    let is_name = |part: &&str| part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let mut parts = text.splitn(3, '/');
    match (parts.next().filter(is_name), parts.next().filter(is_name)) {
        (Some(owner), Some(name)) if is_plain_relative(text) => Ok(Location::Hub {
            repo: RepoId { owner: owner.to_owned(), name: name.to_owned() },
            file: parts.next().map(str::to_owned),
        }),
        _ => bail!("expected hf:owner/repo or hf:owner/repo/file"),
    }
}

impl ModelSource {
    /// Whether it names a single local file, which need not exist.
    pub fn is_file(&self) -> bool {
        matches!(&self.location, Location::Local(path) if !path.is_dir())
    }
}

impl FromStr for ModelSource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(name) = text.strip_prefix(SYNTHETIC_PREFIX) {
            return Ok(Self { location: Location::Synthetic(name.to_ascii_lowercase()), precision: None });
        }
        let (text, precision) = text
            .rsplit_once(':')
            .and_then(|(rest, suffix)| Some((rest, Some(Precision::from_name(suffix)?))))
            .unwrap_or((text, None));
        ensure!(!text.is_empty(), "expected a file, a folder or hf:owner/repo");
        ensure!(!text.contains("://"), "a URL is not a model; write hf:owner/repo or hf:owner/repo/file");
        let location = match text.strip_prefix(HUB_PREFIX) {
            Some(rest) => parse_hub(rest)?,
            None => Location::Local(text.into()),
        };
        Ok(Self { location, precision })
    }
}

impl fmt::Display for ModelSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Location::Local(path) => write!(f, "{}", path.display())?,
            Location::Synthetic(name) => write!(f, "{SYNTHETIC_PREFIX}{name}")?,
            Location::Hub { repo, file } => {
                write!(f, "{HUB_PREFIX}{}/{}", repo.owner, repo.name)?;
                if let Some(file) = file {
                    write!(f, "/{file}")?;
                }
            }
        }
        self.precision.map_or(Ok(()), |precision| write!(f, ":{precision}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::{DEFAULT_LLM, DEFAULT_WHISPER};

    #[test]
    fn a_source_prints_as_it_was_written() {
        for text in [
            DEFAULT_LLM,
            DEFAULT_WHISPER,
            "hf:a/b:q8_0",
            "hf:a/b/deep/é model.gguf",
            "models/tiny:q4_0",
            "odd:name.gguf",
            "synthetic:llama-8b",
        ] {
            assert_eq!(text.parse::<ModelSource>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn only_a_known_precision_is_split_from_a_path() {
        let parse = |text: &str| text.parse::<ModelSource>().unwrap();
        assert_eq!(parse("tiny:Q5_0").location, Location::Local("tiny".into()));
        assert_eq!(parse("tiny:Q5_0").precision, Some(Precision::Q5_0));
        assert_eq!(parse("tiny:v2").location, Location::Local("tiny:v2".into()));
    }

    #[test]
    fn a_malformed_source_says_what_to_write() {
        for (text, hint) in [
            ("", "a file, a folder"),
            ("hf:", "hf:owner/repo"),
            ("hf:whisper", "hf:owner/repo"),
            ("hf:a/b c", "hf:owner/repo"),
            ("hf:a/b/../c.gguf", "hf:owner/repo"),
            ("hf:a/b:Q4_K_M", "f16, q8_0, q5_0, q4_0"),
            ("https://huggingface.co/a/b", "hf:owner/repo"),
        ] {
            let error = text.parse::<ModelSource>().unwrap_err().to_string();
            assert!(error.contains(hint), "{text}: {error}");
        }
    }
}
