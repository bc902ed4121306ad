//! One turn of `talk`: hearing, answering, saving and reporting.

use anyhow::Result;
use ggml_safe::{Chat, Error, Gpu, ReplyInfo, Resident, Stop, Whisper};
use serde_json::json;

use super::Talk;
use super::input::Input;
use super::switches::Switches;
use crate::interrupt::Interrupt;
use crate::{audio, console};

pub struct Conversation<'a> {
    pub options: &'a Talk,
    pub gpu: Gpu,
    pub whisper: Whisper,
    pub chat: Chat,
    pub switches: Switches,
    pub interrupt: Interrupt,
}

impl Conversation<'_> {
    pub fn take_turn(&mut self, input: &Input) -> Result<()> {
        self.switches.clear();
        let said = self.hear(input)?;
        if said.is_empty() {
            return self.report("", "", None);
        }
        let (interrupt, before) = (self.interrupt.clone(), self.chat.messages().len());
        let answered = interrupt.during(|| {
            let answered = self.answer(&said);
            // A reply that was cut short is kept too, whatever cut it.
            self.options.session.iter().try_for_each(|path| self.chat.save(path))?;
            answered
        });
        if let (Some(reply), Some(info)) = (self.chat.messages().get(before + 1), self.chat.last_reply()) {
            self.report(&said, &reply.content, Some(info))?;
        }
        answered
    }

    fn hear(&mut self, input: &Input) -> Result<String> {
        let path = match input {
            Input::Typed(text) => return Ok(text.clone()),
            Input::Recording(path) => path,
        };
        self.whisper.prefetch();
        let audio = audio::read(path)?;
        let Self { interrupt, whisper, options, .. } = self;
        let transcript = interrupt.during(|| options.speech.transcribe(whisper, path, &audio, || interrupt.check()))?;
        self.switches.show("whisper");
        if !options.json && !transcript.text().is_empty() {
            console::print(format!("> {}\n", transcript.text()))?;
        }
        Ok(transcript.text().to_owned())
    }

    fn answer(&mut self, said: &str) -> Result<()> {
        let dropped_before = self.chat.last_reply().map_or(0, |info| info.dropped_messages);
        let mut reply = self.chat.reply_with(said, |_| self.interrupt.check())?;
        self.switches.show("llama");
        let dropped = reply.info().dropped_messages;
        if dropped > dropped_before {
            console::note(format!("the context is full: the model no longer sees the oldest {dropped} messages"));
        }
        while let Some(piece) = reply.step() {
            let piece = piece?;
            if !self.options.json {
                console::print(piece)?;
            }
            if self.interrupt.check().is_break() {
                return Err(Error::Cancelled.into());
            }
        }
        Ok(())
    }

    fn report(&self, said: &str, reply: &str, info: Option<&ReplyInfo>) -> Result<()> {
        if self.options.json {
            let count = |field: fn(&ReplyInfo) -> usize| info.map_or(0, field);
            return console::print_json(&json!({
                "transcript": said,
                "reply": reply,
                "reasoning": info.map_or("", |info| &info.reasoning),
                "stop": info.map_or(json!("no_speech"), |info| json!(info.stop)),
                "prompt_tokens": count(|info| info.prompt_tokens),
                "prompt_tokens_evaluated": count(|info| info.prompt_tokens_evaluated),
                "reply_tokens": count(|info| info.tokens),
                "dropped_messages": count(|info| info.dropped_messages),
                "device": self.gpu.device().to_string(),
                "peak_vram_bytes": self.gpu.status().peak,
                "switches": self.switches.as_json(),
            }));
        }
        let Some(info) = info else {
            return Ok(());
        };
        console::print("\n")?;
        match info.stop {
            Stop::MaxTokens => console::note("the reply reached --max-tokens"),
            Stop::ContextFull => console::note("the reply filled the context: a larger --ctx gives it room"),
            Stop::Cancelled => console::note("the reply was stopped"),
            _ => {}
        }
        Ok(())
    }
}
