//! One turn of `talk`: hearing, answering, saving and reporting.

use anyhow::Result;
use ggml_safe::{Chat, Error, Gpu, ReplyInfo, Resident, Stop, Whisper};
use serde_json::json;

use super::Talk;
use super::input::Input;
use super::session::Session;
use super::switches::Switches;
use crate::interrupt::{self, Interrupt};
use crate::setup::advise_on_whisper;
use crate::{audio, console};

pub struct Conversation<'a> {
    pub options: &'a Talk,
    pub gpu: Gpu,
    /// Loaded for the first recording.
    pub whisper: Option<Whisper>,
    pub chat: Chat,
    pub session: Option<Session>,
    pub switches: Switches,
    pub interrupt: Interrupt,
}

impl Conversation<'_> {
    /// Reports the turn however it ends, also if its input could not be read.
    pub fn take_turn(&mut self, input: Result<Input>) -> Result<()> {
        self.switches.clear();
        let (mut said, before) = (String::new(), self.chat.messages().len());
        let outcome = input.and_then(|input| {
            said = self.hear(input)?;
            if said.is_empty() {
                return Ok(());
            }
            self.interrupt.clone().during(|| {
                let answered = self.answer(&said);
                // A reply that was cut short is kept too, whatever cut it.
                self.session.iter_mut().try_for_each(|session| session.save(&mut self.chat))?;
                answered
            })
        });
        let reply = self.chat.messages().get(before + 1).map(|reply| &*reply.content).zip(self.chat.last_reply());
        if self.options.json {
            self.print_object(&said, reply, outcome.as_ref().err())?;
        } else if let Some((_, info)) = reply {
            end_reply(info.stop)?;
        }
        outcome
    }

    fn hear(&mut self, input: Input) -> Result<String> {
        let path = match input {
            Input::Typed(text) => return Ok(text),
            Input::Recording(path) => path,
        };
        audio::check_exists(&path)?;
        let Self { interrupt, whisper, options, gpu, switches, .. } = self;
        let whisper = match whisper {
            Some(whisper) => whisper,
            None => {
                let loaded = Whisper::load(gpu, options.speech.model.path()?, options.budget.device.whisper_options());
                let whisper = whisper.insert(loaded.map_err(advise_on_whisper)?);
                whisper.set_name("whisper");
                switches.clear();
                whisper
            }
        };
        whisper.prefetch();
        let audio = audio::read(&path)?;
        let transcript =
            interrupt.during(|| options.speech.transcribe(whisper, &path, &audio, || interrupt.check()))?;
        switches.show("whisper");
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

    fn print_object(&self, said: &str, reply: Option<(&str, &ReplyInfo)>, error: Option<&anyhow::Error>) -> Result<()> {
        let (reply, info) = reply.unzip();
        let failure = error.filter(|error| !interrupt::is_cause_of(error));
        let stop = match info {
            _ if failure.is_some() => json!(Stop::Failed),
            Some(info) => json!(info.stop),
            None if error.is_some() => json!(Stop::Cancelled),
            None => json!("no_speech"),
        };
        let count = |field: fn(&ReplyInfo) -> usize| info.map_or(0, field);
        console::print_json(&json!({
            "transcript": said,
            "reply": reply.unwrap_or_default(),
            "reasoning": info.map_or("", |info| &info.reasoning),
            "stop": stop,
            "error": failure.map(|error| format!("{error:#}")),
            "prompt_tokens": count(|info| info.prompt_tokens),
            "prompt_tokens_evaluated": count(|info| info.prompt_tokens_evaluated),
            "reply_tokens": count(|info| info.tokens),
            "dropped_messages": count(|info| info.dropped_messages),
            "device": self.gpu.device().to_string(),
            "peak_vram_bytes": self.gpu.status().peak,
            "switches": self.switches.as_json(),
        }))
    }
}

fn end_reply(stop: Stop) -> Result<()> {
    console::print("\n")?;
    match stop {
        Stop::MaxTokens => console::note("the reply reached --max-tokens"),
        Stop::ContextFull => console::note("the reply filled the context: a larger --ctx gives it room"),
        Stop::Cancelled => console::note("the reply was stopped"),
        _ => {}
    }
    Ok(())
}
