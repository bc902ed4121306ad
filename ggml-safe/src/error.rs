//! The library's one error type.

use std::path::PathBuf;

use crate::units::Bytes;

/// The result of every fallible call in this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Every handle stays usable afterwards.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The work does not fit in the budget even with everything else evicted. Raise the budget,
    /// unpin a model or choose a smaller one. For a language model, `Llama::fit` finds settings that fit.
    #[error(
        "{what} needs {} of GPU memory and the budget leaves {} beside any pinned models, which is {} too little",
        Bytes(*needed), Bytes(*available), Bytes(needed.saturating_sub(*available))
    )]
    OverBudget {
        /// The model or context that asked.
        what: String,
        /// The bytes that it needs at once.
        needed: u64,
        /// The budget, less the device's context and any pinned models.
        available: u64,
    },

    /// The device refused memory that the budget allows, most likely because another process
    /// holds it. Try again when that lets go.
    #[error("{device} is out of memory, with {} free: another program may be using it", Bytes(*free))]
    OutOfDeviceMemory {
        /// The device's name.
        device: String,
        /// The bytes free on it just afterwards.
        free: u64,
    },

    /// There is not enough RAM for a model, or for the copies of what would be evicted. Drop a
    /// model or free RAM.
    #[error("{}", describe_host_shortage(*needed, *available))]
    OutOfHostMemory {
        /// The bytes that would be taken.
        needed: u64,
        /// The bytes of RAM that this process may still take.
        available: u64,
    },

    /// The device is missing, taken, or not one that this build supports. Choose another.
    #[error("cannot use {device}: {reason}")]
    DeviceUnavailable {
        /// The device that was asked for.
        device: String,
        /// What is wrong with it.
        reason: String,
    },

    /// The tokens do not fit in the context. Shorten the input or create a larger context.
    #[error("{needed} tokens do not fit in a context of {available}")]
    ContextFull {
        /// The tokens that would have to be held.
        needed: usize,
        /// The context's size.
        available: usize,
    },

    /// The chat template is missing, or does not work for this conversation. Give another in `ChatOptions::template`.
    #[error("no usable chat template: {0}")]
    ChatTemplate(String),

    /// The model's output does not follow a part of a schema that can only be checked afterwards. Ask again.
    #[error("{0}")]
    InvalidOutput(String),

    /// An argument was refused before anything was done. Fix the call.
    #[error("{0}")]
    InvalidArgument(String),

    /// A file is damaged, or is not of the kind wanted. It has been left as it was.
    #[error("{}: {reason}", path.display())]
    InvalidFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },

    /// A file could not be read or written.
    #[error("{}: {error}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        error: std::io::Error,
    },

    /// The caller cancelled the work.
    #[error("cancelled")]
    Cancelled,

    /// ggml, an engine or the driver failed for a reason of its own, which the message gives.
    #[error("{0}")]
    Engine(String),
}

fn describe_host_shortage(needed: u64, available: u64) -> String {
    if needed > available {
        format!(
            "{} more RAM is needed, and only {} is free and within the budget of RAM",
            Bytes(needed),
            Bytes(available)
        )
    } else {
        format!(
            "RAM ran short although {} is free: check the budget of RAM, and this process's limits such as ulimit -v",
            Bytes(available)
        )
    }
}

impl Error {
    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |error| Self::Io { path: path.into(), error }
    }

    pub(crate) fn invalid_file(path: impl Into<PathBuf>, reason: impl Into<String>) -> Self {
        Self::InvalidFile { path: path.into(), reason: reason.into() }
    }
}
