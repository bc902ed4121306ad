//! A request's parameters. Each is taken by name, and any that is left over is refused, so none is ever ignored.

use axum::body::Body;
use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::body::{self, Ticket};
use crate::error::{ApiError, Result};
use crate::{App, work};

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

/// Enough for the longest prompt as tokens. Once it is parsed, a value of two bytes can take this many.
const MOST_VALUES: usize = 500_000;
const BYTES_FOR_A_VALUE: usize = 400;

/// About how many there are. Each follows a comma or an opening bracket that is not inside a string.
fn count_values(json: &[u8]) -> usize {
    let (mut bytes, mut count, mut is_in_string) = (json.iter(), 0, false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' => count += usize::from(!is_in_string),
            _ => {}
        }
    }
    count
}

/// An object may have fields that mean nothing here. But if the schema is missing, one of them is probably meant as that.
pub fn schema_or_none(schema: Option<Value>, others: &Map<String, Value>, name: &str) -> Result<Option<Value>> {
    let is_known = |field: &str| ["name", "description", "strict"].contains(&field);
    match others.keys().find(|field| schema.is_none() && !is_known(field)) {
        Some(field) => Err(ApiError::invalid(format!("{name} is missing, and {field:?} is not known there")).at(name)),
        None => Ok(schema),
    }
}

pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn new(mut fields: Map<String, Value>) -> Self {
        fields.retain(|name, value| !value.is_null() && !WITHOUT_EFFECT.contains(&&**name));
        Self(fields)
    }

    /// The content type is not checked, since `curl -d` sends a wrong one.
    pub async fn from_json(app: &App, body: Body) -> Result<(Ticket, Self)> {
        let (mut ticket, bytes) = body::read(app, body, app.settings.limits.json_body).await?;
        let values = count_values(&bytes);
        if values > MOST_VALUES {
            let message = format!("the body has more than {MOST_VALUES} JSON values");
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message));
        }
        ticket.grow(app, values * BYTES_FOR_A_VALUE)?;
        let mut parsing = work::start(app, None, (), move |client| {
            let text = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes);
            let explain = |error| {
                ApiError::new(
                    StatusCode::BAD_REQUEST,
                    "invalid_json",
                    format!("the body is not a JSON object: {error}"),
                )
            };
            Ok(client.send((ticket, Self::new(serde_json::from_slice(text).map_err(explain)?)))?)
        })
        .await;
        parsing.first().await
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
