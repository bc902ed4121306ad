//! `/v1/embeddings`.

use std::num::NonZero;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fields::Fields;
use super::texts;
use crate::error::{ApiError, Result};
use crate::{App, work};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    #[default]
    Float,
    Base64,
}

/// These are not `Value`s, which would take twenty times the memory.
#[derive(Serialize)]
struct List {
    object: &'static str,
    model: String,
    data: Vec<Item>,
    usage: Value,
}

#[derive(Serialize)]
struct Item {
    object: &'static str,
    index: usize,
    embedding: Vector,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Float(Vec<f32>),
    Base64(String),
}

pub async fn answer(State(app): State<Arc<App>>, body: Body) -> Result<Response> {
    let (ticket, mut fields) = Fields::from_json(&app, body).await?;
    let name: String = fields.required("model")?;
    let (entry, texts) = (app.models.find(&name)?, texts::take(&mut fields, "input")?);
    let (encoding, dimensions) = (fields.or_default("encoding_format")?, fields.optional("dimensions")?);
    fields.finish()?;

    let (queue, monitor) = (Arc::clone(&entry.running), app.monitor.clone());
    let mut work = work::start(&app, Some(&queue), ticket, move |client| {
        let (llama, mut data, mut count) = (entry.model.llama(client.progress())?, Vec::new(), 0);
        for (index, text) in texts.iter().enumerate() {
            let tokens = text.tokens(|text| llama.vocabulary().tokenize_document(text))?;
            let vector = normalised(entry.model.embed(&tokens, client.progress())?, dimensions)?;
            let embedding = match encoding {
                Encoding::Float => Vector::Float(vector),
                Encoding::Base64 => Vector::Base64(
                    BASE64_STANDARD.encode(Vec::from_iter(vector.into_iter().flat_map(f32::to_le_bytes))),
                ),
            };
            data.push(Item { object: "embedding", index, embedding });
            count += tokens.len();
        }
        monitor.record_tokens(entry.name(), "evaluated", count);
        let usage = json!({"prompt_tokens": count, "total_tokens": count});
        Ok(client.send(Json(List { object: "list", model: name, data, usage }).into_response())?)
    })
    .await;
    work.first().await
}

fn normalised(mut vector: Vec<f32>, dimensions: Option<NonZero<usize>>) -> Result<Vec<f32>> {
    let length = dimensions.map_or(vector.len(), NonZero::get);
    if length > vector.len() {
        return Err(ApiError::invalid(format!("the model has only {} dimensions", vector.len())).at("dimensions"));
    }
    vector.truncate(length);
    let norm = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    Ok(vector.into_iter().map(|value| (f64::from(value) / norm) as f32).collect())
}
