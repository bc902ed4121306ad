//! The `ggml-turns` command.

#![deny(unsafe_code)]

mod commands;
mod console;
mod interrupt;
mod models;
mod placement;
mod setup;
mod size;
mod sound;
mod text;

use std::io;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Serve and talk to language and speech models that take turns on one GPU.
#[derive(Parser)]
#[command(version, long_version = provenance(), after_help = "\
Examples:
  ggml-turns serve --models ~/models
  ggml-turns talk question.wav follow-up.wav
  ggml-turns talk --vram 6G --llm llama-3.1-8b.gguf --whisper ggml-large-v3.bin
  ggml-turns transcribe --format srt lecture.m4a
  ggml-turns estimate --vram 4G --llm llama-3.1-8b.gguf")]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
    /// Log the engines' messages and the switches: warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "off")]
    log: LevelFilter,
}

fn provenance() -> String {
    let mut text = concat!(
        env!("CARGO_PKG_VERSION"),
        env!("BUILD_COMMIT"),
        "\nbuilt for ",
        env!("BUILD_TARGET"),
        " with ",
        env!("BUILD_FEATURES")
    )
    .to_owned();
    for upstream in ggml_safe::sys::UPSTREAM {
        text += &format!("\n{} from {} {}, with these patches:", upstream.name, upstream.package, upstream.version);
        text.extend(upstream.patches.iter().map(|patch| format!("\n  {patch}")));
    }
    text
}

fn main() -> ExitCode {
    let Arguments { command, log } = Arguments::parse();
    let logger = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(io::stderr);
    tracing_subscriber::registry().with(logger).with(Targets::new().with_target("ggml", log)).init();

    let Err(error) = command.run() else {
        return ExitCode::SUCCESS;
    };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        ExitCode::SUCCESS
    } else if interrupt::is_cause_of(&error) {
        ExitCode::from(interrupt::EXIT_STATUS)
    } else {
        console::error(&error);
        ExitCode::FAILURE
    }
}
