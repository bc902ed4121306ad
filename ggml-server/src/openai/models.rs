//! `/v1/models`.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use serde_json::{Value, json};

use crate::App;
use crate::error::{ApiError, Result};
use crate::offered::Entry;

pub async fn list(State(app): State<Arc<App>>) -> Json<Value> {
    let models = app.models.entries.iter().flat_map(|entry| entry.names().map(|name| describe(entry, name)));
    Json(json!({"object": "list", "data": Vec::from_iter(models)}))
}

pub async fn retrieve(
    State(app): State<Arc<App>>,
    name: std::result::Result<Path<String>, PathRejection>,
) -> Result<Json<Value>> {
    let Path(name) = name.map_err(|rejection| ApiError::invalid(rejection.body_text()))?;
    Ok(Json(describe(&*app.models.find(&name)?, &name)))
}

fn describe(entry: &Entry, name: &str) -> Value {
    json!({"id": name, "object": "model", "created": 0, "owned_by": "ggml-turns", "kind": entry.model.offer().kind().to_string()})
}
