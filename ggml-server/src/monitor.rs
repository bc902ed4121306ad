//! Counts what the server has done, and keeps the latest switches.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use ggml_safe::{ReplyInfo, Switch};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::metrics::{Labels, labels};

const KEPT_SWITCHES: usize = 10;

/// What `/metrics` and `/status` report. It is made first, since the [`Gpu`](ggml_safe::Gpu) has to report to it.
#[derive(Clone, Debug)]
pub struct Monitor {
    requests: Family<Labels, Counter>,
    tokens: Family<Labels, Counter>,
    audio_seconds: Family<Labels, Counter<f64, AtomicU64>>,
    first_tokens: Family<Labels, Histogram>,
    switch_waits: Histogram,
    switch_bytes: Family<Labels, Counter>,
    switches: Arc<Mutex<VecDeque<(Instant, Switch)>>>,
}

/// From a millisecond to about a minute.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 2.0, 17))
}

impl Default for Monitor {
    fn default() -> Self {
        let (requests, tokens, audio_seconds, switch_bytes, switches) = Default::default();
        let first_tokens = Family::<_, _>::new_with_constructor(seconds);
        Self { requests, tokens, audio_seconds, first_tokens, switch_waits: seconds(), switch_bytes, switches }
    }
}

impl Monitor {
    /// For [`GpuBuilder::on_switch`](ggml_safe::GpuBuilder::on_switch).
    pub fn observer(&self) -> impl Fn(&Switch) + Send + Sync + 'static {
        let monitor = self.clone();
        move |switch| {
            monitor.switch_waits.observe(switch.waited.as_secs_f64());
            for (direction, bytes) in [("in", switch.bytes_in), ("out", switch.bytes_out)] {
                monitor.switch_bytes.get_or_create(&labels([("direction", direction)])).inc_by(bytes);
            }
            // A cache that takes a new page moves nothing.
            if switch.bytes_in + switch.bytes_evicted > 0 {
                let mut switches = monitor.switches();
                switches.truncate(KEPT_SWITCHES - 1);
                switches.push_front((Instant::now(), switch.clone()));
            }
        }
    }

    /// The latest first.
    pub(crate) fn switches(&self) -> MutexGuard<'_, VecDeque<(Instant, Switch)>> {
        self.switches.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn record_request(&self, route: &str, status: StatusCode) {
        tracing::info!(route, status = status.as_u16(), "answered");
        self.requests.get_or_create(&labels([("route", route), ("status", status.as_str())])).inc();
    }

    pub(crate) fn record_first_token(&self, model: &str, wait: Duration) {
        self.first_tokens.get_or_create(&labels([("model", model)])).observe(wait.as_secs_f64());
    }

    pub(crate) fn record_reply(&self, model: &str, info: &ReplyInfo) {
        self.record_tokens(model, "evaluated", info.prompt_tokens_evaluated);
        self.record_tokens(model, "cached", info.prompt_tokens.saturating_sub(info.prompt_tokens_evaluated));
        self.record_tokens(model, "generated", info.tokens);
    }

    pub(crate) fn record_tokens(&self, model: &str, kind: &str, count: usize) {
        self.tokens.get_or_create(&labels([("model", model), ("kind", kind)])).inc_by(count as u64);
    }

    pub(crate) fn record_audio(&self, model: &str, length: Duration) {
        self.audio_seconds.get_or_create(&labels([("model", model)])).inc_by(length.as_secs_f64());
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        let Self { requests, tokens, audio_seconds, first_tokens, switch_waits, switch_bytes, .. } = self.clone();
        registry.register("requests", "Requests that have been answered", requests);
        registry.register("tokens", "Tokens of prompts, evaluated or cached, and generated tokens", tokens);
        registry.register("audio_seconds", "The length of what has been transcribed", audio_seconds);
        registry.register("first_token_seconds", "The time from a request to its first token", first_tokens);
        registry.register("switch_wait_seconds", "How long calls have waited for GPU memory", switch_waits);
        registry.register("switch_bytes", "Bytes that switches have copied to and from the GPU", switch_bytes);
    }
}
