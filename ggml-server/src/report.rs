//! What `/status` returns. Making it never wakes the GPU.

use serde::{Deserialize, Serialize};

use crate::App;
use crate::offered::Entry;

/// The server at one moment.
#[derive(Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Such as `cuda0`.
    pub device: String,
    /// Whether the GPU has a context.
    pub awake: bool,
    /// The most that the server may hold on the GPU.
    pub budget_bytes: u64,
    /// What it holds there.
    pub held_bytes: u64,
    /// The most that it has held there.
    pub peak_bytes: u64,
    /// The RAM for copies and idle conversations.
    pub ram_bytes: u64,
    /// Requests to models that are running or waiting.
    pub active_requests: usize,
    /// All that it offers.
    pub models: Vec<ModelReport>,
    /// The latest first.
    pub switches: Vec<SwitchReport>,
}

/// Where a model is, with its contexts.
#[derive(Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct ModelReport {
    /// Its first name.
    pub name: String,
    /// `language`, `embedding` or `speech`.
    pub kind: String,
    /// Whether it is loaded.
    pub loaded: bool,
    /// On the GPU.
    pub gpu_bytes: u64,
    /// In RAM, copies included.
    pub ram_bytes: u64,
    /// Only in its file.
    pub disk_bytes: u64,
    /// Since a call to it last began or ended.
    pub idle_seconds: Option<f64>,
}

/// What was moved so that a call could run.
#[derive(Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct SwitchReport {
    /// The model or context that ran.
    pub to: String,
    /// Copied to the GPU.
    pub bytes_in: u64,
    /// Copied from it.
    pub bytes_out: u64,
    /// How long the call waited for memory, in milliseconds.
    pub ms: f64,
    /// When it was.
    pub seconds_ago: f64,
}

impl Report {
    pub(crate) fn of(app: &App) -> Self {
        let (gpu, limits) = (app.models.catalog.gpu(), &app.settings.limits);
        let (status, switches) = (gpu.status(), app.monitor.switches().clone());
        let switches = switches.into_iter().map(|(when, switch)| SwitchReport {
            to: switch.to,
            bytes_in: switch.bytes_in,
            bytes_out: switch.bytes_out,
            ms: switch.waited.as_secs_f64() * 1e3,
            seconds_ago: when.elapsed().as_secs_f64(),
        });
        Self {
            device: gpu.device().to_string(),
            awake: status.awake,
            budget_bytes: status.budget,
            held_bytes: status.held,
            peak_bytes: status.peak,
            ram_bytes: status.host,
            active_requests: limits.requests + limits.utterances
                - app.requests.available_permits()
                - app.utterances.available_permits(),
            models: app.models.entries.iter().map(|entry| ModelReport::of(entry)).collect(),
            switches: switches.collect(),
        }
    }
}

impl ModelReport {
    fn of(Entry { model, .. }: &Entry) -> Self {
        let (offer, whereabouts) = (model.offer(), model.whereabouts());
        Self {
            name: offer.name().to_owned(),
            kind: offer.kind().to_string(),
            loaded: whereabouts.is_some(),
            gpu_bytes: whereabouts.map_or(0, |places| places.device),
            ram_bytes: whereabouts.map_or(0, |places| places.ram),
            disk_bytes: whereabouts.map_or(offer.bytes(), |places| places.disk),
            idle_seconds: model.last_used().map(|then| then.elapsed().as_secs_f64()),
        }
    }
}
