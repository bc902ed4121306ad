//! What a model would take, and the settings with which it fits.

use std::ffi::c_char;
use std::path::Path;

use ggml_sys as sys;

use super::cache::Cache;
use super::model::{RawModel, model_params};
use super::options::{DEFAULT_BATCH, DEFAULT_SIZE};
use super::{ContextOptions, Llama, LlamaOptions};
use crate::owner::{Owner, name_for};
use crate::residency::Name;
use crate::resident::sealed::HasOwner;
use crate::{Error, Estimate, Gpu, ModelFacts, Result, Usage, host, native};

/// Context and batch sizes to try, best first.
const SHAPES: [(u32, u32); 7] = [
    (DEFAULT_SIZE, DEFAULT_BATCH),
    (DEFAULT_SIZE, 256),
    (DEFAULT_SIZE, 128),
    (2048, 128),
    (2048, 64),
    (1024, 32),
    (512, 32),
];
/// How many of those are better than leaving a layer on the CPU.
const SHAPES_FOR_ALL_LAYERS: usize = 4;
/// Weights in RAM cross the link once for each batch, so room that is left over goes to one of these.
const LARGER_BATCHES: [u32; 2] = [2048, 1024];

/// Settings that fit, with every choice made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// For [`Llama::load`].
    pub model: LlamaOptions,
    /// For [`Llama::context`] or a chat.
    pub context: ContextOptions,
    /// What the two take together.
    pub estimate: Estimate,
    /// The model that it is for.
    pub facts: ModelFacts,
}

impl Plan {
    /// How many layers are on the GPU.
    pub fn gpu_layers(&self) -> u32 {
        self.model.gpu_layers.unwrap_or_default()
    }

    /// The context's size, in tokens.
    pub fn context_size(&self) -> u32 {
        self.context.size.unwrap_or_default()
    }

    /// The most tokens evaluated at once.
    pub fn batch(&self) -> u32 {
        self.context.batch.unwrap_or_default()
    }
}

impl Llama {
    /// What a model with one context would take. This reads no weights and puts nothing on the GPU.
    pub fn estimate(
        gpu: &Gpu,
        path: impl AsRef<Path>,
        model: &LlamaOptions,
        context: &ContextOptions,
    ) -> Result<Estimate> {
        dry_run(gpu, path.as_ref(), &ModelFacts::read(&path)?, model, context)
    }

    /// What one more context of this model would take. It reads the model's header again.
    pub fn estimate_context(&self, context: &ContextOptions) -> Result<Estimate> {
        let mut estimate = Self::estimate(self.owner().gpu(), self.path(), self.options(), context)?;
        (estimate.device.weights, estimate.host.weights) = (0, 0);
        Ok(estimate)
    }

    /// Chooses the GPU layers, context size and batch size that are `None`, so that the model with
    /// one context fits the whole budget: other models are evicted while it runs.
    ///
    /// It takes the default budget's headroom only if nothing fits otherwise. If memory is short and
    /// the size of the device's context is not known yet, this wakes the device to measure it.
    pub fn fit(gpu: &Gpu, path: impl AsRef<Path>, model: &LlamaOptions, context: &ContextOptions) -> Result<Plan> {
        let (path, facts) = (path.as_ref(), ModelFacts::read(&path)?);
        let attempt = || match Self::fit_within(gpu, false, path, &facts, model, context) {
            Err(Error::OverBudget { .. }) => Self::fit_within(gpu, true, path, &facts, model, context),
            plan => plan,
        };
        let plan = attempt();
        let is_best = |plan: &Plan| {
            let has_layers = plan.gpu_layers() == model.gpu_layers.unwrap_or(u32::MAX).min(plan.facts.layers());
            let has_size =
                context.size.is_some() || plan.context_size() == DEFAULT_SIZE.min(plan.facts.trained_context);
            has_layers && has_size && (context.batch.is_some() || plan.batch() >= DEFAULT_BATCH)
        };
        let is_short =
            plan.as_ref().map_or_else(|error| matches!(error, Error::OverBudget { .. }), |plan| !is_best(plan));
        // Until the context has been measured, an upper bound stands in for it, and a first run would get a smaller plan than later ones.
        match gpu.residency().filter(|residency| is_short && !residency.knows_context()).map(|_| gpu.wake()) {
            Some(Ok(())) => attempt(),
            _ => plan,
        }
    }

    fn fit_within(
        gpu: &Gpu,
        takes_headroom: bool,
        path: &Path,
        facts: &ModelFacts,
        model: &LlamaOptions,
        context: &ContextOptions,
    ) -> Result<Plan> {
        let available = Owner::new(gpu, Name::exact(&name_for(path))).available(takes_headroom);
        let plan = |layers: u32, (size, batch): (u32, u32)| -> Result<Plan> {
            let model = LlamaOptions { gpu_layers: Some(if available.is_some() { layers } else { 0 }) };
            let context = ContextOptions { size: Some(size), batch: Some(batch), ..context.clone() };
            Ok(Plan { estimate: dry_run(gpu, path, facts, &model, &context)?, model, context, facts: facts.clone() })
        };
        let fits = |plan: &Plan| plan.estimate.device.total() <= available.unwrap_or(u64::MAX);
        let shapes = |count| {
            let chosen = SHAPES[..count].iter().map(|&(size, batch)| {
                (context.size.unwrap_or(size.min(facts.trained_context)), context.batch.unwrap_or(batch))
            });
            let mut shapes: Vec<_> = chosen.collect();
            shapes.dedup();
            shapes
        };
        let first_fitting = |layers, shapes: Vec<_>| -> Result<Result<Plan, u64>> {
            let mut least = u64::MAX;
            for shape in shapes {
                let plan = plan(layers, shape)?;
                if fits(&plan) {
                    return Ok(Ok(plan));
                }
                least = least.min(plan.estimate.device.total());
            }
            Ok(Err(least))
        };
        let over_budget =
            |needed| Error::OverBudget { what: name_for(path), needed, available: available.unwrap_or(0) };

        let mut best = if let Some(layers) = model.gpu_layers {
            first_fitting(layers.min(facts.layers()), shapes(SHAPES.len()))?.map_err(over_budget)?
        } else if let Ok(whole) = first_fitting(facts.layers(), shapes(SHAPES_FOR_ALL_LAYERS))? {
            whole
        } else {
            let mut best = first_fitting(0, shapes(SHAPES.len()))?.map_err(over_budget)?;
            let shape = (best.context_size(), best.batch());
            let (mut fitting, mut too_many) = (0, facts.layers() + 1);
            while too_many - fitting > 1 {
                let middle = fitting.midpoint(too_many);
                match plan(middle, shape)? {
                    plan if fits(&plan) => (fitting, best) = (middle, plan),
                    _ => too_many = middle,
                }
            }
            best
        };
        let (layers, size) = (best.gpu_layers(), best.context_size());
        if available.is_some() && layers < facts.layers() && context.batch.is_none() {
            let larger = LARGER_BATCHES.into_iter().filter(|&batch| batch <= size).map(|batch| (size, batch));
            best = first_fitting(layers, larger.collect())?.unwrap_or(best);
        }
        let shares_ram = if gpu.info().unified { best.estimate.device.total() } else { 0 };
        host::check_room(best.estimate.host.total() + shares_ram).map(|()| best)
    }
}

fn dry_run(
    gpu: &Gpu,
    path: &Path,
    facts: &ModelFacts,
    model: &LlamaOptions,
    context: &ContextOptions,
) -> Result<Estimate> {
    let context = context.params(facts.trained_context)?;
    // Building the tokenizer would take most of the time, and only its size matters.
    let mut overrides =
        [setting("tokenizer.ggml.model"), setting(&format!("{}.vocab_size", facts.architecture)), setting("")];
    (overrides[0].tag, overrides[0].__bindgen_anon_1.val_str) = (sys::LLAMA_KV_OVERRIDE_TYPE_STR, c_text("none"));
    overrides[1].__bindgen_anon_1.val_i64 = facts.vocabulary as i64;
    let params = sys::llama_model_params { no_alloc: true, kv_overrides: overrides.as_ptr(), ..model_params(model) };

    Owner::new(gpu, Name::exact(&name_for(path))).dry_run(|turn| {
        let model = RawModel::open(gpu, turn, path, params)?;
        // SAFETY: the cache is dropped before the model.
        let cache = unsafe { Cache::new(model.0.as_ptr(), turn, context) }?;
        let usage = |host| {
            // SAFETY: the context is alive.
            let usage = native::call(|| unsafe { sys::try_llama_get_memory_usage(cache.raw.as_ptr(), host) })?;
            Ok(Usage {
                weights: usage.weights as u64,
                state: usage.state as u64,
                compute: usage.compute as u64,
                pools: 0,
            })
        };
        Ok(Estimate { device: usage(false)?, host: usage(true)?, growth: 0 })
    })
}

fn setting(key: &str) -> sys::llama_model_kv_override {
    let value = sys::llama_model_kv_override__bindgen_ty_1 { val_str: [0; 128] };
    sys::llama_model_kv_override { tag: sys::LLAMA_KV_OVERRIDE_TYPE_INT, key: c_text(key), __bindgen_anon_1: value }
}

fn c_text(text: &str) -> [c_char; 128] {
    std::array::from_fn(|index| text.as_bytes().get(index).filter(|_| index < 127).map_or(0, |&byte| byte as c_char))
}
