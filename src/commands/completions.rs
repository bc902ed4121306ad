//! `ggml-turns completions`: a shell's script for completing the command.

use anyhow::Result;
use clap::CommandFactory;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  ggml-turns completions bash > ~/.local/share/bash-completion/completions/ggml-turns")]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Arguments::command(), env!("CARGO_BIN_NAME"), &mut script);
        crate::console::print(String::from_utf8(script)?)
    }
}
