//! Language models with random weights, of the five kinds whose memory behaves differently.

use std::path::Path;

use anyhow::Result;
use ggml_safe::DType::{self, F32, Q4_K, Q6_K};
use ggml_safe::gguf::GgufWriter;

use super::noise::Noise;

const TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
                        {% endfor %}<|im_start|>assistant\n";
const NON_WORDS: usize = 5 + 256;
const EXPERTS: usize = 8;
/// Each expert's share of the dense model's hidden layer.
const EXPERT_FRACTION: usize = 4;
const CONVOLUTION: usize = 4;
const STATE: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Dense,
    Experts,
    SlidingWindow,
    Recurrent,
    /// Recurrent layers, and attention in every third.
    Hybrid,
}

pub(super) struct Model {
    family: Family,
    width: usize,
    hidden: usize,
    layers: usize,
    heads: usize,
    kv_heads: usize,
    vocabulary: usize,
}

impl Model {
    pub fn named(family: &str, size: &str) -> Option<Self> {
        let family = match family {
            "llama" => Family::Dense,
            "moe" => Family::Experts,
            "window" => Family::SlidingWindow,
            "recurrent" => Family::Recurrent,
            "hybrid" => Family::Hybrid,
            _ => return None,
        };
        // Those of Llama 3.2 1B, Llama 3.1 8B and Qwen 2.5 32B.
        let (width, hidden, layers, heads, kv_heads, vocabulary) = match size {
            "toy" => (256, 2048, 6, 4, 2, 1024),
            "1b" => (2048, 8192, 16, 32, 8, 128_256),
            "8b" => (4096, 14_336, 32, 32, 8, 128_256),
            "30b" => (5120, 27_648, 64, 40, 8, 152_064),
            _ => return None,
        };
        Some(Self { family, width, hidden, layers, heads, kv_heads, vocabulary })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let mut file = GgufWriter::new();
        self.describe(&mut file)?;
        self.add_tokenizer(&mut file)?;
        file.add_tensor("token_embd.weight", Q4_K, &[self.width, self.vocabulary])?;
        file.add_tensor("output_norm.weight", F32, &[self.width])?;
        file.add_tensor("output.weight", Q6_K, &[self.width, self.vocabulary])?;
        for layer in 0..self.layers {
            for (name, dtype, shape) in self.layer(layer) {
                file.add_tensor(&format!("blk.{layer}.{name}"), dtype, &shape)?;
            }
        }

        let mut noise = Noise::new();
        file.write(path, |tensor| {
            let count = tensor.shape.iter().product();
            match &*tensor.name {
                name if name.ends_with("norm.weight") => noise.gains(count),
                // With logits of zero for the control tokens and bytes, a reply is words and never ends.
                "output.weight" => {
                    let mut bytes = noise.weights(count, tensor.dtype)?;
                    bytes[..NON_WORDS * tensor.dtype.row_size(self.width)?].fill(0);
                    Ok(bytes)
                }
                // Negative, so that the state decays.
                name if name.ends_with("ssm_a") => Ok(F32.quantize(&noise.values(count, -1.0, 0.2))?),
                _ => noise.weights(count, tensor.dtype),
            }
        })
    }

    fn describe(&self, file: &mut GgufWriter) -> Result<()> {
        let attention = [
            ("feed_forward_length", self.expert_width()),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
        ];
        let recurrent = [
            ("ssm.conv_kernel", CONVOLUTION),
            ("ssm.inner_size", 2 * self.width),
            ("ssm.state_size", STATE),
            ("ssm.time_step_rank", self.width / STATE),
        ];
        let (architecture, sizes) = match self.family {
            Family::Dense => ("llama", attention.to_vec()),
            Family::Experts => {
                ("llama", [&attention[..], &[("expert_count", EXPERTS), ("expert_used_count", 2)]].concat())
            }
            Family::SlidingWindow => {
                ("gemma3", [&attention[..], &[("attention.sliding_window", self.width / 4)]].concat())
            }
            Family::Recurrent => ("mamba", recurrent.to_vec()),
            Family::Hybrid => ("jamba", [&attention[..], &recurrent].concat()),
        };
        let common = [
            ("vocab_size", self.vocabulary),
            ("context_length", 131_072),
            ("embedding_length", self.width),
            ("block_count", self.layers),
        ];
        file.set("general.architecture", architecture)?;
        for (key, value) in common.into_iter().chain(sizes) {
            file.set(&format!("{architecture}.{key}"), u32::try_from(value)?)?;
        }
        if self.family == Family::Hybrid {
            let heads = (0..self.layers).map(|layer| if self.is_recurrent(layer) { 0 } else { self.kv_heads as u32 });
            file.set("jamba.attention.head_count_kv", heads.collect::<Vec<_>>())?;
        }
        Ok(file.set(&format!("{architecture}.attention.layer_norm_rms_epsilon"), 1e-5_f32)?)
    }

    /// Bytes, one-letter words, and then numbered words.
    fn add_tokenizer(&self, file: &mut GgufWriter) -> Result<()> {
        const NORMAL: i32 = 1;
        const UNKNOWN: i32 = 2;
        const CONTROL: i32 = 3;
        const BYTE: i32 = 6;
        let controls = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"].map(|name| (name.to_owned(), CONTROL));
        let bytes = (0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), BYTE));
        let letters = ('a'..='z').map(|letter| format!("▁{letter}"));
        let words = ["▁".to_owned()].into_iter().chain(letters).chain((0..).map(|number| format!("▁w{number}")));
        let all = [("<unk>".to_owned(), UNKNOWN)].into_iter().chain(controls).chain(bytes);
        let (tokens, types): (Vec<_>, Vec<_>) =
            all.chain(words.map(|word| (word, NORMAL))).take(self.vocabulary).unzip();
        file.set("tokenizer.ggml.model", "llama")?;
        file.set("tokenizer.ggml.tokens", tokens)?;
        file.set("tokenizer.ggml.token_type", types)?;
        Ok(file.set("tokenizer.chat_template", TEMPLATE)?)
    }

    fn expert_width(&self) -> usize {
        if self.family == Family::Experts { self.hidden / EXPERT_FRACTION } else { self.hidden }
    }

    fn is_recurrent(&self, layer: usize) -> bool {
        self.family == Family::Recurrent || (self.family == Family::Hybrid && layer % 3 != 2)
    }

    fn layer(&self, layer: usize) -> Vec<(&'static str, DType, Vec<usize>)> {
        let (width, hidden, head) = (self.width, self.expert_width(), self.width / self.heads);
        let (inner, rank) = (2 * width, width / STATE);
        // Q4_K_M gives two of the matrices more bits in some layers.
        let finer = if layer % 2 == 1 { Q6_K } else { Q4_K };
        let mut tensors = if self.is_recurrent(layer) {
            vec![
                ("attn_norm.weight", F32, vec![width]),
                ("ssm_in.weight", Q4_K, vec![width, 2 * inner]),
                ("ssm_conv1d.weight", F32, vec![CONVOLUTION, inner]),
                ("ssm_conv1d.bias", F32, vec![inner]),
                ("ssm_x.weight", Q4_K, vec![inner, rank + 2 * STATE]),
                ("ssm_dt.weight", F32, vec![rank, inner]),
                ("ssm_dt.bias", F32, vec![inner]),
                ("ssm_a", F32, vec![STATE, inner]),
                ("ssm_d", F32, vec![inner]),
                ("ssm_out.weight", finer, vec![inner, width]),
            ]
        } else {
            vec![
                ("attn_norm.weight", F32, vec![width]),
                ("attn_q.weight", Q4_K, vec![width, width]),
                ("attn_k.weight", Q4_K, vec![width, head * self.kv_heads]),
                ("attn_v.weight", finer, vec![width, head * self.kv_heads]),
                ("attn_output.weight", Q4_K, vec![width, width]),
            ]
        };
        if self.family == Family::Recurrent {
            return tensors;
        }
        if self.is_recurrent(layer) {
            let norms = [("ssm_dt_norm.weight", rank), ("ssm_b_norm.weight", STATE), ("ssm_c_norm.weight", STATE)];
            tensors.extend(norms.map(|(name, size)| (name, F32, vec![size])));
        }
        tensors.push(("ffn_norm.weight", F32, vec![width]));
        tensors.extend(match self.family {
            Family::Experts => vec![
                ("ffn_gate_inp.weight", F32, vec![width, EXPERTS]),
                ("ffn_gate_exps.weight", Q4_K, vec![width, hidden, EXPERTS]),
                ("ffn_up_exps.weight", Q4_K, vec![width, hidden, EXPERTS]),
                ("ffn_down_exps.weight", finer, vec![hidden, width, EXPERTS]),
            ],
            _ => vec![
                ("ffn_gate.weight", Q4_K, vec![width, hidden]),
                ("ffn_up.weight", Q4_K, vec![width, hidden]),
                ("ffn_down.weight", finer, vec![hidden, width]),
            ],
        });
        if self.family == Family::SlidingWindow {
            tensors.extend(["attn_q_norm.weight", "attn_k_norm.weight"].map(|name| (name, F32, vec![head])));
            tensors.extend(["post_attention_norm.weight", "post_ffw_norm.weight"].map(|name| (name, F32, vec![width])));
        }
        tensors
    }
}
