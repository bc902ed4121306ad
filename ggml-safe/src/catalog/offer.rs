//! A model's name, file and settings, before it is loaded.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::{ContextOptions, Error, LlamaOptions, ModelFacts, Result, Whisper, gguf};

/// What a model does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// It replies and completes, and can make embeddings too.
    Language,
    /// It only makes embeddings.
    Embedding,
    /// It transcribes.
    Speech,
}

impl Kind {
    pub(super) fn described(self) -> String {
        format!("{} {self} model", if self == Self::Embedding { "an" } else { "a" })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Language => "language",
            Self::Embedding => "embedding",
            Self::Speech => "speech",
        })
    }
}

/// A model for a [`Catalog`](super::Catalog). Whatever its settings leave open is [fitted](crate::Llama::fit) when it is loaded.
#[derive(Clone, Debug)]
pub struct Offer {
    name: String,
    path: PathBuf,
    bytes: u64,
    kind: Kind,
    languages: Vec<String>,
    trained_context: u32,
    /// For a language or embedding model.
    pub weights: LlamaOptions,
    /// For a language model. The size also limits a text to embed, and the threads count for every kind.
    pub context: ContextOptions,
    /// A Jinja chat template to use in place of the model's own.
    pub template: Option<String>,
}

impl Offer {
    /// Reads the file's header to tell its kind. A file that is not a whole model is an error.
    pub fn new(name: impl Into<String>, path: impl Into<PathBuf>) -> Result<Self> {
        let (path, mut magic) = (path.into(), Vec::new());
        let start = File::open(&path).and_then(|file| file.take(gguf::MAGIC.len() as u64).read_to_end(&mut magic));
        start.map_err(Error::io(&path))?;
        let (kind, languages, trained_context) = if magic == crate::sys::GGML_FILE_MAGIC.to_le_bytes() {
            (Kind::Speech, Whisper::languages(&path)?, u32::MAX)
        } else {
            let facts = ModelFacts::read(&path)?;
            (if facts.is_for_embeddings { Kind::Embedding } else { Kind::Language }, Vec::new(), facts.trained_context)
        };
        let (bytes, (weights, context)) = (gguf::total_bytes(&path), Default::default());
        Ok(Self { name: name.into(), path, bytes, kind, languages, trained_context, weights, context, template: None })
    }

    /// Checks the context's options and a spoken language against the file's header, without loading the model.
    pub fn check(&self, language: Option<&str>) -> Result<()> {
        self.context.params(self.trained_context, false)?;
        crate::whisper::Language::parse(language, self.languages.len()).map(drop)
    }

    /// What it is asked for by, and called in status and switches.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The size of its file, or of all its parts.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// What it does.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// For a speech model, the codes of the languages that it knows.
    pub fn languages(&self) -> &[String] {
        &self.languages
    }
}
