//! The `ggml-turns` command.

#![forbid(unsafe_code)]

mod audio;
mod commands;
mod models;
mod size;
mod subtitles;

use std::process::ExitCode;

use clap::Parser;

/// Talk to a language model, with whisper.cpp and llama.cpp taking turns on one GPU.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    match Arguments::parse().command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
