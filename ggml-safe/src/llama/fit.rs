//! The settings with which a model fits.

use std::path::Path;

use super::estimate::{dry_run, estimate, grows};
use super::growth::{FIRST_TOKENS, Growth};
use super::options::{DEFAULT_BATCH, DEFAULT_SIZE};
use super::{ContextOptions, Llama, LlamaOptions};
use crate::owner::{Owner, name_for};
use crate::residency::Name;
use crate::{Error, Estimate, Gpu, ModelFacts, Result, host};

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
    /// For a cache that grows, how many tokens fit on the GPU. A longer conversation goes on more slowly.
    /// `None` if the cache takes all of its memory from the start.
    pub full_speed_tokens: Option<u32>,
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
        self.context.batch.unwrap_or_default().min(self.context_size())
    }

    fn let_grow(&mut self, gpu: &Gpu, path: &Path, size: Option<u32>, available: u64) -> Result<()> {
        self.context.size = size;
        self.estimate = estimate(gpu, path, &self.facts, &self.model, &self.context)?;
        let (most, per_token) =
            (self.context.params(self.facts.trained_context, true)?.n_ctx, self.estimate.per_thousand_tokens / 1000);
        let growth = Growth {
            available,
            fixed: self.estimate.device.total().saturating_sub(per_token * u64::from(FIRST_TOKENS)),
            per_token,
        };
        self.context.size = Some(size.unwrap_or_else(|| growth.default_size(gpu, most)));
        if self.context_size() < most {
            self.estimate = estimate(gpu, path, &self.facts, &self.model, &self.context)?;
        }
        self.full_speed_tokens = Some(growth.tokens_on_device().min(self.context_size()));
        Ok(())
    }
}

impl Llama {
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
                context.size.is_some() || plan.context_size() >= DEFAULT_SIZE.min(plan.facts.trained_context);
            has_layers && has_size && (context.batch.is_some() || plan.context.batch >= Some(DEFAULT_BATCH))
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
            // A cache that grows needs room only for its first tokens, whatever its size.
            let size = match context.size {
                Some(given) if !grows(gpu, facts, &model, context) => given,
                given => size.min(given.unwrap_or(facts.trained_context)),
            };
            let context = ContextOptions { size: Some(size), batch: Some(batch), ..context.clone() };
            let estimate = dry_run(gpu, path, facts, &model, &context)?;
            Ok(Plan { estimate, model, context, facts: facts.clone(), full_speed_tokens: None })
        };
        let fits = |plan: &Plan| plan.estimate.device.total() <= available.unwrap_or(u64::MAX);
        let shapes = |count| {
            let chosen = SHAPES[..count].iter().map(|&(size, batch)| (size, context.batch.unwrap_or(batch)));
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
            let shape = (best.context_size(), best.context.batch.unwrap_or_default());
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
        if let Some(available) = available.filter(|_| grows(gpu, facts, &best.model, context)) {
            best.let_grow(gpu, path, context.size, available)?;
        }
        let shares_ram = if gpu.info().unified { best.estimate.device.total() } else { 0 };
        host::check_room(best.estimate.host.total() + shares_ram).map(|()| best)
    }
}
