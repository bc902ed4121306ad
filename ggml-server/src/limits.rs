//! How much the server takes on. docs/server.md lists the same.

use std::time::Duration;

/// Beyond these, a request is refused at once or a connection is closed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Open connections for each protocol. Together they stay below the usual limit of 1024 descriptors.
    pub connections: usize,
    /// Requests to models that are running or waiting.
    pub requests: usize,
    /// Wyoming's utterances at once. They are counted apart, since they need no key.
    pub utterances: usize,
    /// The bytes of a JSON body.
    pub json_body: usize,
    /// The bytes of a body with a recording.
    pub audio_body: usize,
    /// The memory for the bodies of all requests that are running or waiting.
    pub all_bodies: usize,
    /// For how long a client may send nothing that is due, or read nothing.
    pub patience: Duration,
    /// How long the requests that have begun get to finish when the server stops.
    pub drain: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 400,
            requests: 256,
            utterances: 16,
            json_body: 16 << 20,
            audio_body: 128 << 20,
            all_bodies: 512 << 20,
            patience: Duration::from_secs(30),
            drain: Duration::from_secs(60),
        }
    }
}
