//! One module for each subcommand.

mod pull;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Download and convert a model, and print the path of the local file
    Pull(pull::Pull),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Pull(pull) => pull.run(),
        }
    }
}
