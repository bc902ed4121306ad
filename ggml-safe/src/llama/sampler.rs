//! Choosing the next token.

use std::ffi::CString;
use std::ptr::NonNull;

use ggml_sys as sys;

use super::{Llama, Token};
use crate::{Error, Result, native};

/// How many of the latest tokens the repetition penalty looks at.
const PENALTY_WINDOW: i32 = 64;
/// llama.cpp's parser recurses once for each level.
const MAX_GRAMMAR_BRACKETS: usize = 1000;

/// How to choose among the tokens. The filters apply in the order listed, and the temperature last.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    /// A GBNF grammar, with a rule named `root`, that the output must follow. It may open up to
    /// 1000 round brackets.
    pub grammar: Option<String>,
    /// Above 1 it discourages tokens among the latest 64 chosen. The default of 1 does nothing.
    pub repeat_penalty: f32,
    /// Keep this many of the likeliest, or all for 0. The default is 40.
    pub top_k: u32,
    /// Keep the likeliest up to this much probability. The default is 0.95.
    pub top_p: f32,
    /// Drop those less likely than this fraction of the likeliest. The default is 0.05.
    pub min_p: f32,
    /// 0 always takes the likeliest. The default is 0.7.
    pub temperature: f32,
    /// The same seed gives the same choices. `None` takes a random one.
    pub seed: Option<u32>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { grammar: None, repeat_penalty: 1.0, top_k: 40, top_p: 0.95, min_p: 0.05, temperature: 0.7, seed: None }
    }
}

impl Sampling {
    /// Always the likeliest token.
    pub fn greedy() -> Self {
        Self { temperature: 0.0, ..Self::default() }
    }

    fn check(&self) -> Result<()> {
        let ranges = [
            ("repeat_penalty", self.repeat_penalty, 0.01..=100.0),
            ("top_p", self.top_p, 0.0..=1.0),
            ("min_p", self.min_p, 0.0..=1.0),
            ("temperature", self.temperature, 0.0..=100.0),
        ];
        match ranges.into_iter().find(|(_, value, range)| !range.contains(value)) {
            Some((name, value, range)) => {
                Err(Error::InvalidArgument(format!("{name} is {value}, outside {} to {}", range.start(), range.end())))
            }
            None => Ok(()),
        }
    }
}

/// Chooses tokens, and remembers them for the penalty and the grammar.
#[derive(Debug)]
pub struct Sampler {
    chain: NonNull<sys::llama_sampler>,
    candidates: Vec<sys::llama_token_data>,
    model: Llama,
}

// SAFETY: a sampler is plain data, and only reads the vocabulary.
unsafe impl Send for Sampler {}

impl Sampler {
    /// A sampler for `model`'s logits.
    pub fn new(model: &Llama, sampling: &Sampling) -> Result<Self> {
        sampling.check()?;
        // SAFETY: it takes no pointers, and throws or returns a chain.
        let chain =
            NonNull::new(unsafe { sys::llama_sampler_chain_init(sys::llama_sampler_chain_params { no_perf: true }) });
        let sampler = Self {
            chain: chain.ok_or_else(|| Error::Engine("cannot create a sampler".to_owned()))?,
            candidates: Vec::new(),
            model: model.clone(),
        };
        // SAFETY: the chain is ours, and takes over each stage.
        let add = |stage| unsafe { sys::llama_sampler_chain_add(sampler.chain.as_ptr(), stage) };
        if let Some(grammar) = &sampling.grammar {
            add(grammar_stage(model, grammar)?.as_ptr());
        }
        // SAFETY: these take no pointers, and their arguments are checked.
        unsafe {
            add(sys::llama_sampler_init_penalties(
                model.vocabulary().size() as i32,
                PENALTY_WINDOW,
                sampling.repeat_penalty,
                0.0,
                0.0,
            ));
            // Dividing by less would overflow.
            if sampling.temperature < 1e-4 {
                add(sys::llama_sampler_init_greedy());
            } else {
                add(sys::llama_sampler_init_top_k(sampling.top_k.try_into().unwrap_or(0)));
                add(sys::llama_sampler_init_top_p(sampling.top_p, 1));
                add(sys::llama_sampler_init_min_p(sampling.min_p, 1));
                add(sys::llama_sampler_init_temp(sampling.temperature));
                // The largest seed is llama.cpp's request for a random one.
                add(sys::llama_sampler_init_dist(sampling.seed.map_or(u32::MAX, |seed| seed % u32::MAX)));
            }
        }
        Ok(sampler)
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
        // Sorting NaN is undefined in C++. This form has no branch, so it is vectorised.
        if !logits.iter().fold(true, |are_usable, logit| are_usable & (*logit < 1e30)) {
            return Err(Error::InvalidArgument(
                "the logits include NaN or infinity: the model may be damaged".to_owned(),
            ));
        }
        self.candidates.clear();
        self.candidates.extend(logits.iter().zip(0..).map(|(&logit, id)| sys::llama_token_data { id, logit, p: 0.0 }));
        let mut array =
            sys::llama_token_data_array { data: self.candidates.as_mut_ptr(), size, selected: -1, sorted: false };

        // SAFETY: the array has the size given, and the stages leave it pointing at live memory.
        let chosen = native::call(|| unsafe {
            sys::try_llama_sampler_apply(self.chain.as_ptr(), &mut array);
            usize::try_from(array.selected).ok().filter(|&index| index < array.size).map(|index| *array.data.add(index))
        })?;
        // A grammar aborts if it is given a token that it ruled out.
        let chosen = chosen.filter(|chosen| chosen.logit.is_finite());
        let token =
            chosen.ok_or_else(|| Error::InvalidArgument("the logits and the grammar allow no token".to_owned()))?.id;
        // SAFETY: the token is in range and allowed.
        native::call(|| unsafe { sys::try_llama_sampler_accept(self.chain.as_ptr(), token) })?;
        Ok(token.cast_unsigned())
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { sys::llama_sampler_free(self.chain.as_ptr()) };
    }
}

fn grammar_stage(model: &Llama, grammar: &str) -> Result<NonNull<sys::llama_sampler>> {
    let invalid = |reason: &str| Error::InvalidArgument(format!("invalid grammar: {reason}"));
    model.vocabulary().require_tokenizer()?;
    if grammar.matches('(').count() > MAX_GRAMMAR_BRACKETS {
        return Err(invalid(&format!("it opens over {MAX_GRAMMAR_BRACKETS} brackets")));
    }
    let grammar = CString::new(grammar)
        .ok()
        .filter(|grammar| !grammar.is_empty())
        .ok_or_else(|| invalid("it is empty or contains NUL"))?;
    // SAFETY: both are C strings, and the sampler holds the vocabulary's model.
    let stage = native::call(|| unsafe {
        sys::try_llama_sampler_init_grammar(model.vocabulary().as_ptr(), grammar.as_ptr(), c"root".as_ptr())
    })?;
    NonNull::new(stage).ok_or_else(|| invalid(&native::logged_error()))
}
