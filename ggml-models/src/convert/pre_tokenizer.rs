//! Finds llama.cpp's name for the way that a `tokenizer.json` splits text before merging.
//!
//! A GGUF cannot carry the rules themselves, only a name. The wrong name gives a model that runs
//! but reads other tokens than it was trained on, so anything but an exact match is refused.

use serde::Deserialize;

const EACH_DIGIT: &str = r"\p{N}";
/// Built into the `ByteLevel` step.
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// The `pre_tokenizer` of a `tokenizer.json`.
#[derive(Deserialize)]
#[serde(tag = "type")]
pub(super) enum PreTokenizer {
    Sequence {
        pretokenizers: Vec<PreTokenizer>,
    },
    Digits {
        individual_digits: bool,
    },
    Split {
        pattern: Pattern,
        behavior: String,
        invert: bool,
    },
    ByteLevel {
        add_prefix_space: bool,
        use_regex: Option<bool>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub(super) struct Pattern {
    #[serde(rename = "Regex")]
    regex: Option<String>,
}

impl PreTokenizer {
    /// The value of `tokenizer.ggml.pre`. With `ignore_merges`, a word that is in the vocabulary
    /// is taken whole.
    pub(super) fn llama_cpp_name(&self, ignore_merges: bool) -> Option<&'static str> {
        let steps = match self {
            Self::Sequence { pretokenizers } => pretokenizers,
            single => std::slice::from_ref(single),
        };
        let (Self::ByteLevel { add_prefix_space: false, use_regex }, splits) = steps.split_last()? else {
            return None;
        };
        let mut patterns: Vec<_> = splits.iter().map(Self::pattern).collect::<Option<_>>()?;
        if use_regex.unwrap_or(true) {
            patterns.push(GPT2);
        }
        match (&patterns[..], ignore_merges) {
            ([GPT2], false) => Some("gpt-2"),
            ([EACH_DIGIT, GPT2], false) => Some("smollm"),
            ([LLAMA3], true) => Some("llama-bpe"),
            ([LLAMA3], false) => Some("smaug-bpe"),
            _ => None,
        }
    }

    /// The expression whose matches this step sets apart.
    fn pattern(&self) -> Option<&str> {
        match self {
            Self::Digits { individual_digits: true } => Some(EACH_DIGIT),
            Self::Split { pattern, behavior, invert: false } if behavior == "Isolated" => pattern.regex.as_deref(),
            _ => None,
        }
    }
}
