//! One module for each subcommand.

mod bench;
mod completions;
mod devices;
mod estimate;
mod list;
mod ps;
mod pull;
mod rm;
mod serve;
mod talk;
mod transcribe;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve models to OpenAI clients and Home Assistant
    Serve(serve::Serve),
    /// Show where a running server's models are, and its latest switches
    Ps(ps::Ps),
    /// Hold a conversation, spoken or typed
    Talk(Box<talk::Talk>),
    /// Write down what recordings say
    Transcribe(transcribe::Transcribe),
    /// Show what the models would take and how they would share the GPU, without loading them
    Estimate(estimate::Estimate),
    /// List the devices and their memory
    Devices(devices::Devices),
    /// Download and convert a model, and print the path of the local file
    Pull(pull::Pull),
    /// List the models that have been pulled
    List(list::List),
    /// Delete models that have been pulled
    Rm(rm::Rm),
    /// Measure what taking turns costs
    Bench(bench::Bench),
    /// Print the script with which a shell completes this command
    Completions(completions::Completions),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Serve(serve) => serve.run(),
            Self::Ps(ps) => ps.run(),
            Self::List(list) => list.run(),
            Self::Rm(rm) => rm.run(),
            Self::Completions(completions) => completions.run(),
            Self::Talk(talk) => talk.run(),
            Self::Transcribe(transcribe) => transcribe.run(),
            Self::Estimate(estimate) => estimate.run(),
            Self::Devices(devices) => devices.run(),
            Self::Pull(pull) => pull.run(),
            Self::Bench(bench) => bench.run(),
        }
    }
}
