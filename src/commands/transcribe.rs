//! `ggml-turns transcribe`: whisper alone.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggml_audio::subtitles::Writer;
use ggml_safe::{Heard, Segment, TranscribeOptions, Transcript, Whisper, Word};
use serde_json::{Value, json};

use crate::console;
use crate::interrupt::{self, Interrupt};
use crate::setup::{BudgetArguments, SpeechArguments, advise_on_whisper};
use crate::sound::{self, Feed};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ggml-turns transcribe note.ogg
  ggml-turns transcribe --format srt --language de lecture.m4a > lecture.srt
  arecord -f cd | ggml-turns transcribe -")]
pub struct Transcribe {
    /// Recordings, or - for standard input
    #[arg(required = true)]
    audio: Vec<PathBuf>,
    /// How to print each recording. Text and JSON give one line for each
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// Translate the speech into English
    #[arg(long)]
    translate: bool,
    #[command(flatten)]
    speech: SpeechArguments,
    #[command(flatten)]
    budget: BudgetArguments,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Srt,
    Vtt,
}

/// Prints one recording as it is heard.
enum Printer {
    Text { is_in_line: bool, lines: usize },
    Json(Vec<Segment>),
    Subtitles(Writer),
}

impl Transcribe {
    pub fn run(self) -> Result<()> {
        let is_subtitles = matches!(self.format, Format::Srt | Format::Vtt);
        ensure!(!is_subtitles || self.audio.len() == 1, "a subtitle file is for one recording: give one at a time");
        if self.audio.iter().all(|path| sound::check_exists(path).is_err()) {
            sound::check_exists(&self.audio[0])?;
        }
        // The first is read while the model loads.
        let mut feeds = self.audio.iter().map(|path| (path, Feed::open(path, self.speech.track))).peekable();
        feeds.peek();
        let gpu = self.budget.open(|builder| builder)?;
        let mut whisper = Whisper::load(&gpu, self.speech.model.path()?, self.budget.device.whisper_options())
            .map_err(advise_on_whisper)?;
        let word_times = self.format != Format::Text;
        let options = TranscribeOptions { translate: self.translate, word_times, ..self.speech.options() };

        let (interrupt, mut failures) = (Interrupt::install()?, 0);
        for (path, feed) in feeds {
            let (listener, mut printer, mut has_words) =
                (whisper.listen(&options)?, Printer::begin(self.format)?, false);
            // On a terminal, text that comes as it is heard shows the progress itself.
            let shows_progress = self.format == Format::Json || !io::stdout().is_terminal();
            let report = |heard| {
                has_words |= matches!(heard, Heard::Segment(_));
                printer.show(heard)?;
                // Ctrl-C is the usual way to end live sound.
                interrupt.result().or_else(|error| feed.liveness.is_live().then(|| feed.end()).ok_or(error))
            };
            let result = interrupt.during(|| {
                feed.play(listener, shows_progress, || feed.liveness.is_live().then_some(sound::PAUSE), report)
            });
            if has_words || result.is_ok() || self.audio.len() > 1 {
                printer.end(path, result.as_ref().err())?;
            }
            match result {
                Ok(()) if !has_words => console::note(format!("no speech in {}", feed.name)),
                Ok(()) => {}
                Err(error) if self.audio.len() == 1 || interrupt::is_cause_of(&error) || error.is::<io::Error>() => {
                    return Err(error);
                }
                Err(error) => {
                    console::error(&error);
                    failures += 1;
                }
            }
        }
        ensure!(failures == 0, "{failures} of the {} recordings failed", self.audio.len());
        Ok(())
    }
}

impl Printer {
    fn begin(format: Format) -> Result<Self> {
        let writer = match format {
            Format::Text => return Ok(Self::Text { is_in_line: false, lines: 0 }),
            Format::Json => return Ok(Self::Json(Vec::new())),
            Format::Srt => Writer::srt(),
            Format::Vtt => Writer::vtt(),
        };
        console::print(writer.header()).map(|()| Self::Subtitles(writer))
    }

    fn show(&mut self, heard: Heard) -> Result<()> {
        match (self, heard) {
            (Self::Text { is_in_line, .. }, Heard::Segment(Segment { text, .. })) => {
                let text = if std::mem::replace(is_in_line, true) { &text } else { text.trim_start() };
                console::print(text.trim_end().replace('\n', " "))?;
            }
            (Self::Text { is_in_line: is_in_line @ true, lines }, Heard::UtteranceEnd(_)) => {
                (*is_in_line, *lines) = (false, *lines + 1);
                console::print("\n")?;
            }
            (Self::Json(segments), Heard::Segment(segment)) => segments.push(segment),
            (Self::Subtitles(writer), Heard::Segment(segment)) => console::print(writer.write(&segment))?,
            _ => {}
        }
        Ok(())
    }

    fn end(self, path: &Path, error: Option<&anyhow::Error>) -> Result<()> {
        match self {
            Self::Text { is_in_line: true, .. } | Self::Text { lines: 0, .. } => console::print("\n"),
            Self::Json(segments) => {
                let transcript = Transcript::from_iter(segments);
                console::print_json(&json!({
                    "file": path.to_string_lossy(),
                    "transcript": transcript.text(),
                    "language": transcript.language(),
                    "segments": Value::from_iter(transcript.segments().iter().map(describe)),
                    "error": error.map(|error| format!("{error:#}")),
                }))
            }
            Self::Text { .. } | Self::Subtitles(_) => Ok(()),
        }
    }
}

fn describe(segment: &Segment) -> Value {
    let word = |word: &Word| {
        let (start, end, confidence) =
            (word.start.as_millis() as f64 / 1e3, word.end.as_millis() as f64 / 1e3, f64::from(word.confidence()));
        json!({"start": start, "end": end, "text": word.text.trim(), "confidence": (confidence * 1e3).round() / 1e3})
    };
    json!({
        "start": segment.start.as_millis() as f64 / 1e3,
        "end": segment.end.as_millis() as f64 / 1e3,
        "text": segment.text.trim(),
        "language": segment.language(),
        "words": Value::from_iter(segment.words.iter().map(word)),
    })
}
