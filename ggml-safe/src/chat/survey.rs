//! Finds out what a template does, by trying it on small conversations.

use serde_json::{Value, json};

use super::tags::ReasoningTags;
use super::template::{Layout, Parser, ReplyGrammar, Template, Work, unusable};
use crate::Result;
use crate::grammar::Grammar;

const QUESTION: &str = "probe-question";
const TOOL: &str = "probe_tool";
const PROPERTY: &str = "probeproperty";
const RESULT: &str = "probe-result";

/// What a model's template supports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// Whether it describes tools to the model and shows it their results, in a format that llama.cpp can read.
    pub tools: bool,
    /// Whether one reply can make several calls.
    pub parallel_calls: bool,
    /// Whether it has a place for reasoning.
    pub reasoning: bool,
    /// Whether that reasoning cannot be turned off.
    pub always_reasons: bool,
    /// The efforts that it tells apart, from the lowest.
    pub efforts: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Survey {
    pub abilities: Abilities,
    /// The value of `enable_thinking` that amounts to leaving it unset: true, false or null. llama.cpp always sets it.
    pub default_switch: Value,
    /// Whether `enable_thinking` changes the prompt.
    pub has_switch: bool,
    /// Whether llama.cpp's parser tells reasoning from text. It names marks also for some templates that have none.
    pub parses_reasoning: bool,
    pub unknown_reasoning: Option<ReasoningTags>,
    /// The mark that ends the reasoning, whoever knows of it.
    pub reasoning_end: Option<String>,
    pub reasons_without_effort: bool,
    /// Whether every system message reaches the prompt, wherever it stands.
    pub shows_all_instructions: bool,
    /// Whether a tool's schema can be a choice between objects. Formats with a tag for each argument take only one.
    pub reads_alternatives: bool,
    /// The generation prompt after a question, with reasoning off and on.
    pub generation_prompts: [String; 2],
    /// A sample of all that the template and the model write.
    pub output: String,
}

impl Survey {
    pub fn of(template: &Template) -> Result<Self> {
        let asked = [said("user", QUESTION)];
        let ((on, parser), (off, _)) = (apply(template, &asked, true, None)?, apply(template, &asked, false, None)?);
        if !on.prompt().contains(QUESTION) {
            return Err(unusable("it leaves out the user's message"));
        }
        let has_switch = on.prompt() != off.prompt();
        let parses_reasoning = parses_reasoning(&on, &parser)?;

        let talked = [said("system", "s"), said("user", QUESTION), said("assistant", "a"), said("user", QUESTION)];
        let history = apply(template, &talked, true, None).ok().map(|(layout, _)| layout);
        let unknown_reasoning = match (on.reasons, has_switch) {
            (true, _) => None,
            (false, true) => ReasoningTags::around_a_block(template),
            (false, false) => (history.as_ref().and_then(|history| ReasoningTags::opened_by(&history.prompt())))
                .or_else(|| ReasoningTags::around_a_field(template)),
        };

        let call = |schema| apply(template, &round_trip(), true, Some(schema)).ok().map(|(layout, _)| layout);
        let object = |name: &str| json!({"type": "object", "properties": {name: {"type": "string", "description": "d"}}, "required": [name]});
        let (calling, choosing) = (call(object("p")), call(json!({"anyOf": [object("p"), object(PROPERTY)]})));
        let reasons_without_effort = parses_reasoning || has_switch || unknown_reasoning.is_some();
        let capabilities = template.capabilities()?;
        let tools = capabilities.supports_tools && calling.as_ref().is_some_and(has_tools);
        let abilities = Abilities {
            tools,
            parallel_calls: tools && capabilities.supports_parallel_tool_calls,
            reasoning: reasons_without_effort || !capabilities.reasoning_effort_levels.is_empty(),
            always_reasons: parses_reasoning && !has_switch && on.reasoning_ends.is_empty(),
            efforts: capabilities.reasoning_effort_levels,
        };
        let reasoning_end = on.reasoning_ends.first().or(unknown_reasoning.as_ref().map(|tags| &tags.end)).cloned();
        let generation_prompts = [&off, &on].map(|layout| layout.generation_prompt.clone());
        let layouts = [Some(on), Some(off), history, calling].into_iter().flatten();
        let output = layouts
            .flat_map(written)
            .chain(unknown_reasoning.iter().flat_map(|tags| [tags.start.clone(), tags.end.clone()]))
            .collect();
        let default_switch = if has_switch { default_switch(template) } else { true.into() };
        Ok(Self {
            abilities,
            default_switch,
            has_switch,
            parses_reasoning,
            unknown_reasoning,
            reasoning_end,
            reasons_without_effort,
            shows_all_instructions: shows_all_instructions(template),
            reads_alternatives: choosing
                .and_then(|layout| layout.grammar)
                .is_some_and(|grammar| grammar.gbnf.contains(PROPERTY)),
            generation_prompts,
            output,
        })
    }
}

fn said(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn round_trip() -> [Value; 3] {
    let call = json!({"type": "function", "id": "call00001", "function": {"name": TOOL, "arguments": r#"{"p": "v"}"#}});
    [
        said("user", QUESTION),
        json!({"role": "assistant", "reasoning_content": "r", "tool_calls": [call]}),
        json!({"role": "tool", "name": TOOL, "tool_call_id": "call00001", "content": RESULT}),
    ]
}

fn apply(template: &Template, messages: &[Value], thinks: bool, must_call: Option<Value>) -> Result<(Layout, Parser)> {
    let mut request = json!({
        "messages": messages, "tools": null, "tool_choice": "none", "parallel_tool_calls": false, "schema": null,
        "enable_thinking": thinks, "variables": {},
    });
    if let Some(parameters) = must_call {
        request["tools"] =
            json!([{"type": "function", "function": {"name": TOOL, "description": "d", "parameters": parameters}}]);
        (request["tool_choice"], request["grammar"]) =
            ("required".into(), json!({"without_reasoning": false, "raw_strings": {}}));
    }
    template.apply(&request, Work::for_request(messages.len(), 0, 0))
}

fn shows_all_instructions(template: &Template) -> bool {
    let instructions = ["probe-first", "probe-second", "probe-later"];
    let [first, second, later] = instructions.map(|text| said("system", text));
    let messages = [first, second, said("user", QUESTION), said("assistant", "a"), later, said("user", QUESTION)];
    apply(template, &messages, true, None)
        .is_ok_and(|(layout, _)| instructions.iter().all(|text| layout.prompt().contains(text)))
}

/// Where llama.cpp has misread a template, its grammar lacks the tool or is not well formed.
fn has_tools(calling: &Layout) -> bool {
    let is_usable =
        |grammar: &ReplyGrammar| grammar.gbnf.contains(TOOL) && Grammar::parse(&grammar.gbnf, &|_| Some(0)).is_ok();
    calling.prompt().contains(RESULT) && calling.grammar.as_ref().is_some_and(is_usable)
}

fn parses_reasoning(layout: &Layout, parser: &Parser) -> Result<bool> {
    let Some(end) = layout.reasoning_ends.first().filter(|_| layout.reasons) else {
        return Ok(layout.reasons);
    };
    let start = if layout.is_reasoning_after(&layout.generation_prompt) { "" } else { &layout.reasoning_start };
    Ok(parser
        .parse(&layout.generation_prompt, &format!("{start}r{end}"), true)?
        .is_none_or(|parsed| !parsed.text.contains(end)))
}

fn default_switch(template: &Template) -> Value {
    let mut variables =
        json!({"messages": [said("user", QUESTION)], "add_generation_prompt": true, "bos_token": "", "eos_token": ""});
    let unset = template.run(&variables).ok();
    let mut values = [true.into(), false.into(), Value::Null].into_iter();
    let same = values.find(|value| {
        variables["enable_thinking"] = value.clone();
        template.run(&variables).ok() == unset
    });
    same.unwrap_or(true.into())
}

fn written(layout: Layout) -> Vec<String> {
    [vec![layout.prompt(), layout.reasoning_start], layout.preserved, layout.reasoning_ends].concat()
}
