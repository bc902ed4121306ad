//! Messages and tools in OpenAI's form, which is what templates read.
//!
//! Templates refuse some ordinary requests. The mended form hides the causes from them, and keeps all of the text.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::{Value, json};

use super::marks::{Marks, NOTHING};
use super::{Message, Role, Tool, ToolCall, schema};
use crate::Result;

/// Mended, no reply or reasoning is empty, the user and the model take turns, and ids have the usual form.
pub(super) fn messages(marks: &Marks, messages: &[Cow<'_, Message>], is_mended: bool) -> Result<Value> {
    let (mut described, mut tool_names) = (Vec::<Value>::new(), HashMap::new());
    let text = |text: &str, is_needed: bool| {
        if text.is_empty() && is_needed { NOTHING.to_owned() } else { marks.escape(text) }
    };
    let id_of =
        |id: &str| if is_mended && id.len() != 9 { ToolCall::id_from(id.as_bytes(), 0) } else { marks.escape(id) };
    let is_plain = |message: &Message| message.role != Role::Tool && message.calls.is_empty();
    let mut is_reply_due = false;
    for run in messages.chunk_by(|one, next| is_mended && one.role == next.role && is_plain(one) && is_plain(next)) {
        let first = &*run[0];
        if is_mended && is_reply_due && first.role == Role::User {
            described.push(json!({"role": Role::Assistant, "content": NOTHING, "reasoning_content": NOTHING}));
        }
        if is_mended && first.role == Role::Assistant && described.iter().all(|before| before["role"] == "system") {
            described.push(json!({"role": Role::User, "content": NOTHING}));
        }
        is_reply_due = !is_plain(first);
        let content = text(&joined(run.iter().map(|message| &**message)), is_mended && first.calls.is_empty());
        let mut message = json!({"role": first.role, "content": content});
        if first.role == Role::Assistant {
            message["reasoning_content"] = text(&first.reasoning, is_mended).into();
        }
        if let Some(id) = &first.call_id {
            message["tool_call_id"] = id_of(id).into();
            message["name"] = text(tool_names.get(id).map_or("", |name: &&String| name), false).into();
        }
        let mut calls = Vec::new();
        for call in &first.calls {
            tool_names.insert(&call.id, &call.name);
            let parsed = schema::parse_arguments(call)?;
            // Left as the model wrote them if possible, so that the cache still matches.
            let escaped = marks.escape_json(&parsed);
            let is_unchanged = escaped == parsed && !call.arguments.is_empty();
            let arguments = if is_unchanged { call.arguments.clone() } else { escaped.to_string() };
            let function = json!({"name": text(&call.name, false), "arguments": arguments});
            calls.push(json!({"type": "function", "id": id_of(&call.id), "function": function}));
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        described.push(message);
    }
    Ok(described.into())
}

/// For a template that shows only one system message: the same conversation, with all its instructions in the first.
pub(super) fn gather_instructions<'a>(messages: &[&'a Message]) -> Vec<Cow<'a, Message>> {
    let (instructions, rest): (Vec<_>, Vec<_>) = messages.iter().partition(|message| message.role == Role::System);
    let first = (!instructions.is_empty()).then(|| Message::new(Role::System, joined(instructions.into_iter())));
    first.map(Cow::Owned).into_iter().chain(rest.into_iter().map(Cow::Borrowed)).collect()
}

fn joined<'a>(messages: impl Iterator<Item = &'a Message>) -> String {
    messages.map(|message| &*message.content).collect::<Vec<_>>().join("\n\n")
}

pub(super) fn tool(tool: &Tool, parameters: &Value) -> Value {
    json!({"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": parameters}})
}

/// Templates that walk a schema expect one named type in each part, and the keywords that go with it.
pub(super) fn mend_schema(schema: &Value) -> Value {
    let mut mended = schema.as_object().cloned().unwrap_or_default();
    let alternatives = ["anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    let types = schema["type"].as_array().into_iter().flatten().chain(alternatives.map(|part| &part["type"]));
    let kind = [&schema["type"]].into_iter().chain(types).filter_map(Value::as_str).find(|&name| name != "null");
    let kind = kind.unwrap_or("object");
    mended.insert("type".to_owned(), kind.into());
    if kind == "array" {
        mended.insert("items".to_owned(), mend_schema(&schema["items"]));
    } else if kind == "object" {
        let properties = schema["properties"].as_object().into_iter().flatten();
        let properties = properties.map(|(name, property)| (name.clone(), mend_schema(property)));
        mended.insert("properties".to_owned(), properties.collect());
    }
    mended.into()
}
