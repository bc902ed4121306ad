//! Finds a model by any of its names. A name is only ever looked up, so no request can reach a path or the network.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::StatusCode;
use ggml_safe::catalog::{Catalog, Kind, Model};
use tokio::sync::Semaphore;

use crate::ModelSettings;
use crate::error::ApiError;

/// What OpenAI's clients ask for when they are not told otherwise.
const DEFAULT_SPEECH_NAME: &str = "whisper-1";
/// As many as the library batches. Others wait without a thread.
const RUNNING_TEXTS: usize = 16;
/// Each holds a decoded recording.
const RUNNING_RECORDINGS: usize = 4;

#[derive(Debug)]
pub struct Offered {
    pub catalog: Catalog,
    /// Language models come first, since some clients take the first that is listed.
    pub entries: Vec<Arc<Entry>>,
}

#[derive(Debug)]
pub struct Entry {
    pub model: Model,
    pub settings: ModelSettings,
    pub running: Arc<Semaphore>,
}

impl Entry {
    pub fn name(&self) -> &str {
        self.model.offer().name()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        [self.name()].into_iter().chain(self.settings.aliases.iter().map(String::as_str))
    }
}

impl Offered {
    pub fn new(catalog: Catalog, settings: &BTreeMap<String, ModelSettings>) -> Result<Self, String> {
        if let Some(name) = settings.keys().find(|name| catalog.get(name).is_none()) {
            return Err(format!("there are settings for {name:?}, and no model has that name"));
        }
        let entry = |model: Model| {
            let most = if model.offer().kind() == Kind::Speech { RUNNING_RECORDINGS } else { RUNNING_TEXTS };
            let settings = settings.get(model.offer().name()).cloned().unwrap_or_default();
            Entry { model, settings, running: Arc::new(Semaphore::new(most)) }
        };
        let mut entries = Vec::from_iter(catalog.models().map(entry));
        entries.sort_by_key(|entry| entry.model.offer().kind());

        let mut names = Vec::from_iter(entries.iter().flat_map(Entry::names));
        names.sort_unstable();
        if let Some([twin, _]) = names.array_windows().find(|[one, other]| one == other) {
            return Err(format!("the name {twin:?} is given twice"));
        }
        if !names.contains(&DEFAULT_SPEECH_NAME)
            && let Some(first) = entries.iter_mut().find(|entry| entry.model.offer().kind() == Kind::Speech)
        {
            first.settings.aliases.push(DEFAULT_SPEECH_NAME.to_owned());
        }
        Ok(Self { catalog, entries: entries.into_iter().map(Arc::new).collect() })
    }

    pub fn find(&self, name: &str) -> Result<Arc<Entry>, ApiError> {
        self.entries.iter().find(|entry| entry.names().any(|own| own == name)).cloned().ok_or_else(|| {
            let message =
                format!("there is no model {:?}; /v1/models lists them", &name[..name.floor_char_boundary(200)]);
            ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message).at("model")
        })
    }

    pub fn speech(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.iter().filter(|entry| entry.model.offer().kind() == Kind::Speech)
    }

    pub fn default_speech(&self) -> Result<Arc<Entry>, ApiError> {
        self.find(DEFAULT_SPEECH_NAME)
    }
}
