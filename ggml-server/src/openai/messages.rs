//! A chat request's messages and tools, as the library takes them.

use ggml_safe::{Message, Role, Tool, ToolCall, ToolChoice};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fields::{Fields, schema_or_none};
use crate::error::{ApiError, Result};

/// Clients send back whatever an earlier reply had, so fields that are not known here are left alone.
#[derive(Deserialize)]
struct Given {
    role: GivenRole,
    content: Option<Content>,
    name: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<Call>>,
    tool_call_id: Option<String>,
    function_call: Option<Value>,
    audio: Option<Value>,
    images: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum GivenRole {
    System,
    Developer,
    User,
    Assistant,
    Tool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of parts, each with a type")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    r#type: String,
    #[serde(alias = "refusal")]
    text: Option<String>,
}

#[derive(Deserialize)]
struct Call {
    id: String,
    function: Invocation,
}

#[derive(Deserialize)]
struct Invocation {
    name: String,
    arguments: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum GivenTool {
    Function { function: Function },
}

/// Arguments always follow the schema, so `strict` makes no difference.
#[derive(Deserialize)]
struct Function {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase", expecting = "expected auto, required, none or a function")]
enum GivenChoice {
    Auto,
    Required,
    None,
    #[serde(untagged)]
    Named(GivenTool),
}

pub fn take_messages(fields: &mut Fields) -> Result<Vec<Message>> {
    let given: Vec<Given> = fields.required("messages")?;
    given.into_iter().enumerate().map(|(index, given)| given.into_message(&format!("messages[{index}]"))).collect()
}

pub fn take_tools(fields: &mut Fields) -> Result<(Vec<Tool>, ToolChoice)> {
    let tools = fields.or_default::<Vec<_>>("tools")?.into_iter().map(|GivenTool::Function { function }| {
        let parameters = schema_or_none(function.parameters, &function.others, "tools.function.parameters")?;
        Ok(Tool::new(function.name, function.description.unwrap_or_default(), parameters.unwrap_or(json!({}))))
    });
    let choice = match fields.optional("tool_choice")? {
        None | Some(GivenChoice::Auto) => ToolChoice::Auto,
        Some(GivenChoice::Required) => ToolChoice::Required,
        Some(GivenChoice::None) => ToolChoice::None,
        Some(GivenChoice::Named(GivenTool::Function { function })) => ToolChoice::Named(function.name),
    };
    Ok((tools.collect::<Result<_>>()?, choice))
}

impl Given {
    fn into_message(self, place: &str) -> Result<Message> {
        if self.function_call.is_some() || self.audio.is_some() || self.images.is_some_and(|images| !images.is_empty())
        {
            return Err(ApiError::unsupported(place, "function_call, audio or images in a message"));
        }
        let role = match self.role {
            GivenRole::System | GivenRole::Developer => Role::System,
            GivenRole::User => Role::User,
            GivenRole::Assistant => Role::Assistant,
            GivenRole::Tool => Role::Tool,
        };
        let text = match self.content {
            Some(Content::Text(text)) => text,
            Some(Content::Parts(parts)) => {
                parts.into_iter().map(|part| part.into_text(place)).collect::<Result<Vec<_>>>()?.join("\n")
            }
            None if role == Role::Assistant => self.refusal.unwrap_or_default(),
            None => return Err(ApiError::invalid(format!("{place} has no content")).at(place)),
        };
        // Templates have no place for a speaker's name. A tool's is already in the call.
        let speaker = self.name.filter(|name| role != Role::Tool && !name.is_empty());
        let mut message = Message::new(role, speaker.map(|name| name + ": ").unwrap_or_default() + &text);
        message.reasoning = self.reasoning_content.or(self.reasoning).unwrap_or_default();
        message.call_id = self.tool_call_id;
        let calls = self.tool_calls.into_iter().flatten();
        message.calls = calls
            .map(|Call { id, function: Invocation { name, arguments } }| ToolCall { id, name, arguments })
            .collect();
        Ok(message)
    }
}

impl Part {
    fn into_text(self, place: &str) -> Result<String> {
        match &*self.r#type {
            "text" | "refusal" => {
                self.text.ok_or_else(|| ApiError::invalid(format!("a part of {place} has no text")).at(place))
            }
            other => Err(ApiError::unsupported(place, &format!("parts of the type {other:?}, only text"))),
        }
    }
}
