//! The session file. docs/library.md describes the format.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::{Chat, Message};
use crate::{Error, Result, Token};

const MAGIC: &[u8; 8] = b"ggmlchat";
const VERSION: u32 = 1;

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

impl Chat {
    /// Writes the messages and the cache to a file. Whenever the process dies, the file is either
    /// the old one or the new one. This does not wake the GPU.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let model = self.context.model().path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let fingerprint = self.fingerprint();
        let (tokens, state) = self.context.save()?;
        let header = Header {
            model,
            fingerprint,
            messages: self.messages.clone(),
            dropped: self.dropped,
            tokens: tokens.to_vec(),
        };
        write(path.as_ref(), &header, &state).map_err(Error::io(path.as_ref()))
    }

    /// Replaces the conversation with a saved one. The messages always come back; the cache does
    /// if the model, its settings and the release of llama.cpp are the same.
    /// If this fails, nothing has changed.
    pub fn resume(&mut self, path: impl AsRef<Path>) -> Result<Resumed> {
        let path = path.as_ref();
        let bytes = read(path)?;
        let (header, state) = parse(&bytes).map_err(|reason| Error::invalid_file(path, reason))?;

        self.context.truncate(0);
        let saved_tokens = header.tokens.len();
        if header.fingerprint == self.fingerprint() {
            self.context.load(header.tokens, state);
        }
        let is_cached = self.context.tokens().len() == saved_tokens;
        // A larger context may have room for what was dropped.
        (self.messages, self.dropped, self.last_reply) =
            (header.messages, if is_cached { header.dropped } else { 0 }, None);
        Ok(Resumed { model: header.model, is_cached })
    }

    fn fingerprint(&self) -> String {
        format!("{:032x}", self.context.fingerprint())
    }
}

fn write(path: &Path, header: &Header, state: &[u8]) -> io::Result<()> {
    // Through a link, replace the file that it leads to.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let header = serde_json::to_vec(header)?;

    let (mut file, mut checksum) = (tempfile::Builder::new().prefix(".session-").tempfile_in(folder)?, Xxh3::new());
    for part in [MAGIC, &VERSION.to_le_bytes()[..], &(header.len() as u64).to_le_bytes(), &header, state] {
        checksum.update(part);
        file.write_all(part)?;
    }
    file.write_all(&checksum.digest128().to_le_bytes())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    File::open(folder)?.sync_all()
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

fn parse(bytes: &[u8]) -> Result<(Header, &[u8]), String> {
    const DAMAGED: &str = "the saved conversation is damaged";
    let (body, checksum) = bytes.split_last_chunk().ok_or(DAMAGED)?;
    if xxh3_128(body) != u128::from_le_bytes(*checksum) {
        return Err(format!("{DAMAGED}: its checksum is wrong"));
    }
    let (version, rest) = body.get(MAGIC.len()..).and_then(<[u8]>::split_first_chunk).ok_or(DAMAGED)?;
    let version = u32::from_le_bytes(*version);
    if version != VERSION {
        return Err(format!(
            "the conversation was saved in format {version}, and this program reads {VERSION}: upgrade it"
        ));
    }
    let (length, rest) = rest.split_first_chunk().ok_or(DAMAGED)?;
    let (header, state) = rest.split_at_checked(u64::from_le_bytes(*length) as usize).ok_or(DAMAGED)?;
    Ok((serde_json::from_slice(header).map_err(|error| format!("{DAMAGED}: {error}"))?, state))
}
