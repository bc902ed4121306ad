//! A byte-level BPE tokenizer and its chat template, as GGUF metadata.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use ggml_safe::gguf::GgufWriter;
use serde::Deserialize;
use serde_json::Value;

use super::pre_tokenizer::PreTokenizer;
use super::{CONFIG, unsupported};
use crate::collection::Collection;

pub(super) const TOKENIZER: &str = "tokenizer.json";
const CHAT_TEMPLATE: &str = "chat_template.jinja";

/// The values of `tokenizer.ggml.token_type`.
#[derive(Clone, Copy)]
enum TokenType {
    Normal = 1,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
}

#[derive(Deserialize)]
pub(super) struct TokenizerFile {
    pub model: Bpe,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    post_processor: Value,
}

#[derive(Deserialize)]
pub(super) struct Bpe {
    pub vocab: HashMap<String, u32>,
    merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair([String; 2]),
}

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
    content: String,
    special: bool,
}

/// The parts of `tokenizer.json` that every kind of tokenizer has, and that decide if it converts.
#[derive(Deserialize)]
struct Scheme {
    model: SchemeModel,
    normalizer: Option<Value>,
    pre_tokenizer: Option<PreTokenizer>,
}

#[derive(Deserialize)]
struct SchemeModel {
    #[serde(rename = "type")]
    algorithm: Option<String>,
    #[serde(default)]
    ignore_merges: bool,
}

impl Scheme {
    fn llama_cpp_name(&self) -> Option<&'static str> {
        let is_bpe = self.model.algorithm.as_deref().is_none_or(|name| name == "BPE");
        let pre_tokenizer = self.pre_tokenizer.as_ref()?;
        let name = pre_tokenizer.llama_cpp_name(self.model.ignore_merges)?;
        (is_bpe && self.normalizer.is_none()).then_some(name)
    }
}

pub(super) struct Tokenizer {
    file: TokenizerFile,
    pre_tokenizer: &'static str,
    /// `tokenizer_config.json`.
    settings: Value,
    /// `generation_config.json`, then `config.json`.
    model_configs: [Value; 2],
    chat_template: Option<String>,
}

impl Tokenizer {
    pub(super) fn read(files: &dyn Collection) -> Result<Self> {
        if !files.contains(TOKENIZER) {
            return Err(unsupported(format!("a model with no {TOKENIZER}")));
        }
        let pre_tokenizer = files
            .json::<Scheme>(TOKENIZER)?
            .llama_cpp_name()
            .ok_or_else(|| unsupported("a tokenizer other than the byte-level BPE of GPT-2, SmolLM or Llama 3"))?;
        let settings: Value = files.json_or_default("tokenizer_config.json")?;
        let chat_template = if files.contains(CHAT_TEMPLATE) {
            Some(files.text(CHAT_TEMPLATE)?)
        } else {
            default_template(&settings["chat_template"]).map(str::to_owned)
        };
        Ok(Self {
            file: files.json(TOKENIZER)?,
            pre_tokenizer,
            settings,
            model_configs: [files.json_or_default("generation_config.json")?, files.json(CONFIG)?],
            chat_template,
        })
    }

    pub(super) fn write_metadata(self, gguf: &mut GgufWriter, vocab_size: usize) -> Result<()> {
        let (tokens, types) = self.vocabulary(vocab_size)?;
        self.write_special_tokens(gguf, &tokens)?;
        let merges = self.file.model.merges.into_iter().map(|merge| match merge {
            Merge::Joined(joined) => joined,
            Merge::Pair(pair) => pair.join(" "),
        });
        gguf.set("tokenizer.ggml.model", "gpt2")?;
        gguf.set("tokenizer.ggml.pre", self.pre_tokenizer)?;
        gguf.set("tokenizer.ggml.tokens", tokens)?;
        gguf.set("tokenizer.ggml.token_type", types)?;
        gguf.set("tokenizer.ggml.merges", merges.collect::<Vec<_>>())?;
        if let Some(template) = self.chat_template {
            gguf.set("tokenizer.chat_template", template)?;
        }
        Ok(())
    }

    /// The text and type of a token for every row of the embeddings, which may have rows to spare.
    fn vocabulary(&self, size: usize) -> Result<(Vec<String>, Vec<i32>)> {
        let merged = (self.file.model.vocab.iter()).map(|(text, &id)| (id, text, TokenType::Normal));
        let added = self.file.added_tokens.iter().map(|token| {
            let kind = if token.special { TokenType::Control } else { TokenType::UserDefined };
            (token.id, &token.content, kind)
        });
        let spare = |id| (format!("[PAD{id}]"), TokenType::Unused as i32);
        let mut tokens: Vec<_> = (0..size).map(spare).collect();
        for (id, text, kind) in merged.chain(added) {
            let slot = tokens
                .get_mut(id as usize)
                .with_context(|| format!("{TOKENIZER} has token {id}, but the model has only {size} embeddings"))?;
            *slot = (text.clone(), kind as i32);
        }
        // llama.cpp aborts on a repeated token.
        let mut seen = HashSet::new();
        for (text, _) in &tokens {
            ensure!(seen.insert(text), "{TOKENIZER} has the token {text:?} twice");
        }
        Ok(tokens.into_iter().unzip())
    }

    fn write_special_tokens(&self, gguf: &mut GgufWriter, tokens: &[String]) -> Result<()> {
        let id_of = |text: &str| Some(tokens.iter().position(|token| token == text)? as u32);
        // The tokenizer names one token for a role, and the model's files one id or several.
        let ids_for = |role: &str| {
            let named = &self.settings[format!("{role}_token")];
            let named = named.as_str().or(named["content"].as_str());
            let mut ids = Vec::from_iter(named.and_then(id_of));
            for config in &self.model_configs {
                for id in one_or_many(&config[format!("{role}_token_id")]) {
                    let id = id.as_u64().filter(|&id| id < tokens.len() as u64);
                    ids.extend(id.map(|id| id as u32).filter(|id| !ids.contains(id)));
                }
            }
            ids
        };

        let ends = ids_for("eos");
        let &end = ends.first().context("the checkpoint names no end-of-text token")?;
        // llama.cpp stops at any of these three.
        for (role, id) in ["eos", "eot", "eom"].into_iter().zip(ends) {
            gguf.set(&format!("tokenizer.ggml.{role}_token_id"), id)?;
        }
        let [leading, trailing] = added_around_text(&self.file.post_processor);
        let leading = leading.and_then(id_of);
        let start = leading.or(ids_for("bos").first().copied()).unwrap_or(end);
        gguf.set("tokenizer.ggml.bos_token_id", start)?;
        gguf.set("tokenizer.ggml.add_bos_token", leading.is_some())?;
        Ok(gguf.set("tokenizer.ggml.add_eos_token", trailing.and_then(id_of) == Some(end))?)
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// `chat_template` is the template itself, or a list of named ones.
fn default_template(templates: &Value) -> Option<&str> {
    let default = one_or_many(templates).iter().find(|entry| entry["name"] == "default");
    default.map_or(templates, |entry| &entry["template"]).as_str()
}

/// The special tokens that the post-processor puts before and after a text.
fn added_around_text(post_processor: &Value) -> [Option<&str>; 2] {
    let steps = one_or_many(post_processor.get("processors").unwrap_or(post_processor));
    let template = steps.iter().find_map(|step| step["single"].as_array());
    let template = template.map_or(&[][..], Vec::as_slice);
    [template.first(), template.last()].map(|piece| piece?["SpecialToken"]["id"].as_str())
}
