//! The settings for choosing tokens.

use std::collections::BTreeMap;

use super::{Llama, Token};
use crate::{Error, Result};

/// How to choose among the tokens. The settings apply in the order listed.
///
/// [`Llama::sampling`] gives those that a model's file recommends.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    /// A GBNF grammar, with a rule named `root`, that the output must follow. It can have up to
    /// 8 MiB, with brackets nested 256 deep, and no rule may begin with itself.
    pub grammar: Option<String>,
    /// Added to these tokens' logits. Minus infinity rules a token out.
    pub logit_bias: BTreeMap<Token, f32>,
    /// Above 1 it discourages tokens among the latest 64 chosen. The default of 1 does nothing.
    pub repeat_penalty: f32,
    /// Taken off the logit of each token that has been chosen before. The default is 0.
    pub presence_penalty: f32,
    /// Taken off a token's logit for each time that it has been chosen. The default is 0.
    pub frequency_penalty: f32,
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
    /// Whether the settings that are left at their defaults take the values in the model's file. It is
    /// true in the default `ChatOptions` and `ReplyOptions`, and false in `Sampling::default()`.
    pub follows_model: bool,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            grammar: None,
            logit_bias: BTreeMap::new(),
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.05,
            temperature: 0.7,
            seed: None,
            follows_model: false,
        }
    }
}

impl Sampling {
    /// Always the likeliest token.
    pub fn greedy() -> Self {
        Self { temperature: 0.0, ..Self::default() }
    }

    pub(crate) fn of_any_model() -> Self {
        Self { follows_model: true, ..Self::default() }
    }

    /// Gives an error for a number that is out of range on any model.
    pub fn check(&self) -> Result<()> {
        match self.clone().numbers().iter().find(|number| !number.is_in_range()) {
            Some(Number { name, value, range, .. }) => {
                Err(Error::InvalidArgument(format!("{name} is {value}, outside {} to {}", range[0], range[1])))
            }
            None => Ok(()),
        }
    }

    /// The settings that apply on `model`, once they are known to be in range.
    pub(super) fn resolve(&self, model: &Llama) -> Result<Self> {
        let mut resolved = Self { follows_model: false, ..self.clone() };
        if self.follows_model {
            let (mut default, mut recommended) = (Self::default(), model.sampling());
            let others = default.numbers().into_iter().zip(recommended.numbers());
            for (own, (default, recommended)) in resolved.numbers().into_iter().zip(others) {
                if own.value == default.value {
                    *own.value = *recommended.value;
                }
            }
            if self.top_k == default.top_k {
                resolved.top_k = recommended.top_k;
            }
        }
        resolved.check()?;
        for (&token, &bias) in &self.logit_bias {
            model.vocabulary().check(token)?;
            if bias.is_nan() || bias > MAX_BIAS {
                return Err(Error::InvalidArgument(format!(
                    "the bias of token {token} is {bias}, not at most {MAX_BIAS}"
                )));
            }
        }
        Ok(resolved)
    }

    fn numbers(&mut self) -> [Number<'_>; 6] {
        [
            ("repeat_penalty", "penalty_repeat", &mut self.repeat_penalty, [0.01, 100.0]),
            ("presence_penalty", "penalty_present", &mut self.presence_penalty, [-100.0, 100.0]),
            ("frequency_penalty", "penalty_freq", &mut self.frequency_penalty, [-100.0, 100.0]),
            ("top_p", "top_p", &mut self.top_p, [0.0, 1.0]),
            ("min_p", "min_p", &mut self.min_p, [0.0, 1.0]),
            ("temperature", "temp", &mut self.temperature, [0.0, 100.0]),
        ]
        .map(|(name, key, value, range)| Number { name, key, value, range })
    }
}

const MAX_BIAS: f32 = 1e6;

struct Number<'a> {
    name: &'static str,
    /// Its name in a model's file, after `general.sampling.`.
    key: &'static str,
    value: &'a mut f32,
    range: [f32; 2],
}

impl Number<'_> {
    fn is_in_range(&self) -> bool {
        (self.range[0]..=self.range[1]).contains(self.value)
    }
}

impl Llama {
    /// The default [`Sampling`], with the values that the model's file recommends. Any that are out of range are left out.
    pub fn sampling(&self) -> Sampling {
        let read = |key| self.metadata(&format!("general.sampling.{key}"))?.parse::<f32>().ok();
        let mut sampling = Sampling::default();
        for number in sampling.numbers() {
            let default = *number.value;
            *number.value = read(number.key).unwrap_or(default);
            if !number.is_in_range() {
                *number.value = default;
            }
        }
        // Files say -1 as well as 0 for all tokens, and the conversion turns that into 0.
        Sampling { top_k: read("top_k").map_or(sampling.top_k, |count| count as u32), ..sampling }
    }
}
