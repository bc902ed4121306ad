//! Whisper and a chat on one GPU.

use std::path::PathBuf;

use ggml_safe::{
    Chat, ChatOptions, Gpu, Llama, LlamaOptions, MIB, Resident, Result, Sampling, Whisper, WhisperOptions,
};

use super::{bits, budget_with, builder, recording, sized, synthetic};

pub struct Models {
    pub whisper: PathBuf,
    pub llm: PathBuf,
    pub context: u32,
}

pub struct Pair {
    pub gpu: Gpu,
    pub whisper: Whisper,
    pub chat: Chat,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Exchange {
    pub transcript: String,
    pub reply: String,
    pub prompt_tokens: usize,
    pub evaluated: usize,
    pub logits: Vec<u32>,
}

impl std::fmt::Debug for Exchange {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { transcript, reply, prompt_tokens, evaluated, logits } = self;
        write!(out, "{transcript:?} -> {reply:?}, {evaluated} of {prompt_tokens} evaluated, {:x?}", &logits[..2])
    }
}

impl Models {
    /// The context makes the language model the larger, so that its turn leaves nothing of whisper.
    pub fn toys() -> Self {
        Self { whisper: synthetic("whisper-toy"), llm: synthetic("llama-toy"), context: 32_768 }
    }

    pub fn load_chat(&self, gpu: &Gpu) -> Result<Chat> {
        let options = ChatOptions {
            context: sized(self.context),
            sampling: Sampling::greedy(),
            max_tokens: Some(12),
            ..ChatOptions::default()
        };
        Llama::load(gpu, &self.llm, LlamaOptions::default())?.chat(options)
    }

    pub fn load(&self, gpu: Gpu) -> Pair {
        let whisper = Whisper::load(&gpu, &self.whisper, WhisperOptions::default()).unwrap();
        Pair { whisper, chat: self.load_chat(&gpu).unwrap(), gpu }
    }

    /// The conversation with room for both, and a budget in which only one model fits.
    pub fn reference(&self, is_paged: bool) -> (Vec<Exchange>, u64) {
        // Roomy, and small enough for the smallest pages.
        let mut pair = self.load(builder().budget(budget_with(450 * MIB)).virtual_memory(is_paged).build().unwrap());
        let exchanges = pair.converse();
        let llama = super::resident_bytes(pair.chat.context());
        let room = llama.max(pair.whisper.footprint().resident) + 4 * MIB;
        (exchanges, pair.gpu.status().reserved + room)
    }
}

impl Pair {
    /// Turn 1, 2 or 3 of the sample conversation.
    pub fn exchange(&mut self, turn: usize) -> Result<Exchange> {
        let transcript = self.whisper.transcribe(&recording(&format!("turn-{turn}")))?.text().to_owned();
        self.answer(transcript)
    }

    pub fn answer(&mut self, transcript: String) -> Result<Exchange> {
        let reply = self.chat.reply(&transcript)?.text()?;
        let (info, logits) = (self.chat.last_reply().unwrap(), bits(self.chat.context().logits().unwrap()));
        Ok(Exchange {
            transcript,
            reply,
            prompt_tokens: info.prompt_tokens,
            evaluated: info.prompt_tokens_evaluated,
            logits,
        })
    }

    pub fn converse(&mut self) -> Vec<Exchange> {
        (1..=3).map(|turn| self.exchange(turn).unwrap()).collect()
    }
}
