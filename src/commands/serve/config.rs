//! The TOML file with each model's aliases and settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use ggml_models::ModelSource;
use ggml_safe::catalog::{Kind, Offer};
use ggml_server::{ModelSettings, Tuning};
use serde::{Deserialize, Serialize};

use crate::setup::{parse_cache_type, parse_layers};
use crate::text;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    models: BTreeMap<String, Model>,
    /// Paths in the file are relative to it.
    #[serde(skip)]
    path: PathBuf,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Model {
    source: Option<String>,
    #[serde(default)]
    aliases: Vec<String>,
    ctx: Option<u32>,
    batch: Option<u32>,
    gpu_layers: Option<toml::Value>,
    cache_type: Option<String>,
    chat_template: Option<PathBuf>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    top_k: Option<u32>,
    min_p: Option<f32>,
    repeat_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    max_tokens: Option<usize>,
    reasoning: Option<toml::Value>,
    language: Option<String>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let text = text::read_file(path)?;
        let explain = |error: toml::de::Error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            let is_heading = text.lines().nth(line - 1).is_some_and(|line| line.starts_with("[models."));
            let hint = if is_heading { "; put a name with dots, colons or slashes in quotes" } else { "" };
            anyhow!("{path:?}, line {line}: {}{hint}", error.message())
        };
        Ok(Self { path: path.to_owned(), ..toml::from_str(&text).map_err(explain)? })
    }

    /// The models that the file adds, each with its name.
    pub fn sources(&self) -> Result<Vec<(String, ModelSource)>> {
        let sources = self.models.iter().filter_map(|(name, model)| Some((name, model.source.as_deref()?)));
        let parse = |text: &str| match text.parse::<ModelSource>()? {
            source if source.is_on_hub() || source.is_synthetic() => Ok(source),
            _ => self.beside(Path::new(text)).to_string_lossy().parse(),
        };
        sources.map(|(name, text)| Ok((name.clone(), parse(text).with_context(|| self.place(name))?))).collect()
    }

    /// Sets how the models are loaded, and returns what applies to their requests.
    pub fn apply(&self, offers: &mut [Offer]) -> Result<BTreeMap<String, ModelSettings>> {
        let names = Vec::from_iter(offers.iter().map(Offer::name)).join(", ");
        let mut apply = |name: &str, model| {
            let offer = offers.iter_mut().find(|offer| offer.name() == name);
            self.apply_to(offer.with_context(|| format!("it has no source, and is not one of {names}"))?, model)
        };
        self.models
            .iter()
            .map(|(name, model)| Ok((name.clone(), apply(name, model).with_context(|| self.place(name))?)))
            .collect()
    }

    fn apply_to(&self, offer: &mut Offer, model: &Model) -> Result<ModelSettings> {
        let applies = |key: &str| match offer.kind() {
            _ if ["source", "aliases"].contains(&key) => true,
            Kind::Speech => key == "language",
            Kind::Embedding => ["ctx", "gpu_layers"].contains(&key),
            _ => key != "language",
        };
        if let Some(key) = toml::Table::try_from(model)?.keys().find(|key| !applies(key)) {
            bail!("{key} does not apply to {} models", offer.kind());
        }
        (offer.context.size, offer.context.batch) = (model.ctx, model.batch);
        if let Some(layers) = &model.gpu_layers {
            offer.weights = parse_layers(&as_word(layers)).map_err(|hint| anyhow!("gpu_layers: {hint}"))?;
        }
        if let Some(name) = &model.cache_type {
            offer.context.cache_type = parse_cache_type(name).map_err(|hint| anyhow!("cache_type: {hint}"))?;
        }
        offer.template = model.chat_template.as_ref().map(|path| text::read_file(&self.beside(path))).transpose()?;
        offer.check(model.language.as_deref())?;
        let &Model { temperature, top_p, top_k, min_p, repeat_penalty, presence_penalty, frequency_penalty, .. } =
            model;
        Ok(ModelSettings {
            aliases: model.aliases.clone(),
            tuning: Tuning { temperature, top_p, top_k, min_p, repeat_penalty, presence_penalty, frequency_penalty },
            max_tokens: model.max_tokens,
            reasoning: model.reasoning.as_ref().map(|word| as_word(word).as_str().into()).unwrap_or_default(),
            language: model.language.clone(),
        })
    }

    /// No shell has expanded a `~` in a file.
    fn beside(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("~").ok().zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.path.with_file_name(path),
        }
    }

    fn place(&self, name: &str) -> String {
        format!("{:?}, model {name:?}", self.path)
    }
}

/// For settings that people write with or without quotes.
fn as_word(value: &toml::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
