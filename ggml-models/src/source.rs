//! The syntax of a model's name.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use super::Error;
use super::precision::Precision;

const HUB_PREFIX: &str = "hf:";
const SYNTHETIC_PREFIX: &str = "synthetic:";
/// The only revisions with slashes that can be told from a file's path.
const PULL_REQUESTS: &str = "refs/pr/";

/// Where a model comes from: a file, a folder, `hf:owner/repo[@revision][/file]` or `synthetic:NAME`.
///
/// A folder or a repository can end in a tag. `:Q4_K_M` picks the ready-made file with that in its name, and `:f16`,
/// `:q8_0`, `:q5_0` and `:q4_0` also choose what safetensors are converted to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelSource {
    pub(super) location: Location,
    pub(super) tag: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Location {
    Local(PathBuf),
    Synthetic(String),
    Hub(HubPlace),
}

/// A repository on the Hugging Face hub, or one of its files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct HubPlace {
    pub owner: String,
    pub name: String,
    pub revision: Option<String>,
    pub file: Option<String>,
}

/// Whether `path` stays inside the folder that it is joined to.
pub(super) fn is_plain_relative(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

fn is_word(text: &str) -> bool {
    is_plain_relative(text) && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

fn parse_hub(text: &str) -> Option<HubPlace> {
    let (owner, rest) = text.split_once('/').filter(|_| is_plain_relative(text))?;
    let (name, mut rest) = rest.split_at(rest.find(['@', '/']).unwrap_or(rest.len()));
    let mut revision = None;
    if let Some(after) = rest.strip_prefix('@') {
        let last = after.strip_prefix(PULL_REQUESTS).unwrap_or(after);
        let word = last.split('/').next().filter(|word| is_word(word))?;
        rest = &last[word.len()..];
        revision = Some(after[..after.len() - rest.len()].to_owned());
    }
    let file = rest.strip_prefix('/').map(str::to_owned);
    (is_word(owner) && is_word(name)).then(|| HubPlace {
        owner: owner.to_owned(),
        name: name.to_owned(),
        revision,
        file,
    })
}

impl ModelSource {
    /// Whether it names a single local file, which need not exist.
    pub fn is_file(&self) -> bool {
        matches!(&self.location, Location::Local(path) if !path.is_dir())
    }

    /// Whether it begins with `hf:`.
    pub fn is_on_hub(&self) -> bool {
        matches!(self.location, Location::Hub(_))
    }

    /// Whether it begins with `synthetic:`.
    pub fn is_synthetic(&self) -> bool {
        matches!(self.location, Location::Synthetic(_))
    }

    /// What to call it where a path would say too much: a local model's name without its folder, its extension and the
    /// number of its part, or else the whole name.
    pub fn short_name(&self) -> String {
        let Location::Local(path) = &self.location else {
            return self.to_string();
        };
        let is_model_file =
            path.extension().is_some_and(|end| ["gguf", "bin"].iter().any(|known| end.eq_ignore_ascii_case(known)));
        let whole = std::path::absolute(path).unwrap_or_default();
        let name =
            if is_model_file { whole.file_stem() } else { whole.file_name() }.unwrap_or_default().to_string_lossy();
        let name = name.rsplit_once("-00001-of-").map_or(&*name, |(stem, _)| stem);
        self.tag.as_ref().map_or_else(|| name.to_owned(), |tag| format!("{name}:{tag}"))
    }

    fn parse(text: &str) -> Result<Self> {
        if let Some(name) = text.strip_prefix(SYNTHETIC_PREFIX) {
            return Ok(Self { location: Location::Synthetic(name.to_ascii_lowercase()), tag: None });
        }
        ensure!(!text.contains("://"), "a URL is not a model; write hf:owner/repo or hf:owner/repo/file");
        let on_hub = text.strip_prefix(HUB_PREFIX);
        let text = on_hub.unwrap_or(text);
        let (text, tag) = match text.rsplit_once(':') {
            Some((rest, tag)) if on_hub.is_some() || Precision::from_name(tag).is_some() => (rest, Some(tag)),
            _ => (text, None),
        };
        let location = if on_hub.is_some() {
            let place = parse_hub(text).filter(|_| tag.is_none_or(is_word));
            Location::Hub(
                place.context("expected hf:owner/repo, and then any of @revision, /file and :tag in that order")?,
            )
        } else {
            ensure!(!text.is_empty(), "expected a file, a folder or hf:owner/repo");
            Location::Local(text.into())
        };
        Ok(Self { location, tag: tag.map(str::to_owned) })
    }
}

impl From<PathBuf> for ModelSource {
    fn from(path: PathBuf) -> Self {
        Self { location: Location::Local(path), tag: None }
    }
}

impl FromStr for ModelSource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(Error)
    }
}

impl fmt::Display for ModelSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let after =
            |mark: char, part: &Option<String>| part.as_ref().map(|part| format!("{mark}{part}")).unwrap_or_default();
        match &self.location {
            Location::Local(path) => write!(f, "{}", path.display())?,
            Location::Synthetic(name) => write!(f, "{SYNTHETIC_PREFIX}{name}")?,
            Location::Hub(HubPlace { owner, name, revision, file }) => {
                write!(f, "{HUB_PREFIX}{owner}/{name}{}{}", after('@', revision), after('/', file))?;
            }
        }
        f.write_str(&after(':', &self.tag))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> ModelSource {
        text.parse().unwrap()
    }

    #[test]
    fn a_source_prints_as_it_was_written() {
        for text in [
            "hf:openai/whisper-base",
            "hf:a/b:Q4_K_M",
            "hf:a/b@v1.0:q8_0",
            "hf:a/b/deep/é model@2.gguf",
            "models/tiny:q4_0",
            "odd:name.gguf",
            "synthetic:llama-8b",
        ] {
            assert_eq!(parse(text).to_string(), text);
        }
    }

    #[test]
    fn a_revision_ends_where_the_file_begins() {
        for (text, revision) in [("hf:a/b@main/c/d.gguf", "main"), ("hf:a/b@refs/pr/7/c/d.gguf", "refs/pr/7")] {
            let (revision, file) = (Some(revision.to_owned()), Some("c/d.gguf".to_owned()));
            assert_eq!(
                parse(text).location,
                Location::Hub(HubPlace { owner: "a".into(), name: "b".into(), revision, file })
            );
        }
    }

    #[test]
    fn only_a_known_precision_is_split_from_a_path() {
        assert_eq!(
            parse("tiny:Q5_0"),
            ModelSource { location: Location::Local("tiny".into()), tag: Some("Q5_0".into()) }
        );
        assert_eq!(parse("tiny:v2").location, Location::Local("tiny:v2".into()));
    }

    #[test]
    fn a_short_name_hides_the_path() {
        let names = ["/m/qwen3.5-4b.GGUF", "m/big-00001-of-00003.gguf", "/m/v1.5/", "m/tiny:q8_0", "hf:a/b:Q4_0"];
        assert_eq!(
            names.map(|name| parse(name).short_name()),
            ["qwen3.5-4b", "big", "v1.5", "tiny:q8_0", "hf:a/b:Q4_0"]
        );
    }

    #[test]
    fn a_malformed_source_says_what_to_write() {
        for (text, hint) in [
            ("", "a file, a folder"),
            ("hf:", "hf:owner/repo"),
            ("hf:whisper", "hf:owner/repo"),
            ("hf:a/b c", "hf:owner/repo"),
            ("hf:a/b/../c.gguf", "hf:owner/repo"),
            ("hf:a/b@..", "@revision"),
            ("hf:a/b:Q4_K_M@main", "in that order"),
            ("https://huggingface.co/a/b", "hf:owner/repo"),
        ] {
            let error = text.parse::<ModelSource>().unwrap_err().to_string();
            assert!(error.contains(hint), "{text}: {error}");
        }
    }
}
