//! Which handler answers which request.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;

use crate::error::ApiError;
use crate::openai::{audio, chat, completions, embeddings, models};
use crate::report::Report;
use crate::{App, access, metrics};

pub fn router(app: &Arc<App>) -> Router {
    let status = async |State(app): State<Arc<App>>| Json(Report::of(&app));
    let metrics =
        async |State(app): State<Arc<App>>| ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::text(&app));
    let not_found = async |uri: Uri| {
        ApiError::new(StatusCode::NOT_FOUND, "unknown_url", format!("there is no {}; the API is under /v1", uri.path()))
    };
    let not_allowed = async |method: Method, uri: Uri| {
        ApiError::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "method_not_allowed",
            format!("{} does not take {method}", uri.path()),
        )
    };
    Router::new()
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*name}", get(models::retrieve))
        .route("/v1/chat/completions", post(chat::answer))
        .route("/v1/completions", post(completions::answer))
        .route("/v1/embeddings", post(embeddings::answer))
        .route("/v1/audio/transcriptions", post(audio::transcribe))
        .route("/v1/audio/translations", post(audio::translate))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .route_layer(from_fn_with_state(Arc::clone(app), access::require_key))
        .route("/health", get(async || Json(json!({"status": "ok"}))))
        .fallback(not_found)
        .method_not_allowed_fallback(not_allowed)
        .layer(access::cors(Arc::clone(app)))
        .layer(from_fn_with_state(Arc::clone(app), access::keep_out_pages))
        .layer(from_fn_with_state(Arc::clone(app), count))
        .with_state(Arc::clone(app))
}

/// Only the route is recorded, never what a client has written.
async fn count(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let response = next.run(request).await;
    app.monitor.record_request(&route, response.status());
    response
}
