//! What can be asked of one reply.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::{Error, Result, Sampling};

const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 256;
const MAX_TOOLS: usize = 512;
const MAX_NAME_BYTES: usize = 128;
const MAX_ALTERNATIVES: usize = 100;
const OWN_VARIABLES: [&str; 3] = ["messages", "tools", "add_generation_prompt"];

/// A function that the model may ask to have run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool {
    /// Up to 128 ASCII letters, digits, `_`, `-` and `.`.
    pub name: String,
    /// Tells the model what the tool does and when to use it.
    pub description: String,
    /// The JSON Schema of its arguments, which are an object. An empty schema takes none.
    pub parameters: Value,
}

impl Tool {
    /// A tool.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters }
    }
}

/// Whether a reply calls tools. The prompt describes them all in any case, so changing this keeps the cache.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// The reply is one call or more, and has no text.
    Required,
    /// The reply is one call of this tool.
    Named(String),
    /// The reply is text.
    None,
}

/// Whether the model thinks before it answers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reasoning {
    /// As the template does when it is told nothing.
    #[default]
    Default,
    /// It is an error if the template has no reasoning.
    On,
    /// If the template has no switch, the prompt ends the reasoning before it begins.
    Off,
    /// On, with one of [`Abilities::efforts`](super::Abilities::efforts), such as `low` or `high`.
    Effort(String),
}

impl From<&str> for Reasoning {
    /// Reads `on` or `true`, and `off`, `none` or `false`, in any letter case. Any other word is an effort.
    fn from(word: &str) -> Self {
        match &*word.trim().to_lowercase() {
            "on" | "true" => Self::On,
            "off" | "none" | "false" => Self::Off,
            effort => Self::Effort(effort.to_owned()),
        }
    }
}

/// How to make one reply. An option that cannot be honoured is an error.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplyOptions {
    /// How tokens are chosen. The default follows the model's file. A grammar applies to all of the output, the
    /// reasoning too, and cannot be combined with a schema or with calls.
    pub sampling: Sampling,
    /// The most tokens, the reasoning included. `None` lets the reply fill the context.
    pub max_tokens: Option<usize>,
    /// The reply ends before the first of these in its text. There can be 64, of up to 256 bytes.
    pub stop: Vec<String>,
    /// A JSON Schema that the text must follow. Most templates do not show it to the model, so say in a message what
    /// you want. With tools, the reply is either calls or such a text.
    pub schema: Option<Value>,
    /// Up to 512 tools.
    pub tools: Vec<Tool>,
    /// Whether the reply calls them.
    pub tool_choice: ToolChoice,
    /// Whether one reply can make several calls, where the template allows it. The default is true.
    pub parallel_calls: bool,
    /// Whether the model thinks first.
    pub reasoning: Reasoning,
    /// Gives an [`Event::Token`](super::Event::Token) for each token, with this many alternatives, up to 100.
    pub log_probabilities: Option<usize>,
    /// Further variables for the template.
    pub template_variables: Map<String, Value>,
}

impl Default for ReplyOptions {
    fn default() -> Self {
        Self {
            sampling: Sampling::of_any_model(),
            max_tokens: None,
            stop: Vec::new(),
            schema: None,
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_calls: true,
            reasoning: Reasoning::Default,
            log_probabilities: None,
            template_variables: Map::new(),
        }
    }
}

impl ReplyOptions {
    /// The tools that this reply can call.
    pub(super) fn callable(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().filter(|tool| match &self.tool_choice {
            ToolChoice::Auto | ToolChoice::Required => true,
            ToolChoice::Named(name) => tool.name == *name,
            ToolChoice::None => false,
        })
    }

    pub(super) fn most_calls(&self) -> usize {
        match self.callable().next() {
            None => 0,
            Some(_) if self.parallel_calls && !matches!(self.tool_choice, ToolChoice::Named(_)) => usize::MAX,
            Some(_) => 1,
        }
    }

    pub(super) fn must_call(&self) -> bool {
        matches!(self.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    pub(super) fn check(&self) -> Result<()> {
        self.fault().map_or(Ok(()), |fault| Err(Error::InvalidArgument(fault)))
    }

    fn fault(&self) -> Option<String> {
        let (mut names, can_call) = (HashSet::new(), self.most_calls() > 0);
        let is_name = |name: &str| {
            (1..=MAX_NAME_BYTES).contains(&name.len())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter))
        };
        Some(
            if self.stop.len() > MAX_STOPS || self.stop.iter().any(|stop| !(1..=MAX_STOP_BYTES).contains(&stop.len())) {
                format!("there can be up to {MAX_STOPS} stop strings, each of 1 to {MAX_STOP_BYTES} bytes")
            } else if self.log_probabilities.is_some_and(|count| count > MAX_ALTERNATIVES) {
                format!("log probabilities can have up to {MAX_ALTERNATIVES} alternatives")
            } else if let Some(name) = OWN_VARIABLES.iter().find(|name| self.template_variables.contains_key(**name)) {
                format!("the template variable {name} comes from the request, and cannot be set")
            } else if self.tools.len() > MAX_TOOLS {
                format!("there are {} tools, and the limit is {MAX_TOOLS}", self.tools.len())
            } else if let Some(tool) = self.tools.iter().find(|tool| !is_name(&tool.name)) {
                let name = &tool.name[..tool.name.floor_char_boundary(MAX_NAME_BYTES)];
                format!("the tool name {name:?} is not 1 to {MAX_NAME_BYTES} ASCII letters, digits, '_', '-' and '.'")
            } else if let Some(tool) = self.tools.iter().find(|tool| !names.insert(&tool.name)) {
                format!("two tools are named {}", tool.name)
            } else if let (ToolChoice::Named(name), false) = (&self.tool_choice, can_call) {
                format!("the reply must call {name:?}, and there is no tool of that name")
            } else if self.must_call() && !can_call {
                "the reply must call a tool, and there are none".to_owned()
            } else if self.sampling.grammar.is_some() && (can_call || self.schema.is_some()) {
                "a grammar cannot be combined with a schema or with tool calls".to_owned()
            } else {
                return None;
            },
        )
    }
}
