//! One turn of `talk`: hearing, answering, saving and reporting.

use anyhow::Result;
use ggml_safe::{Chat, Error, Gpu, Heard, ReplyInfo, Resident, Stop, Transcript, Whisper};
use serde_json::json;

use super::input::Input;
use super::session::Session;
use super::speaker;
use super::switches::Switches;
use super::{Failures, Talk};
use crate::console;
use crate::interrupt::{self, Interrupt};
use crate::setup::advise_on_whisper;
use crate::sound::{self, Feed};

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
        let said = input.and_then(|input| match input {
            Input::Typed(text) => Ok(text),
            Input::Recording(path) => {
                sound::check_exists(&path).and_then(|()| self.hear(&Feed::open(&path, self.options.speech.track)))
            }
        });
        self.respond(said, &mut || false)
    }

    /// Takes a turn for each utterance. One that fails or is interrupted does not end the conversation.
    pub fn follow(&mut self, feed: Feed) -> Result<()> {
        let (mut whisper, name) = (self.take_whisper()?, feed.name.clone());
        let listener = whisper.listen(&self.options.speech.options())?;
        if self.options.mic {
            console::note("Speak, and pause for an answer. Speaking again stops a reply, and Ctrl-C ends.");
        }
        let (mut failures, mut turns) = (Failures::default(), 0);
        let followed = speaker::follow(feed, listener, |speaker| {
            while let Some(said) = speaker.next_words() {
                self.show_heard(&said)?;
                failures.count(self.respond(Ok(said), &mut || speaker.interrupts()))?;
                self.switches.clear();
                turns += 1;
            }
            Ok(())
        });
        self.whisper = Some(whisper);
        if turns == 0 || followed.is_err() {
            self.respond(
                followed.inspect(|()| console::note(format!("no speech in {name}"))).map(|()| String::new()),
                &mut || false,
            )?;
        }
        failures.result()
    }

    fn respond(&mut self, heard: Result<String>, is_interrupted: &mut dyn FnMut() -> bool) -> Result<()> {
        let (mut said, before) = (String::new(), self.chat.messages().len());
        let outcome = heard.and_then(|heard| {
            said = heard;
            if said.is_empty() {
                return Ok(());
            }
            self.interrupt.clone().during(|| {
                let answered = self.answer(&said, is_interrupted);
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

    fn take_whisper(&mut self) -> Result<Whisper> {
        if let Some(whisper) = self.whisper.take() {
            return Ok(whisper);
        }
        let Talk { speech, budget, .. } = self.options;
        let whisper = Whisper::load(&self.gpu, speech.model.path()?, budget.device.whisper_options())
            .map_err(advise_on_whisper)?;
        whisper.set_name("whisper");
        self.switches.clear();
        Ok(whisper)
    }

    fn hear(&mut self, feed: &Feed) -> Result<String> {
        let (whisper, mut segments) = (self.take_whisper()?, Vec::new());
        let listener = self.whisper.insert(whisper).listen(&self.options.speech.options())?;
        let report = |heard| {
            if let Heard::Segment(segment) = heard {
                segments.push(segment);
            }
            self.interrupt.result()
        };
        self.interrupt.during(|| feed.play(listener, true, || None, report))?;
        let said = Transcript::from_iter(segments).text().to_owned();
        if said.is_empty() {
            console::note(format!("no speech in {}", feed.name));
        }
        self.show_heard(&said).map(|()| said)
    }

    fn show_heard(&self, said: &str) -> Result<()> {
        self.switches.show("whisper");
        if self.options.json || said.is_empty() { Ok(()) } else { console::print(format!("> {said}\n")) }
    }

    fn answer(&mut self, said: &str, is_interrupted: &mut dyn FnMut() -> bool) -> Result<()> {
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
            if self.interrupt.check().is_break() || is_interrupted() {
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
