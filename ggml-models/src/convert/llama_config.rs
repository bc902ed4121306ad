//! The `config.json` of the Llama architecture, and its GGUF metadata.

use std::f64::consts::TAU;

use anyhow::{Context, Result, ensure};
use ggml_safe::gguf::GgufWriter;
use serde::Deserialize;

use super::{CONFIG, unsupported};
use crate::collection::Collection;

/// Optional fields default as they do in transformers.
#[derive(Deserialize)]
pub(super) struct LlamaConfig {
    pub vocab_size: u32,
    pub hidden_size: u32,
    pub intermediate_size: u32,
    pub num_hidden_layers: u32,
    pub num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    max_position_embeddings: Option<u32>,
    rms_norm_eps: Option<f32>,
    hidden_act: Option<String>,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    /// Where transformers 5 keeps both `rope_theta` and `rope_scaling`.
    rope_parameters: Option<Rope>,
}

#[derive(Deserialize)]
struct Rope {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    legacy_type: Option<String>,
    rope_theta: Option<f64>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
}

impl LlamaConfig {
    pub(super) fn read(files: &dyn Collection) -> Result<Self> {
        let config: Self = files.json(CONFIG)?;
        if let Some(activation) = config.hidden_act.as_ref().filter(|&name| name != "silu") {
            return Err(unsupported(format!("the activation `{activation}`")));
        }
        if config.attention_bias || config.mlp_bias {
            return Err(unsupported("a Llama with biases"));
        }
        let (heads, kv_heads) = (config.num_attention_heads, config.kv_heads());
        ensure!(
            heads > 0 && heads.is_multiple_of(kv_heads),
            "{CONFIG}: {heads} attention heads cannot share {kv_heads} key heads"
        );
        let head_size = config.head_size();
        ensure!(
            head_size > 0 && head_size.is_multiple_of(2) && config.hidden_size > 0,
            "{CONFIG}: rotary positions need an even head size above 0, not {head_size}"
        );
        Ok(config)
    }

    pub(super) fn kv_heads(&self) -> u32 {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub(super) fn head_size(&self) -> u32 {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    fn rope(&self) -> Option<&Rope> {
        self.rope_scaling.as_ref().or(self.rope_parameters.as_ref())
    }

    fn rope_base(&self) -> f64 {
        let nested = self.rope().and_then(|rope| rope.rope_theta);
        nested.or(self.rope_theta).unwrap_or(10_000.0)
    }

    /// What each rotary frequency is divided by, if the model stretches its positions.
    pub(super) fn rope_divisors(&self) -> Result<Option<Vec<f32>>> {
        let Some(rope) = self.rope() else {
            return Ok(None);
        };
        let need = |value: Option<f64>, name: &str| {
            (value.filter(|&value| value > 0.0))
                .with_context(|| format!("{CONFIG}: the rope scaling needs a positive {name}"))
        };
        let pairs = self.head_size() / 2;
        match rope.rope_type.as_deref().or(rope.legacy_type.as_deref()) {
            None | Some("default") => Ok(None),
            Some("linear") => Ok(Some(vec![need(rope.factor, "factor")? as f32; pairs as usize])),
            Some("llama3") => {
                let factor = need(rope.factor, "factor")?;
                let low = need(rope.low_freq_factor, "low_freq_factor")?;
                let high = need(rope.high_freq_factor, "high_freq_factor")?;
                let trained = rope.original_max_position_embeddings;
                let trained = need(trained, "original_max_position_embeddings")?;
                // A pair that turned often within the trained context keeps its frequency, one
                // that turned seldom is slowed by the whole factor, and those between are blended.
                let divisor = |pair: u32| {
                    let frequency = self.rope_base().powf(-f64::from(pair) / f64::from(pairs));
                    let turns = trained * frequency / TAU;
                    let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                    (kept + (1.0 - kept) / factor).recip() as f32
                };
                Ok(Some((0..pairs).map(divisor).collect()))
            }
            Some(other) => Err(unsupported(format!("the rope scaling `{other}`"))),
        }
    }

    pub(super) fn write_metadata(&self, gguf: &mut GgufWriter) -> Result<()> {
        gguf.set("general.architecture", "llama")?;
        for (key, count) in [
            ("vocab_size", self.vocab_size),
            ("context_length", self.max_position_embeddings.unwrap_or(2048)),
            ("embedding_length", self.hidden_size),
            ("feed_forward_length", self.intermediate_size),
            ("block_count", self.num_hidden_layers),
            ("attention.head_count", self.num_attention_heads),
            ("attention.head_count_kv", self.kv_heads()),
            ("attention.key_length", self.head_size()),
            ("attention.value_length", self.head_size()),
            ("rope.dimension_count", self.head_size()),
        ] {
            gguf.set(&format!("llama.{key}"), count)?;
        }
        let epsilon = self.rms_norm_eps.unwrap_or(1e-6);
        gguf.set("llama.attention.layer_norm_rms_epsilon", epsilon)?;
        Ok(gguf.set("llama.rope.freq_base", self.rope_base() as f32)?)
    }
}
