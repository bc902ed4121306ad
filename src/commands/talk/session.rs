//! The file of `--session`, which one `talk` at a time can use.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ggml_safe::{Chat, Message, Role};

use crate::console;

pub struct Session {
    path: PathBuf,
    /// Open and locked, if the file exists.
    file: Option<File>,
}

impl Session {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), file: lock(path)? })
    }

    /// `system` replaces the instructions that were saved.
    pub fn resume(&mut self, chat: &mut Chat, system: Option<&str>) -> Result<()> {
        if self.file.is_none() {
            self.file = lock(&self.path)?;
        }
        if self.file.is_none() {
            // Better to learn now that it cannot be written.
            return self.save(chat);
        }
        let resumed = chat.resume(&self.path)?;
        if let Some(system) = system {
            let rest = chat.messages().iter().skip_while(|message| message.role == Role::System).cloned();
            chat.set_messages([Message::new(Role::System, system)].into_iter().chain(rest).collect());
        }
        let cache = if resumed.is_cached {
            String::new()
        } else {
            format!(
                ". They will be read again: the model ({} then), its settings or llama.cpp has changed",
                resumed.model
            )
        };
        console::note(format!("resumed {} messages{cache}", chat.messages().len()));
        Ok(())
    }

    /// Saving replaces the file, so the lock is taken again. If another `talk` gets in between, the library refuses
    /// to overwrite its turns.
    pub fn save(&mut self, chat: &mut Chat) -> Result<()> {
        chat.save(&self.path)?;
        self.file = lock(&self.path)?;
        Ok(())
    }
}

fn lock(path: &Path) -> Result<Option<File>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file.with_context(|| format!("cannot read {path:?}"))?,
    };
    // Other errors mean that the file system has no locks.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!("another talk is using {path:?}: end that one, or name another --session");
    }
    Ok(Some(file))
}
