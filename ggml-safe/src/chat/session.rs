//! The session file. docs/chat.md describes the format.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::{Chat, History, Message};
use crate::llama::Saved;
use crate::{Error, Result, Token};

const MAGIC: &[u8; 8] = b"ggmlchat";
/// Format 1 is the same, but its messages have only a role and a content.
const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Header {
    /// The model's file name, for people.
    model: String,
    /// Of the engine, weights and settings that the cache was computed with, in hexadecimal.
    fingerprint: String,
    messages: Vec<Message>,
    dropped: usize,
    /// Those in the cache.
    tokens: Vec<Token>,
    /// The length of the sequence at the latest checkpoint, and the bytes that this takes at the end of the state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    checkpoint: Option<(usize, usize)>,
}

/// What [`Chat::resume`] got back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resumed {
    /// The file name of the model that the conversation was saved with.
    pub model: String,
    /// Whether the cache came back too. If not, the next reply evaluates the messages again.
    pub is_cached: bool,
}

/// The checksum of each file as a chat last saved or resumed it.
#[derive(Debug, Default)]
pub(super) struct Known(HashMap<PathBuf, Checksum>);

type Checksum = [u8; 16];

impl Chat {
    /// Writes the messages and the cache to a file. Whenever the process dies, the file is either
    /// the old one or the new one. This does not wake the GPU.
    ///
    /// If this chat has saved or resumed the file before and something else has written it since, that is an error,
    /// and the file is left alone.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let model = self.context().model().path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let fingerprint = self.fingerprint();
        let (tokens, Saved { state, checkpoint }) = self.responder.context.save()?;
        let History { messages, dropped, .. } = &self.history;
        let header = Header {
            model,
            fingerprint,
            messages: messages.clone(),
            dropped: *dropped,
            tokens: tokens.to_vec(),
            checkpoint: checkpoint.as_ref().map(|(length, state)| (*length, state.len())),
        };
        let target = target_of(path).map_err(Error::io(path))?;
        let checksum = write(
            &target,
            &header,
            [&state, checkpoint.as_ref().map_or(&[], |(_, state)| state)],
            self.files.0.get(&target),
        )
        .map_err(Error::io(path))?;
        self.files.0.insert(target, checksum);
        Ok(())
    }

    /// Replaces the conversation with a saved one. The messages always come back; the cache does
    /// if the model, its settings and the release of llama.cpp are the same.
    /// If this fails, nothing has changed.
    pub fn resume(&mut self, path: impl AsRef<Path>) -> Result<Resumed> {
        let path = path.as_ref();
        let bytes = read(path)?;
        let (header, state, checksum) = parse(&bytes).map_err(|reason| Error::invalid_file(path, reason))?;
        self.files.0.insert(target_of(path).map_err(Error::io(path))?, checksum);

        let (saved_tokens, is_compatible) = (header.tokens.len(), header.fingerprint == self.fingerprint());
        let context = &mut self.responder.context;
        context.truncate(0);
        if is_compatible {
            let (state, rest) =
                state.split_at(state.len().saturating_sub(header.checkpoint.map_or(0, |(_, bytes)| bytes)));
            context
                .load(header.tokens, Saved { state, checkpoint: header.checkpoint.map(|(length, _)| (length, rest)) });
        }
        let is_cached = context.tokens().len() == saved_tokens;
        self.replace(header.messages, if is_cached { header.dropped } else { 0 });
        Ok(Resumed { model: header.model, is_cached })
    }

    fn fingerprint(&self) -> String {
        format!("{:032x}", self.context().fingerprint())
    }
}

/// Through a link, the file that it leads to is the one to replace.
fn target_of(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| {
        let path = std::path::absolute(path)?;
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        Ok(fs::canonicalize(folder)?.join(name))
    })
}

fn write(path: &Path, header: &Header, state: [&[u8]; 2], known: Option<&Checksum>) -> io::Result<Checksum> {
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let header = serde_json::to_vec(header)?;

    let (mut file, mut hash) = (tempfile::Builder::new().prefix(".session-").tempfile_in(folder)?, Xxh3::new());
    for part in [MAGIC, &VERSION.to_le_bytes()[..], &(header.len() as u64).to_le_bytes(), &header, state[0], state[1]] {
        hash.update(part);
        file.write_all(part)?;
    }
    let checksum = hash.digest128().to_le_bytes();
    file.write_all(&checksum)?;
    file.as_file().sync_all()?;

    // The lock keeps other savers out between the check and the renaming. Not every network file system has locks.
    let folder = File::open(folder)?;
    let _ = folder.lock();
    if known.zip(checksum_of(path)).is_some_and(|(known, found)| *known != found) {
        return Err(io::Error::other("another chat has saved a conversation here since this one last used the file"));
    }
    file.persist(path)?;
    folder.sync_all().map(|()| checksum)
}

fn checksum_of(path: &Path) -> Option<Checksum> {
    let (mut file, mut checksum) = (File::open(path).ok()?, Checksum::default());
    file.seek(SeekFrom::End(-(checksum.len() as i64))).and_then(|_| file.read_exact(&mut checksum)).ok()?;
    Some(checksum)
}

/// Looks at the start first, so that a model given by mistake is not read whole.
fn read(path: &Path) -> Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path).map_err(Error::io(path))?, Vec::new());
    (&mut file).take(MAGIC.len() as u64).read_to_end(&mut bytes).map_err(Error::io(path))?;
    if bytes != MAGIC {
        return Err(Error::invalid_file(path, "not a saved conversation"));
    }
    file.read_to_end(&mut bytes).map_err(Error::io(path))?;
    Ok(bytes)
}

fn parse(bytes: &[u8]) -> Result<(Header, &[u8], Checksum), String> {
    const DAMAGED: &str = "the saved conversation is damaged";
    let (body, checksum) = bytes.split_last_chunk().ok_or(DAMAGED)?;
    if xxh3_128(body) != u128::from_le_bytes(*checksum) {
        return Err(format!("{DAMAGED}: its checksum is wrong"));
    }
    let (version, rest) = body.get(MAGIC.len()..).and_then(<[u8]>::split_first_chunk).ok_or(DAMAGED)?;
    let version = u32::from_le_bytes(*version);
    if !(1..=VERSION).contains(&version) {
        return Err(format!(
            "the conversation was saved in format {version}, and this program reads up to {VERSION}: upgrade it"
        ));
    }
    let (length, rest) = rest.split_first_chunk().ok_or(DAMAGED)?;
    let (header, state) = rest.split_at_checked(u64::from_le_bytes(*length) as usize).ok_or(DAMAGED)?;
    Ok((serde_json::from_slice(header).map_err(|error| format!("{DAMAGED}: {error}"))?, state, *checksum))
}
