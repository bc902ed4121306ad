//! What the person who runs the server chooses.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use axum::http::Uri;
use ggml_safe::{Reasoning, Sampling};

use crate::Limits;

/// On loopback, with a port that Open WebUI, ollama and llama-server do not use.
pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 11500);

/// How to serve. The default is safe: loopback only, no web pages and no Wyoming.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Where OpenAI's API is.
    pub listen: SocketAddr,
    /// Where Wyoming is. It has no keys, so whoever can reach it can use it.
    pub wyoming: Option<SocketAddr>,
    /// The bearer token that every request but `/health` needs.
    pub api_key: Option<String>,
    /// The web pages that may call it, such as `https://chat.example.org`.
    pub origins: Vec<String>,
    /// By the names that the catalog has for them.
    pub models: BTreeMap<String, ModelSettings>,
    /// How much it takes on.
    pub limits: Limits,
}

/// A model's further names, and what applies where a request says nothing.
#[derive(Clone, Debug, Default)]
pub struct ModelSettings {
    /// Further names.
    pub aliases: Vec<String>,
    /// These come before the values in the model's file.
    pub tuning: Tuning,
    /// The most tokens in a chat's reply.
    pub max_tokens: Option<usize>,
    /// Whether it thinks first.
    pub reasoning: Reasoning,
    /// The language that a speech model hears.
    pub language: Option<String>,
}

/// Changes to [`Sampling`], whose fields have the same names.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Tuning {
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    pub top_k: Option<u32>,
    pub min_p: Option<f32>,
    pub repeat_penalty: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
}

impl Tuning {
    pub(crate) fn apply(&self, base: Sampling) -> Sampling {
        Sampling {
            temperature: self.temperature.unwrap_or(base.temperature),
            top_p: self.top_p.unwrap_or(base.top_p),
            top_k: self.top_k.unwrap_or(base.top_k),
            min_p: self.min_p.unwrap_or(base.min_p),
            repeat_penalty: self.repeat_penalty.unwrap_or(base.repeat_penalty),
            presence_penalty: self.presence_penalty.unwrap_or(base.presence_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(base.frequency_penalty),
            ..base
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        let (origins, models, limits) = Default::default();
        Self { listen: DEFAULT_ADDRESS, wyoming: None, api_key: None, origins, models, limits }
    }
}

impl Settings {
    /// Gives the error that [`Server::bind`](crate::Server::bind) would give for these settings, whatever the catalog.
    pub fn check(&self) -> Result<(), String> {
        if self.api_key.is_none() && !self.listen.ip().is_loopback() {
            return Err(format!("other machines can reach {}, so it needs an API key", self.listen));
        }
        if self.api_key.as_ref().is_some_and(|key| key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err("an API key must be one or more printable ASCII characters, without spaces".to_owned());
        }
        for (name, model) in &self.models {
            model
                .tuning
                .apply(Sampling::default())
                .check()
                .map_err(|error| format!("for the model {name:?}, {error}"))?;
        }
        let is_origin = |text: &str| {
            text.parse::<Uri>()
                .is_ok_and(|uri| uri.scheme().is_some() && uri.path_and_query().is_some_and(|path| path == "/"))
        };
        match self.origins.iter().find(|origin| !is_origin(origin) || origin.contains('*')) {
            Some(origin) => Err(format!("{origin:?} is not an origin such as https://chat.example.org")),
            None => Ok(()),
        }
    }

    pub(crate) fn allows(&self, origin: &[u8]) -> bool {
        self.origins.iter().map(|allowed| allowed.trim_end_matches('/')).any(|allowed| {
            // Browsers leave out the usual port.
            let port = if allowed.starts_with("https:") { ":443" } else { ":80" };
            allowed.strip_suffix(port).unwrap_or(allowed).as_bytes().eq_ignore_ascii_case(origin)
        })
    }
}

impl std::fmt::Debug for Settings {
    /// It leaves out the key.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Settings")
            .field("listen", &self.listen)
            .field("wyoming", &self.wyoming)
            .finish_non_exhaustive()
    }
}
