//! `ggml-turns talk`: its options, and loading the models.

mod conversation;
mod input;
mod session;
mod speaker;
mod switches;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use ggml_safe::{Chat, ChatOptions, Error, Gpu, Llama, Resident, Sampling};

use crate::interrupt::{self, Interrupt};
use crate::setup::{BudgetArguments, IdleArguments, LlmArguments, SpeechArguments};
use crate::sound::{self, Feed};
use crate::{console, placement, text};
use conversation::Conversation;
use input::Input;
use session::Session;
use switches::Switches;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ggml-turns talk question.wav follow-up.m4a
  ggml-turns talk --vram 6G --llm llama-3.1-8b.gguf --whisper ggml-large-v3.bin --session today.chat
  ggml-turns talk --mic
  echo 'Name three rivers.' | ggml-turns talk --json")]
pub struct Talk {
    /// One recording for each turn, or - for a stream on standard input, in which each pause ends a turn. With none,
    /// each line of standard input is a turn: the path of a recording, or typed text
    audio: Vec<PathBuf>,
    /// Listen to the system's default microphone
    #[arg(long, conflicts_with_all = ["audio", "json_input", "track"])]
    mic: bool,
    #[command(flatten)]
    speech: SpeechArguments,
    #[command(flatten)]
    llm: LlmArguments,
    #[command(flatten)]
    budget: BudgetArguments,
    /// The most tokens in a reply [default: until the model stops or the context is full]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// How freely to choose words; 0 always takes the likeliest [default: what the model's file recommends, or 0.7]
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Make the choices repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Standing instructions for the model
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// A Jinja chat template to use in place of the model's own
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
    /// A JSON Schema that every reply must follow
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Have the model reason first: on, off, or an effort such as low or high [default: as its template does]
    #[arg(long, value_name = "EFFORT")]
    reasoning: Option<String>,
    /// Have a reasoning model answer at once
    #[arg(long, conflicts_with = "reasoning")]
    no_reasoning: bool,
    /// Resume the conversation in this file if there is one, and save it there after each turn
    #[arg(long, value_name = "FILE")]
    session: Option<PathBuf>,
    #[command(flatten)]
    idle: IdleArguments,
    /// Print one JSON object for each turn
    #[arg(long)]
    json: bool,
    /// Read each line of standard input as JSON: {"text": "a message"} or {"audio": "a path"}
    #[arg(long, conflicts_with = "audio")]
    json_input: bool,
}

impl Talk {
    pub fn run(self) -> Result<()> {
        self.audio.iter().try_for_each(|path| sound::check_exists(path))?;
        self.speech.model.check_file()?;
        // Live sound is queued while the models load.
        let is_piped = self.audio.iter().any(|path| sound::is_standard_input(path));
        let mut stream = if self.mic {
            Some(Feed::microphone()?)
        } else {
            is_piped.then(|| Feed::open("-".as_ref(), self.speech.track))
        };
        let mut session = self.session.as_deref().map(Session::open).transpose()?;
        let switches = Switches::default();
        let gpu =
            self.budget.open(|builder| builder.release_after(self.idle.keep_alive).on_switch(switches.recorder()))?;
        let mut chat = self.start_chat(&gpu)?;
        session.iter_mut().try_for_each(|session| session.resume(&mut chat, self.system.as_deref()))?;

        let interrupt = Interrupt::install()?;
        let mut conversation = Conversation { options: &self, gpu, whisper: None, chat, session, switches, interrupt };
        if self.audio.is_empty() {
            return match stream {
                Some(microphone) => conversation.follow(microphone),
                None => follow_lines(&mut conversation),
            };
        }
        self.audio.iter().try_for_each(|path| match stream.take_if(|_| sound::is_standard_input(path)) {
            Some(stream) => conversation.follow(stream),
            None => conversation.take_turn(Ok(Input::Recording(path.clone()))),
        })
    }

    fn start_chat(&self, gpu: &Gpu) -> Result<Chat> {
        let template = self.chat_template.as_deref().map(text::read_file).transpose()?;
        let read_schema =
            |path| serde_json::from_str(&text::read_file(path)?).with_context(|| format!("{path:?} is not JSON"));
        let schema = self.schema.as_deref().map(read_schema).transpose()?;
        let path = self.llm.path()?;
        let plan = self.llm.fit(gpu, &path, self.budget.device.threads)?;
        console::note(placement::describe(&plan, gpu.device()));
        let llama = Llama::load(gpu, path, plan.model)?;
        let recommended = llama.sampling();
        let options = ChatOptions {
            context: plan.context,
            system: self.system.clone(),
            sampling: Sampling {
                temperature: self.temperature.unwrap_or(recommended.temperature),
                seed: self.seed,
                ..recommended
            },
            max_tokens: self.max_tokens,
            template,
            reasoning: !self.no_reasoning,
        };
        let mut chat = llama.chat(options).map_err(|error| match error {
            Error::ChatTemplate(_) => anyhow!("{error}; give one with --chat-template FILE"),
            error => error.into(),
        })?;
        // The output names the two models by their roles.
        chat.set_name("llama");
        chat.options_mut().schema = schema;
        if let Some(effort) = self.reasoning.as_deref() {
            chat.options_mut().reasoning = effort.into();
        }
        if self.no_reasoning && !chat.abilities().reasoning {
            console::note("--no-reasoning changes nothing, because the model's template has no reasoning");
        }
        chat.check_options()?;
        Ok(chat)
    }
}

/// Takes a turn for each line. One that fails or is interrupted does not end the conversation.
fn follow_lines(conversation: &mut Conversation<'_>) -> Result<()> {
    if io::stdin().is_terminal() {
        console::note("Type a message or the path of a recording. Ctrl-C stops a reply, and Ctrl-D ends.");
    }
    let mut failures = Failures::default();
    for line in text::lines(io::stdin().lock())? {
        let parse = if conversation.options.json_input { Input::parse_json } else { Input::parse };
        let Some(input) = line.and_then(|line| parse(&line)).transpose() else {
            continue;
        };
        failures.count(conversation.take_turn(input))?;
    }
    failures.result()
}

#[derive(Default)]
struct Failures(usize);

impl Failures {
    /// Reports a turn that has failed, unless the conversation cannot go on.
    fn count(&mut self, turn: Result<()>) -> Result<()> {
        match turn {
            Err(error) if error.is::<io::Error>() || error.is::<text::NotText>() => return Err(error),
            Err(error) if !interrupt::is_cause_of(&error) => {
                console::error(&error);
                self.0 += 1;
            }
            _ => {}
        }
        Ok(())
    }

    fn result(self) -> Result<()> {
        ensure!(self.0 == 0, "{} of the turns failed", self.0);
        Ok(())
    }
}
