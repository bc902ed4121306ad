//! `ggml-turns pull`, on tiny made-up models in folders and on a mock hub.

mod downloads;
mod fixtures;
mod folders;
mod mock_hub;
mod names;
mod store;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

use fixtures::Files;
use mock_hub::MockHub;

/// A user with empty caches, whose only hub is a mock.
struct User {
    home: TempDir,
    hub: MockHub,
}

impl User {
    fn new(hub_files: Files) -> Self {
        Self { home: tempfile::tempdir().unwrap(), hub: MockHub::serve(hub_files) }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Writes `files` into the folder `name`.
    fn folder(&self, name: &str, files: &Files) -> PathBuf {
        let folder = self.path(name);
        fs::create_dir_all(&folder).unwrap();
        for (name, content) in files {
            fs::write(folder.join(name), content).unwrap();
        }
        folder
    }

    fn command(&self, model: impl AsRef<OsStr>) -> Command {
        let mut command = self.subcommand("pull");
        command.arg(model);
        command
    }

    fn subcommand(&self, name: &str) -> Command {
        let mut command = crate::support::command(name);
        command.current_dir(&self.home).stdout(Stdio::piped()).stderr(Stdio::piped());
        for inherited in ["HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE"] {
            command.env_remove(inherited);
        }
        command.env("HF_ENDPOINT", self.hub.url()).env("NO_PROXY", "127.0.0.1");
        command.env("HF_HOME", self.path("hf")).env("GGML_TURNS_CACHE", self.path("cache"));
        command
    }

    #[track_caller]
    fn pull(&self, model: impl AsRef<OsStr>) -> PathBuf {
        printed_path(self.command(model).output().unwrap())
    }

    /// Checks that the pull fails with one line that names `model` and has `cause`.
    #[track_caller]
    fn assert_refused(&self, model: &str, cause: &str) {
        let output = self.command(model).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{error}");
        assert_eq!((output.stdout.len(), error.lines().count()), (0, 1), "{error}");
        assert!(error.contains(model) && error.contains(cause), "expected {cause:?} in {error}");
    }
}

#[track_caller]
fn printed_path(output: Output) -> PathBuf {
    crate::support::printed(output).trim_end().into()
}

fn file_name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}
