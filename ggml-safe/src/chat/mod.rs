//! Conversations with a language model.
//!
//! A `Prompter` turns messages into tokens, and a `Generation` turns logits into a reply. A [`Responder`] runs the two
//! on a context, and a [`Chat`] adds a history.

mod completer;
mod conversation;
mod decoder;
mod describe;
mod event;
mod generation;
mod history;
mod marks;
mod message;
mod options;
mod prompt;
mod reply;
mod responder;
mod schema;
mod search;
mod session;
mod survey;
mod tags;
mod template;
mod trigger;

pub use completer::Completer;
pub use conversation::{Chat, ChatOptions};
pub use event::{Event, LogProbability};
use history::History;
pub use message::{Message, Role, ToolCall};
pub use options::{Reasoning, ReplyOptions, Tool, ToolChoice};
pub use reply::{Reply, ReplyInfo, Stop};
pub use responder::{Responder, ResponderOptions};
pub use session::Resumed;
pub use survey::Abilities;
