//! Admits a request and reads its body, within the limits.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};

use crate::App;
use crate::error::{ApiError, Result};

/// A body may take this long for each byte, beyond the server's patience. That is 50 kB a second.
const TIME_FOR_A_BYTE: Duration = Duration::from_micros(20);

/// A request's place among those that are running or waiting, and its share of the memory for bodies.
#[derive(Debug)]
pub struct Ticket {
    _place: OwnedSemaphorePermit,
    bytes: OwnedSemaphorePermit,
}

impl Ticket {
    pub fn take(app: &App) -> Result<Self> {
        let place = Arc::clone(&app.requests).try_acquire_owned().map_err(|_| ApiError::busy("requests waiting"))?;
        Ok(Self { _place: place, bytes: take_bytes(app, 0)? })
    }

    pub fn grow(&mut self, app: &App, bytes: usize) -> Result<()> {
        take_bytes(app, bytes).map(|more| self.bytes.merge(more))
    }
}

fn take_bytes(app: &App, bytes: usize) -> Result<OwnedSemaphorePermit> {
    let permit = Arc::clone(&app.body_bytes).try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX));
    permit.map_err(|_| ApiError::busy("large requests waiting"))
}

pub async fn read(app: &App, mut body: Body, limit: usize) -> Result<(Ticket, Bytes)> {
    let too_large = || {
        let message = format!("the body is larger than the limit of {}", ggml_safe::Bytes(limit as u64));
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (mut ticket, mut bytes, started) = (Ticket::take(app)?, Vec::new(), Instant::now());
    loop {
        let deadline =
            (started + TIME_FOR_A_BYTE * bytes.len() as u32).min(Instant::now()) + app.settings.limits.patience;
        let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "body_too_slow", "the body came too slowly");
        let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? else {
            return Ok((ticket, bytes.into()));
        };
        let frame = frame.map_err(|error| ApiError::invalid(format!("the body is incomplete: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        if bytes.len() + data.len() > limit {
            return Err(too_large());
        }
        ticket.grow(app, data.len())?;
        bytes.extend_from_slice(&data);
    }
}
