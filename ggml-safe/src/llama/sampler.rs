//! Choosing the next token.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ptr::NonNull;

use ggml_sys as sys;

use super::constraint::Constraint;
use super::likeliest::likeliest;
use super::likeliest::likeliest_first;
use super::{Llama, Sampling, Token};
use crate::{Error, Result, native};

/// How many of the latest tokens the repetition penalty looks at.
const PENALTY_WINDOW: usize = 64;
/// Dividing by a lower temperature would overflow.
const COLDEST: f32 = 1e-4;

/// Chooses tokens, and remembers them for the penalties and the grammar.
#[derive(Debug)]
pub struct Sampler {
    sampling: Sampling,
    /// llama.cpp's stages that follow `top_k`.
    chain: NonNull<sys::llama_sampler>,
    constraint: Option<Constraint>,
    latest: VecDeque<Token>,
    counts: HashMap<Token, u32>,
    model: Llama,
}

// SAFETY: llama.cpp's sampler is plain data.
unsafe impl Send for Sampler {}

impl Sampler {
    /// A sampler for `model`'s logits. It never chooses the tokens that the model's file suppresses.
    pub fn new(model: &Llama, sampling: &Sampling) -> Result<Self> {
        let mut sampling = sampling.resolve(model)?;
        sampling.logit_bias.extend(model.vocabulary().suppressed().map(|token| (token, f32::NEG_INFINITY)));
        let constraint = sampling.grammar.take().map(|gbnf| Constraint::new(model, &gbnf, Vec::new())).transpose()?;
        // SAFETY: these take no pointers but the chain, which takes over each stage. The settings are checked.
        let chain = unsafe {
            let chain = sys::llama_sampler_chain_init(sys::llama_sampler_chain_params { no_perf: true });
            for stage in [
                sys::llama_sampler_init_top_p(sampling.top_p, 1),
                sys::llama_sampler_init_min_p(sampling.min_p, 1),
                sys::llama_sampler_init_temp(sampling.temperature.max(COLDEST)),
                // The largest seed is llama.cpp's request for a random one.
                sys::llama_sampler_init_dist(sampling.seed.map_or(u32::MAX, |seed| seed % u32::MAX)),
            ] {
                sys::llama_sampler_chain_add(chain, stage);
            }
            NonNull::new(chain).ok_or_else(|| Error::Engine("cannot create a sampler".to_owned()))?
        };
        let (latest, counts) = Default::default();
        Ok(Self { sampling, chain, constraint, latest, counts, model: model.clone() })
    }

    /// Chooses a token from one logit for each of the vocabulary. Minus infinity rules a token out.
    pub fn sample(&mut self, logits: &[f32]) -> Result<Token> {
        let size = self.model.vocabulary().size();
        if logits.len() != size {
            return Err(Error::InvalidArgument(format!(
                "{} logits are not one for each of {size} tokens",
                logits.len()
            )));
        }
        let candidates = self.candidates(logits)?;
        // llama.cpp's stages would make NaN of these, and sorting that is undefined in C++.
        if candidates.iter().any(|&(_, logit)| logit >= 1e30) {
            return Err(Error::InvalidArgument(
                "the logits include NaN or infinity: the model may be damaged".to_owned(),
            ));
        }
        let token = self.draw(candidates)?;

        self.constraint.iter_mut().try_for_each(|constraint| constraint.accept(token))?;
        *self.counts.entry(token).or_default() += 1;
        self.latest.push_front(token);
        self.latest.truncate(PENALTY_WINDOW);
        Ok(token)
    }

    /// From now on, only what this allows is chosen.
    pub(crate) fn constrain(&mut self, constraint: Constraint) {
        self.constraint = Some(constraint);
    }

    /// The likeliest allowed tokens after the biases and penalties.
    fn candidates(&mut self, logits: &[f32]) -> Result<Vec<(Token, f32)>> {
        let adjusted = self.adjust(logits);
        let count = match self.sampling.top_k {
            _ if self.sampling.temperature < COLDEST => 1,
            0 => logits.len(),
            count => count as usize,
        };
        let is_plain = |token| !adjusted.contains_key(&token);
        let mut best = match &mut self.constraint {
            None => likeliest(logits, None, count, is_plain),
            Some(constraint) => match constraint.list() {
                Some(allowed) => likeliest(logits, Some(&allowed), count, is_plain),
                None => likeliest(logits, None, count, |token| is_plain(token) && constraint.allows(token)),
            },
        };
        let (plain, least) = (best.len(), best.get(count - 1).map_or(f32::MIN, |&(_, logit)| logit));
        let mut is_allowed = |token| self.constraint.as_mut().is_none_or(|constraint| constraint.allows(token));
        best.extend(adjusted.into_iter().filter(|&(token, logit)| logit >= least && is_allowed(token)));
        if best.len() > plain {
            best.sort_unstable_by(likeliest_first);
            best.truncate(count);
        }
        self.constraint.iter_mut().try_for_each(|constraint| constraint.check()).map(|()| best)
    }

    /// The logits that biases and penalties change. They are few, so the rest are not copied.
    fn adjust(&self, logits: &[f32]) -> BTreeMap<Token, f32> {
        let Sampling { logit_bias, repeat_penalty, presence_penalty, frequency_penalty, .. } = &self.sampling;
        let mut adjusted =
            BTreeMap::from_iter(logit_bias.iter().map(|(&token, bias)| (token, logits[token as usize] + bias)));
        if *repeat_penalty != 1.0 {
            for &token in BTreeSet::from_iter(&self.latest) {
                let logit = adjusted.entry(token).or_insert(logits[token as usize]);
                *logit = if *logit > 0.0 { *logit / repeat_penalty } else { *logit * repeat_penalty };
            }
        }
        if (*presence_penalty, *frequency_penalty) != (0.0, 0.0) {
            for (&token, &count) in &self.counts {
                *adjusted.entry(token).or_insert(logits[token as usize]) -=
                    presence_penalty + count as f32 * frequency_penalty;
            }
        }
        adjusted
    }

    fn draw(&mut self, candidates: Vec<(Token, f32)>) -> Result<Token> {
        let none = || Error::InvalidArgument("the logits and the grammar allow no token".to_owned());
        if candidates.is_empty() {
            return Err(none());
        }
        let data = |(token, logit): (Token, f32)| sys::llama_token_data { id: token.cast_signed(), logit, p: 0.0 };
        let mut data: Vec<_> = candidates.into_iter().map(data).collect();
        let sorted = data.is_sorted_by(|one, next| one.logit >= next.logit);
        let mut array = sys::llama_token_data_array { data: data.as_mut_ptr(), size: data.len(), selected: -1, sorted };
        // SAFETY: the array has the size given, and the stages leave it pointing at live memory.
        let chosen = native::call(|| unsafe {
            sys::try_llama_sampler_apply(self.chain.as_ptr(), &mut array);
            usize::try_from(array.selected).ok().filter(|&index| index < array.size).map(|index| *array.data.add(index))
        })?;
        Ok(chosen.ok_or_else(none)?.id.cast_unsigned())
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { sys::llama_sampler_free(self.chain.as_ptr()) };
    }
}
