//! What a conversation is made of.

use serde::{Deserialize, Serialize};

/// Who says a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Standing instructions, as the first message.
    System,
    /// The person.
    User,
    /// The model.
    Assistant,
    /// A tool that the model has called.
    Tool,
}

/// One message of a conversation. All of it is always text, whatever it looks like.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Who says it.
    pub role: Role,
    /// What they say.
    pub content: String,
    /// What the model thought first. The template decides whether the model sees it again.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    /// The tools that the model calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// In a tool's message, the id of the call that it answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
}

impl Message {
    /// A message of plain text.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), reasoning: String::new(), calls: Vec::new(), call_id: None }
    }

    /// The result of the call with this id.
    pub fn tool_result(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        Self { call_id: Some(call_id.into()), ..Self::new(Role::Tool, content) }
    }

    pub(super) fn bytes(&self) -> usize {
        let calls = self.calls.iter().map(|call| call.id.len() + call.name.len() + call.arguments.len());
        self.content.len() + self.reasoning.len() + self.call_id.as_ref().map_or(0, String::len) + calls.sum::<usize>()
    }
}

/// The model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    /// What [`Message::tool_result`] names to answer it.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object. In a reply's message it follows the tool's schema.
    pub arguments: String,
}

impl ToolCall {
    /// Nine letters and digits, which is the only form that every template takes.
    pub(super) fn id_from(bytes: &[u8], seed: u64) -> String {
        format!("{:09x}", xxhash_rust::xxh3::xxh3_64_with_seed(bytes, seed) >> 28)
    }
}
