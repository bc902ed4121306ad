//! One module for each subcommand.

mod bench;
mod devices;
mod estimate;
mod pull;
mod talk;
mod transcribe;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Hold a conversation, spoken or typed
    Talk(talk::Talk),
    /// Write down what recordings say
    Transcribe(transcribe::Transcribe),
    /// Show what the models would take and how they would share the GPU, without loading them
    Estimate(estimate::Estimate),
    /// List the devices and their memory
    Devices(devices::Devices),
    /// Download and convert a model, and print the path of the local file
    Pull(pull::Pull),
    /// Measure what taking turns costs
    Bench(bench::Bench),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Talk(talk) => talk.run(),
            Self::Transcribe(transcribe) => transcribe.run(),
            Self::Estimate(estimate) => estimate.run(),
            Self::Devices(devices) => devices.run(),
            Self::Pull(pull) => pull.run(),
            Self::Bench(bench) => bench.run(),
        }
    }
}
