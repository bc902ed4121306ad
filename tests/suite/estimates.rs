//! Estimates against what is then allocated, and fitting.

use std::path::Path;

use ggml_safe::{
    CacheType, ContextOptions, DType, Error, Estimate, Gpu, Llama, LlamaOptions, MIB, ModelFacts, Resident, Usage,
    Whisper, WhisperOptions,
};

use crate::assert_fails;
use crate::support::{self, batched, budget_with, builder, card, gpu, recording, sized, synthetic, tokens};

/// An estimated total with the context, and the driver's peak.
pub struct Totals {
    pub estimated: u64,
    pub buffers: u64,
    pub measured: u64,
}

impl Totals {
    fn of(
        gpu: &Gpu,
        estimate: Estimate,
        actual: [Usage; 2],
        reserved: u64,
        measured: u64,
        (can_grow, tokens): (bool, usize),
    ) -> Self {
        let sum = |part: fn(&Usage) -> u64| actual.iter().map(part).sum::<u64>();
        let Usage { weights, state, compute, .. } = estimate.device;
        assert_eq!([weights, compute], [sum(|it| it.weights), sum(|it| it.compute)], "on {gpu:?}");
        // A cache that grows has nothing yet.
        let taken = sum(|it| it.state);
        assert!(taken == state || can_grow && taken < state, "{taken} bytes of state for {state} on {gpu:?}");
        let grown = (tokens.saturating_sub(1024) as u64 * estimate.per_thousand_tokens).div_ceil(1000);
        Self { estimated: reserved + estimate.device.total() + grown, buffers: weights + state + compute, measured }
    }

    pub fn is_within(&self, margin: u64) -> bool {
        (self.measured..=self.measured + margin).contains(&self.estimated)
    }
}

/// Estimates, and then fills `filled` tokens of the context and generates.
pub fn llama_totals(path: &Path, model: &LlamaOptions, context: &ContextOptions, filled: usize) -> Totals {
    let (reserved, gpu) = (budget_with(0), gpu());
    let estimate = Llama::estimate(&gpu, path, model, context).unwrap();
    let (actual, peak) = card::peak_during(&gpu, || {
        let llama = Llama::load(&gpu, path, model.clone()).unwrap();
        let mut context = llama.context(context.clone()).unwrap();
        let actual = [llama.footprint().allocated, context.footprint().allocated];
        context.evaluate(&tokens(filled - 3)).unwrap();
        tokens(3).into_iter().for_each(|token| _ = context.evaluate(&[token]).unwrap());
        actual
    });
    let can_grow = context.flash_attention != Some(false);
    Totals::of(&gpu, estimate, actual, reserved, peak, (can_grow, filled))
}

pub fn whisper_totals(path: &Path, options: &WhisperOptions) -> Totals {
    let (reserved, gpu) = (budget_with(0), gpu());
    let estimate = Whisper::estimate(&gpu, path, options).unwrap();
    let (actual, peak) = card::peak_during(&gpu, || {
        let mut whisper = Whisper::load(&gpu, path, options.clone()).unwrap();
        let actual = [whisper.footprint().allocated, Usage::default()];
        whisper.transcribe(&recording("turn-1")).unwrap();
        actual
    });
    Totals::of(&gpu, estimate, actual, reserved, peak, (false, 0))
}

fn margin() -> u64 {
    if support::device() == ggml_safe::Device::Sim { 64 * MIB } else { 256 * MIB }
}

#[test]
fn llama_estimates_equal_the_allocations_and_bound_the_peak() {
    let settings = [
        (None, 512, CacheType::F16, true),
        (None, 8192, CacheType::Q8_0, true),
        (Some(3), 512, CacheType::F16, false),
        (Some(3), 512, CacheType::Q8_0, true),
        (Some(0), 512, CacheType::F16, true),
    ];
    for family in ["llama", "moe", "window", "recurrent", "hybrid"] {
        for (gpu_layers, size, cache_type, flash_attention) in settings {
            let context =
                ContextOptions { cache_type, flash_attention: Some(flash_attention), batch: Some(128), ..sized(size) };
            let totals =
                llama_totals(&synthetic(&format!("{family}-toy")), &LlamaOptions { gpu_layers }, &context, 140);
            assert!(
                totals.is_within(margin()),
                "{family} {gpu_layers:?} {context:?}: {} for {}",
                totals.estimated,
                totals.measured
            );
        }
    }
}

#[test]
fn whisper_estimates_equal_the_allocations_and_bound_the_peak() {
    for flash_attention in [true, false] {
        let totals = whisper_totals(&synthetic("whisper-toy"), &WhisperOptions { flash_attention, threads: None });
        assert!(totals.is_within(margin()), "{} for {}", totals.estimated, totals.measured);
    }
}

#[test]
fn a_loaded_model_estimates_one_more_context() {
    let llama = support::load_llama(&gpu(), synthetic("llama-toy"));
    let Estimate { device, growth, .. } = llama.estimate_context(&sized(2048)).unwrap();
    let mut context = llama.context(sized(2048)).unwrap();
    context.evaluate(&tokens(2048)).unwrap();
    let actual = context.footprint().allocated;
    assert_eq!((device.weights, device.state + growth, device.compute), (0, actual.state, actual.compute));
}

#[test]
fn facts_come_from_the_header() {
    let path = synthetic("moe-toy");
    let facts = ModelFacts::read(&path).unwrap();
    assert_eq!((&*facts.architecture, facts.dtype, facts.vocabulary, facts.layers()), ("llama", DType::Q4_K, 1024, 7));
    let header = path.metadata().unwrap().len() - facts.other_bytes - facts.layer_bytes.iter().sum::<u64>();
    assert!(header < 64 << 10, "{header}");
}

#[test]
fn fit_takes_as_many_layers_as_fit_and_keeps_what_the_user_set() {
    let (path, auto, context) = (synthetic("moe-toy"), LlamaOptions::default(), batched(300, 32));
    let whole = Llama::fit(&gpu(), &path, &auto, &ContextOptions::default()).unwrap();
    let size = if whole.full_speed_tokens.is_some() { whole.facts.trained_context } else { 4096 };
    assert_eq!((whole.gpu_layers(), whole.context_size(), whole.batch()), (7, size, 512));

    let room = Llama::estimate(&gpu(), &path, &auto, &context).unwrap().device.total() - 5 * MIB;
    let gpu = builder().budget(budget_with(room)).build().unwrap();
    // Until a context has been measured, its share is an upper bound.
    support::load_llama(&gpu, synthetic("llama-toy"));
    let plan = Llama::fit(&gpu, &path, &auto, &context).unwrap();
    let layers = plan.gpu_layers();
    assert!((1..7).contains(&layers) && (plan.context_size(), plan.batch()) == (300, 32), "{plan:?}");
    Llama::load(&gpu, &path, plan.model).unwrap().context(plan.context).unwrap().evaluate(&tokens(300)).unwrap();

    let more = LlamaOptions { gpu_layers: Some(layers + 1) };
    assert_fails!(Llama::fit(&gpu, &path, &more, &context), Error::OverBudget { needed, available, .. } if needed > available);
}

#[test]
fn fit_gives_spare_room_to_the_batch_when_weights_cross_the_link() {
    let (path, partly) = (synthetic("llama-toy"), LlamaOptions { gpu_layers: Some(3) });
    let batch = |gpu: &Gpu, context: &ContextOptions| Llama::fit(gpu, &path, &partly, context).unwrap().context.batch;
    let with_batch = |batch| ContextOptions { batch: Some(batch), ..ContextOptions::default() };
    assert_eq!(batch(&gpu(), &ContextOptions::default()), Some(2048));
    assert_eq!(batch(&gpu(), &with_batch(64)), Some(64));

    let gpu = gpu();
    let room = Llama::estimate(&gpu, &path, &partly, &with_batch(1024)).unwrap().device.total();
    gpu.set_budget(gpu.status().reserved + room).unwrap();
    assert_eq!(batch(&gpu, &ContextOptions::default()), Some(1024));
}
