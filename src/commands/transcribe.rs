//! `ggml-turns transcribe`: whisper alone.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggml_audio::subtitles;
use ggml_safe::{Transcript, Whisper};
use serde_json::json;

use crate::setup::{BudgetArguments, SpeechArguments, advise_on_whisper};
use crate::{audio, console};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ggml-turns transcribe note.ogg
  ggml-turns transcribe --format srt --language de lecture.m4a > lecture.srt
  arecord -d 5 -f cd | ggml-turns transcribe -")]
pub struct Transcribe {
    /// Recordings, or - for standard input
    #[arg(required = true)]
    audio: Vec<PathBuf>,
    /// How to print each recording. Text and JSON give one line for each
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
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

impl Transcribe {
    pub fn run(self) -> Result<()> {
        let is_subtitles = matches!(self.format, Format::Srt | Format::Vtt);
        ensure!(!is_subtitles || self.audio.len() == 1, "a subtitle file is for one recording: give one at a time");
        self.audio.iter().try_for_each(|path| audio::check_exists(path))?;
        let gpu = self.budget.open(|builder| builder)?;
        let mut whisper = Whisper::load(&gpu, self.speech.model.path()?, self.budget.device.whisper_options())
            .map_err(advise_on_whisper)?;

        for path in &self.audio {
            let transcript =
                self.speech.transcribe(&mut whisper, path, &audio::read(path)?, || ControlFlow::Continue(()))?;
            self.print(path, &transcript)?;
        }
        Ok(())
    }

    fn print(&self, path: &Path, transcript: &Transcript) -> Result<()> {
        let cues = subtitles::cues(transcript);
        match self.format {
            Format::Text => console::print(format!("{}\n", transcript.text())),
            Format::Srt => console::print(subtitles::srt(cues)),
            Format::Vtt => console::print(subtitles::vtt(cues)),
            Format::Json => {
                let segment = |(start, end, text): subtitles::Cue<'_>| json!({ "start": start.as_secs_f64(), "end": end.as_secs_f64(), "text": text });
                console::print_json(&json!({
                    "file": path.to_string_lossy(),
                    "transcript": transcript.text(),
                    "language": transcript.language(),
                    "segments": cues.map(segment).collect::<Vec<_>>(),
                }))
            }
        }
    }
}
