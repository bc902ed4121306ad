//! Tiny models that say a given script, to test any template and output format without the real model.
//!
//! They have GPT-2's learned positions and nothing else, so each position predicts one chosen token.

use std::path::PathBuf;

use ggml_safe::gguf::{GgufWriter, Value};
use ggml_safe::{DType, Event, Llama, Message, ReplyInfo, ReplyOptions, Responder, ResponderOptions, Token};
use tempfile::TempDir;

use super::{cpu, load_llama, sized};

pub const NORMAL: i32 = 1;
pub const CONTROL: i32 = 3;
pub const USER_DEFINED: i32 = 4;
pub const END: Token = 2;
const CONTEXT: usize = 12_288;

#[derive(Clone)]
pub struct Scripted {
    template: String,
    tokens: Vec<(String, i32)>,
    metadata: Vec<(&'static str, Value)>,
}

/// All that a reply gave.
#[derive(Debug)]
pub struct Said {
    pub events: Vec<Event>,
    pub message: Message,
    pub info: ReplyInfo,
    pub error: Option<ggml_safe::Error>,
}

impl Scripted {
    /// With a vocabulary of bytes.
    pub fn new(template: &str) -> Self {
        let special = [("<unk>", 2), ("<s>", CONTROL), ("</s>", CONTROL)].map(|(name, kind)| (name.to_owned(), kind));
        let tokens = special.into_iter().chain((0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), 6))).collect();
        Self { template: template.to_owned(), tokens, metadata: Vec::new() }.with_tokens(NORMAL, [" "])
    }

    pub fn with_tokens<T: AsRef<str>>(mut self, kind: i32, names: impl IntoIterator<Item = T>) -> Self {
        names.into_iter().for_each(|name| _ = self.token(name.as_ref(), kind));
        self
    }

    pub fn with_metadata(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.metadata.push((key, value.into()));
        self
    }

    /// Adds it if it is new.
    pub fn token(&mut self, text: &str, kind: i32) -> Token {
        let name = if kind == NORMAL { text.replace(' ', "▁") } else { text.to_owned() };
        let index = self.tokens.iter().position(|(known, _)| *known == name);
        index.unwrap_or_else(|| (self.tokens.len(), self.tokens.push((name, kind))).0) as Token
    }

    /// Cuts the text into tokens of up to `longest` characters, or into bytes for 0. Special tokens stay whole.
    pub fn cut(&mut self, mut text: &str, longest: usize, random: &mut fastrand::Rng) -> Vec<Token> {
        let mut script = Vec::new();
        while !text.is_empty() {
            let specials = self.tokens.iter().zip(0..).filter(|((_, kind), _)| [CONTROL, USER_DEFINED].contains(kind));
            let next = specials.filter_map(|((name, _), token)| Some((text.find(name)?, token, name.len()))).min();
            let (plain_length, special, special_length) =
                next.map_or((text.len(), None, 0), |(at, token, length)| (at, Some(token), length));
            let mut plain = &text[..plain_length];
            while longest > 0 && !plain.is_empty() {
                let piece;
                (piece, plain) = plain
                    .split_at(plain.char_indices().nth(random.usize(1..=longest)).map_or(plain.len(), |(at, _)| at));
                script.push(self.token(piece, NORMAL));
            }
            script.extend(plain.bytes().map(|byte| 3 + Token::from(byte)).chain(special));
            text = &text[plain_length + special_length..];
        }
        script
    }

    /// A model that says the script after a prompt of this length. Elsewhere all tokens are equally likely, but the end a little more.
    pub fn write(&self, prompt_length: usize, script: &[Token]) -> (TempDir, PathBuf) {
        let (width, size) = ((script.len() + 2).next_multiple_of(32), self.tokens.len());
        let (mut positions, mut output) = (vec![0.0; width * CONTEXT], vec![0.0; width * size]);
        for position in 0..CONTEXT {
            let step = (position + 1).checked_sub(prompt_length).filter(|&step| step < script.len());
            positions[position * width + step.map_or(0, |step| step + 1)] = 1.0;
        }
        output[END as usize * width] = 0.01;
        script.iter().zip(1..).for_each(|(&token, step)| output[token as usize * width + step] = 10.0);

        let mut file = GgufWriter::new();
        let (names, kinds): (Vec<_>, Vec<_>) = self.tokens.iter().cloned().unzip();
        let described = [
            ("general.architecture", "gpt2".into()),
            ("gpt2.context_length", (CONTEXT as u32).into()),
            ("gpt2.embedding_length", (width as u32).into()),
            ("gpt2.block_count", 1_u32.into()),
            ("gpt2.feed_forward_length", 32_u32.into()),
            ("gpt2.attention.head_count", (width as u32 / 32).into()),
            ("gpt2.attention.layer_norm_epsilon", 1e-5_f32.into()),
            ("tokenizer.ggml.model", "llama".into()),
            ("tokenizer.ggml.tokens", names.into()),
            ("tokenizer.ggml.token_type", kinds.into()),
            ("tokenizer.ggml.add_space_prefix", false.into()),
            ("tokenizer.chat_template", self.template.as_str().into()),
        ];
        described
            .into_iter()
            .chain(self.metadata.clone())
            .for_each(|(key, value): (_, Value)| file.set(key, value).unwrap());
        for (name, rows) in [("token_embd", size), ("position_embd", CONTEXT), ("output", size)] {
            file.add_tensor(&format!("{name}.weight"), DType::F32, &[width, rows]).unwrap();
        }
        let norms = ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"].map(|name| (name, vec![width]));
        let layers = [
            ("blk.0.attn_qkv", [width, 3 * width]),
            ("blk.0.attn_output", [width; 2]),
            ("blk.0.ffn_up", [width, 32]),
            ("blk.0.ffn_down", [32, width]),
        ];
        for (name, shape) in norms.into_iter().chain(layers.map(|(name, shape)| (name, shape.to_vec()))) {
            file.add_tensor(&format!("{name}.weight"), DType::F32, &shape).unwrap();
            file.add_tensor(&format!("{name}.bias"), DType::F32, &shape[shape.len() - 1..]).unwrap();
        }

        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("scripted.gguf");
        file.write(&path, |tensor| match &*tensor.name {
            "position_embd.weight" => DType::F32.quantize(&positions),
            "output.weight" => DType::F32.quantize(&output),
            "output_norm.weight" => DType::F32.quantize(&vec![1.0; width]),
            // A file that ends in zeros is taken for an unfinished download.
            _ => DType::F32.quantize(&vec![1e-9; tensor.size / 4]),
        })
        .unwrap();
        (folder, path)
    }

    /// A model with no script.
    pub fn load(&self) -> Llama {
        load_llama(&cpu(), self.write(0, &[]).1)
    }

    pub fn responder(&self) -> Responder {
        responder(&self.load())
    }

    /// A model that says the script in reply to these messages.
    pub fn saying(&self, script: &[Token], messages: &[Message], options: &ReplyOptions) -> Llama {
        let prompt = self.responder().prompt_for(messages, options).unwrap();
        load_llama(&cpu(), self.write(prompt.len(), script).1)
    }

    /// The reply of a model that says this text, cut as by [`cut`](Self::cut).
    pub fn say(&self, text: &str, longest: usize, messages: &[Message], options: &ReplyOptions) -> Said {
        let mut model = self.clone();
        let script = model.cut(text, longest, &mut fastrand::Rng::with_seed(longest as u64));
        Said::by(&mut responder(&model.saying(&script, messages, options)), messages, options)
    }
}

pub fn responder(llama: &Llama) -> Responder {
    let context = ggml_safe::ContextOptions { threads: Some(1.try_into().unwrap()), ..sized(CONTEXT as u32) };
    llama.responder(ResponderOptions { context, template: None }).unwrap()
}

/// With the names of special tokens.
pub fn spell(llama: &Llama, tokens: &[Token]) -> String {
    let piece = |&token: &Token| {
        let mut bytes = [0_u8; 256];
        // SAFETY: the model is alive, the token is one of its own, and the output has the length given.
        let length = unsafe {
            let vocabulary = ggml_safe::sys::llama_model_get_vocab(llama.as_ptr());
            ggml_safe::sys::llama_token_to_piece(vocabulary, token as i32, bytes.as_mut_ptr().cast(), 256, 0, true)
        };
        bytes[..length as usize].to_vec()
    };
    String::from_utf8(tokens.iter().flat_map(piece).collect()).unwrap()
}

impl Said {
    /// Also checks that the events add up to the message.
    pub fn by(responder: &mut Responder, messages: &[Message], options: &ReplyOptions) -> Self {
        let (mut reply, mut events) = (responder.respond(messages, options).unwrap(), Vec::new());
        let error = reply.events().try_for_each(|event| event.map(|event| events.push(event))).err();
        let (message, mut sum) = (reply.message(), Message::new(ggml_safe::Role::Assistant, ""));
        for event in events.clone() {
            match event {
                Event::Text(text) => sum.content += &text,
                Event::Reasoning(text) => sum.reasoning += &text,
                Event::Call { id, name, .. } => {
                    sum.calls.push(ggml_safe::ToolCall { id, name, arguments: String::new() })
                }
                Event::Arguments { index, text } => sum.calls[index].arguments += &text,
                _ => {}
            }
        }
        sum.calls.retain(|call| reply.info().stop == ggml_safe::Stop::ToolCalls || message.calls.contains(call));
        assert_eq!(sum, message);
        Self { events, message, info: reply.info().clone(), error }
    }

    /// The name and the arguments of each call.
    pub fn calls(&self) -> Vec<(&str, serde_json::Value)> {
        self.message.calls.iter().map(|call| (&*call.name, serde_json::from_str(&call.arguments).unwrap())).collect()
    }
}
