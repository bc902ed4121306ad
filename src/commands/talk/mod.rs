//! `ggml-turns talk`: its options, and loading the models.

mod conversation;
mod input;
mod switches;

use std::fs;
use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ggml_safe::{Chat, ChatOptions, Error, Gpu, Llama, Message, Resident, Role, Sampling, Whisper};

use crate::interrupt::{self, Interrupt};
use crate::setup::{BudgetArguments, LlmArguments, SpeechArguments, advise_on_whisper};
use crate::{audio, console, placement};
use conversation::Conversation;
use input::Input;
use switches::Switches;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ggml-turns talk question.wav follow-up.m4a
  ggml-turns talk --vram 6G --llm llama-3.1-8b.gguf --whisper ggml-large-v3.bin --session today.chat
  echo 'Name three rivers.' | ggml-turns talk --json")]
pub struct Talk {
    /// One recording for each turn, or - for standard input. With none, each line of standard
    /// input is a turn: the path of a recording, or typed text
    audio: Vec<PathBuf>,
    #[command(flatten)]
    speech: SpeechArguments,
    #[command(flatten)]
    llm: LlmArguments,
    #[command(flatten)]
    budget: BudgetArguments,
    /// The most tokens in a reply [default: until the model stops or the context is full]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// How freely to choose words; 0 always takes the likeliest
    #[arg(long, value_name = "T", default_value_t = Sampling::default().temperature)]
    temperature: f32,
    /// Make the choices repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Standing instructions for the model
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// A Jinja chat template to use in place of the model's own
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
    /// Ask a reasoning model to answer at once
    #[arg(long)]
    no_reasoning: bool,
    /// Resume the conversation in this file if there is one, and save it there after each turn
    #[arg(long, value_name = "FILE")]
    session: Option<PathBuf>,
    /// Give the whole GPU back after being idle this long, such as 30s or 2h
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    keep_alive: Duration,
    /// Print one JSON object for each turn
    #[arg(long)]
    json: bool,
}

impl Talk {
    pub fn run(self) -> Result<()> {
        self.audio.iter().try_for_each(|path| audio::check_exists(path))?;
        let switches = Switches::default();
        let gpu = self.budget.open(|builder| builder.release_after(self.keep_alive).on_switch(switches.recorder()))?;
        let whisper = self.speech.model.path()?;
        let chat = self.start_chat(&gpu)?;
        // Last, since it is needed first.
        let whisper = Whisper::load(&gpu, whisper, self.budget.device.whisper_options()).map_err(advise_on_whisper)?;
        // The output names the two by their roles.
        whisper.set_name("whisper");
        chat.set_name("llama");

        let mut conversation =
            Conversation { options: &self, gpu, whisper, chat, switches, interrupt: Interrupt::install()? };
        if self.audio.is_empty() {
            return follow_lines(&mut conversation);
        }
        self.audio.iter().try_for_each(|path| conversation.take_turn(&Input::Recording(path.clone())))
    }

    fn start_chat(&self, gpu: &Gpu) -> Result<Chat> {
        let read = |path: &PathBuf| fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"));
        let template = self.chat_template.as_ref().map(read).transpose()?;
        let (path, plan) = self.llm.fit(gpu, self.budget.device.threads)?;
        console::note(placement::describe(&plan, gpu.device()));
        let options = ChatOptions {
            context: plan.context,
            system: self.system.clone(),
            sampling: Sampling { temperature: self.temperature, seed: self.seed, ..Sampling::default() },
            max_tokens: self.max_tokens,
            template: template.map(|template| template.trim_start_matches('\u{FEFF}').replace("\r\n", "\n")),
            reasoning: !self.no_reasoning,
        };
        let mut chat = Llama::load(gpu, path, plan.model)?.chat(options).map_err(|error| match error {
            Error::ChatTemplate(_) => anyhow!("{error}; give one with --chat-template FILE"),
            error => error.into(),
        })?;
        self.resume(&mut chat)?;
        Ok(chat)
    }

    fn resume(&self, chat: &mut Chat) -> Result<()> {
        let Some(path) = &self.session else {
            return Ok(());
        };
        if !path.try_exists().with_context(|| format!("cannot read {path:?}"))? {
            // Better to learn now that it cannot be written.
            return Ok(chat.save(path)?);
        }
        let resumed = chat.resume(path)?;
        if let Some(system) = &self.system {
            let rest = chat.messages().iter().skip_while(|message| message.role == Role::System).cloned();
            chat.set_messages([Message::new(Role::System, system)].into_iter().chain(rest).collect());
        }
        let cache = if resumed.is_cached {
            String::new()
        } else {
            format!(
                ". They will be read again: the model ({} then), its settings or llama.cpp has changed",
                resumed.model
            )
        };
        console::note(format!("resumed {} messages{cache}", chat.messages().len()));
        Ok(())
    }
}

/// Takes a turn for each line. One that fails or is interrupted does not end the conversation.
fn follow_lines(conversation: &mut Conversation<'_>) -> Result<()> {
    if io::stdin().is_terminal() {
        console::note("Type a message or the path of a recording. Ctrl-C stops a reply, and Ctrl-D ends.");
    }
    let mut failures = 0;
    for line in io::stdin().lock().split(b'\n') {
        match Input::parse(&line?).and_then(|input| input.map_or(Ok(()), |input| conversation.take_turn(&input))) {
            Err(error) if error.is::<io::Error>() => return Err(error),
            Err(error) if !interrupt::is_cause_of(&error) => {
                console::error(&error);
                failures += 1;
            }
            _ => {}
        }
    }
    ensure!(failures == 0, "{failures} of the turns failed");
    Ok(())
}
