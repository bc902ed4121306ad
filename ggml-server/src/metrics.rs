//! `/metrics`, for Prometheus.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::App;
use crate::report::Report;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub type Labels = Vec<(&'static str, String)>;

/// The encoder writes values as they are, and a model is named after its file.
pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))).into()
}

pub fn text(app: &App) -> String {
    let (mut registry, report, mut text) = (Registry::with_prefix("ggml_turns"), Report::of(app), String::new());
    app.monitor.register(&mut registry);
    for (name, help, value) in [
        ("gpu_awake", "Whether the GPU has a context", report.awake.into()),
        ("gpu_budget_bytes", "The most that the server may hold on the GPU", report.budget_bytes),
        ("gpu_held_bytes", "What it holds there", report.held_bytes),
        ("gpu_peak_bytes", "The most that it has held there", report.peak_bytes),
        ("ram_bytes", "The RAM for copies and idle conversations", report.ram_bytes),
        ("active_requests", "Requests that are running or waiting", report.active_requests as u64),
    ] {
        let gauge: Gauge = Gauge::default();
        gauge.set(value.cast_signed());
        registry.register(name, help, gauge);
    }
    let places = Family::<Labels, Gauge>::default();
    for model in &report.models {
        for (place, bytes) in [("gpu", model.gpu_bytes), ("ram", model.ram_bytes), ("disk", model.disk_bytes)] {
            places.get_or_create(&labels([("model", &model.name), ("place", place)])).set(bytes.cast_signed());
        }
    }
    registry.register("model_bytes", "Where each model is", places);
    encode(&mut text, &registry).expect("writing to a string cannot fail");
    text
}
