//! Errors in OpenAI's shape.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use ggml_safe::Error;
use serde_json::{Value, json};

/// Some messages quote a part of the request.
const LONGEST_MESSAGE: usize = 2000;

pub type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    param: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { status, code, message, param: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_value", message)
    }

    /// For a parameter that would change the result, and that the server cannot honour.
    pub fn unsupported(param: &str, what: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "unsupported_parameter", format!("this server does not support {what}"))
            .at(param)
    }

    pub fn busy(what: &str) -> Self {
        Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            "server_busy",
            format!("the server has too many {what}; try again shortly"),
        )
    }

    pub fn at(self, param: &str) -> Self {
        Self { param: Some(param[..param.floor_char_boundary(LONGEST_MESSAGE)].to_owned()), ..self }
    }

    pub fn body(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let (status, code) = match &error {
            Error::InvalidArgument(_) => (StatusCode::BAD_REQUEST, "invalid_value"),
            Error::ChatTemplate(_) => (StatusCode::BAD_REQUEST, "unsupported_by_template"),
            Error::ContextFull { .. } => (StatusCode::BAD_REQUEST, "context_length_exceeded"),
            Error::OutOfDeviceMemory { .. } | Error::OutOfHostMemory { .. } => {
                (StatusCode::SERVICE_UNAVAILABLE, "out_of_memory")
            }
            Error::Cancelled => (StatusCode::SERVICE_UNAVAILABLE, "cancelled"),
            Error::OverBudget { .. } => (StatusCode::INTERNAL_SERVER_ERROR, "over_budget"),
            Error::InvalidOutput(_) => (StatusCode::INTERNAL_SERVER_ERROR, "invalid_output"),
            Error::InvalidFile { .. } | Error::Io { .. } => (StatusCode::INTERNAL_SERVER_ERROR, "invalid_model_file"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "engine_error"),
        };
        // The others can quote a prompt or a reply, which are never logged.
        if matches!(code, "out_of_memory" | "over_budget" | "invalid_model_file") {
            tracing::error!("{error}");
        }
        let message = match error {
            // Clients need not know where the server keeps its files.
            Error::InvalidFile { path, reason } => {
                let folder =
                    path.parent().map(|folder| format!("{}/", folder.display())).filter(|folder| folder.len() > 1);
                format!(
                    "the model's file cannot be used: {}",
                    folder.iter().fold(reason, |reason, folder| reason.replace(folder, ""))
                )
            }
            Error::Io { error, .. } => {
                format!("the model's file cannot be read: {error}; if it has been updated or moved, restart the server")
            }
            error => error.to_string(),
        };
        Self::new(status, code, message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body())).into_response();
        let extra = match self.status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        response.headers_mut().extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
