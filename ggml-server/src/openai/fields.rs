//! A request's parameters. Each is taken by name, and any that is left over is refused, so none is ever ignored.

use axum::body::Body;
use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::App;
use crate::body::{self, Ticket};
use crate::error::{ApiError, Result};

/// These say who asks or how to bill and cache, and cannot change a result.
const WITHOUT_EFFECT: [&str; 9] = [
    "user",
    "safety_identifier",
    "metadata",
    "store",
    "service_tier",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
];

pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn new(mut fields: Map<String, Value>) -> Self {
        fields.retain(|name, value| !value.is_null() && !WITHOUT_EFFECT.contains(&&**name));
        Self(fields)
    }

    /// The content type is not checked, since `curl -d` sends a wrong one.
    pub async fn from_json(app: &App, body: Body) -> Result<(Ticket, Self)> {
        let (ticket, bytes) = body::read(app, body, app.settings.limits.json_body).await?;
        let text = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes);
        let explain = |error| {
            ApiError::new(StatusCode::BAD_REQUEST, "invalid_json", format!("the body is not a JSON object: {error}"))
        };
        Ok((ticket, Self::new(serde_json::from_slice(text).map_err(explain)?)))
    }

    pub fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        self.0.swap_remove(name).map(serde_path_to_error::deserialize).transpose().map_err(|error| {
            let place = match &*error.path().to_string() {
                "." => name.to_owned(),
                path if path.starts_with('[') => format!("{name}{path}"),
                path => format!("{name}.{path}"),
            };
            ApiError::invalid(format!("{place}: {}", error.inner())).at(&place)
        })
    }

    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        let missing =
            || ApiError::new(StatusCode::BAD_REQUEST, "missing_required_parameter", format!("{name} is missing"));
        self.optional(name)?.ok_or_else(|| missing().at(name))
    }

    pub fn or_default<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T> {
        self.optional(name).map(Option::unwrap_or_default)
    }

    /// For a parameter of which only the value that changes nothing is supported.
    pub fn only(&mut self, name: &str, neutral: Value) -> Result<()> {
        match self.0.swap_remove(name) {
            Some(value) if value != neutral => {
                Err(ApiError::unsupported(name, &format!("any {name} other than {neutral}")))
            }
            _ => Ok(()),
        }
    }

    pub fn finish(self) -> Result<()> {
        self.0
            .keys()
            .next()
            .map_or(Ok(()), |name| Err(ApiError::unsupported(name, &format!("the parameter {name:?} here"))))
    }
}
