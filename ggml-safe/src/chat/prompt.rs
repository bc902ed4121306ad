//! Turns messages and options into a prompt, and into the format of the reply that follows it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::marks::Marks;
use super::schema::Schemas;
use super::survey::{Abilities, Survey};
use super::tags::ReasoningTags;
use super::template::{Layout, Parser, Part, Template, Work, unusable};
use super::{Message, Reasoning, ReplyOptions, Role, describe};
use crate::{Error, Llama, Result, Token};

/// Several times what the longest context holds.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct Prompter {
    template: Template,
    survey: Survey,
    marks: Marks,
    model: Llama,
}

pub(super) struct Prompt {
    pub tokens: Vec<Token>,
    /// How many of them the next turn's prompt is likely to begin with.
    pub settled: usize,
    layout: Layout,
    parser: Parser,
    request: Value,
    work: Work,
    opening: String,
}

/// How the reply to a prompt is written. The default is plain text.
#[derive(Default)]
pub(super) struct Format {
    pub layout: Layout,
    pub parser: Option<Parser>,
    /// The start of the reply, which the prompt already has.
    pub opening: String,
    pub is_reasoning_skipped: bool,
    /// The parser reads only what follows such reasoning.
    pub unknown_reasoning: Option<ReasoningTags>,
    /// See [`ReasoningTags::answer_start`].
    pub answer_start: String,
    /// The marks that the parser reads, and the control tokens that it must not see.
    pub shown: Vec<String>,
    pub hidden: Vec<Token>,
}

impl Prompter {
    pub fn new(model: &Llama, source: Option<&str>) -> Result<Self> {
        model.vocabulary().require_tokenizer()?;
        let (template, source) = Template::new(model, source)?;
        let survey = Survey::of(&template)?;
        Ok(Self { marks: Marks::new(model, &source, &survey.output)?, template, survey, model: model.clone() })
    }

    pub fn abilities(&self) -> &Abilities {
        &self.survey.abilities
    }

    /// Refuses what the template would silently leave out.
    pub fn check(&self, messages: &[&Message], options: &ReplyOptions) -> Result<()> {
        let Abilities { tools, reasoning, always_reasons, efforts, .. } = self.abilities();
        let has_calls = messages.iter().any(|message| message.role == Role::Tool || !message.calls.is_empty());
        if !tools && (has_calls || options.most_calls() > 0) {
            return Err(unusable("it has no place for tools and their results"));
        }
        Err(Error::InvalidArgument(match &options.reasoning {
            Reasoning::On if !reasoning => "the model's template has no reasoning to turn on".to_owned(),
            Reasoning::On if !self.survey.reasons_without_effort => {
                format!("the model's template turns reasoning on only with an effort: {}", efforts.join(", "))
            }
            Reasoning::Off if *always_reasons => "the model's template cannot turn reasoning off".to_owned(),
            Reasoning::Effort(_) if efforts.is_empty() => "the model's template has no reasoning efforts".to_owned(),
            Reasoning::Effort(effort) if !efforts.contains(effort) => {
                format!("the model's template has no reasoning effort {effort:?}, only {}", efforts.join(", "))
            }
            _ => return Ok(()),
        }))
    }

    pub fn prompt(&self, messages: &[&Message], options: &ReplyOptions, schemas: &Schemas) -> Result<Prompt> {
        if let Some(bytes) = messages.iter().map(|message| message.bytes()).find(|&bytes| bytes > MAX_MESSAGE_BYTES) {
            return Err(Error::InvalidArgument(format!(
                "a message has {bytes} bytes, and the limit is {MAX_MESSAGE_BYTES}"
            )));
        }
        if messages.is_empty() {
            return Err(Error::InvalidArgument("there are no messages to reply to".to_owned()));
        }
        let bytes = messages.iter().map(|message| message.bytes()).sum();
        let work = Work::for_request(messages.len(), bytes, schemas.bytes());
        let mut variables = self.marks.escape_json(&options.template_variables.clone().into());
        if let Reasoning::Effort(effort) = &options.reasoning {
            variables["reasoning_effort"] = effort.clone().into();
        }
        let switch = match options.reasoning {
            _ if self.is_reasoning_off(options) => false.into(),
            Reasoning::Default => self.survey.default_switch.clone(),
            _ => true.into(),
        };
        let thinks =
            *variables.as_object_mut().expect("they were a map").entry("enable_thinking").or_insert(switch) != false;
        let tools = |show: fn(&Value) -> Value| -> Value {
            let described = options.tools.iter().map(|tool| describe::tool(tool, &show(&tool.parameters)));
            self.marks.escape_json(&described.collect())
        };
        let messages = match self.survey.shows_all_instructions {
            true => messages.iter().copied().map(Cow::Borrowed).collect(),
            false => describe::gather_instructions(messages),
        };
        let mut request = json!({
            "messages": describe::messages(&self.marks, &messages, false)?, "tools": tools(Value::clone), "tool_choice": "none",
            "parallel_tool_calls": false, "schema": schemas.reply().map(|schema| self.marks.escape_json(schema.shown())),
            "enable_thinking": thinks, "variables": variables,
        });
        let (mut layout, parser) = self.template.apply(&request, work).or_else(|error| {
            if Work::is_exceeded(&error) {
                return Err(error);
            }
            request["messages"] = describe::messages(&self.marks, &messages, true)?;
            self.template.apply(&request, work).or_else(|_| {
                request["tools"] = tools(describe::mend_schema);
                self.template.apply(&request, work).map_err(|_| error)
            })
        })?;

        let opening = self.opening(&layout, options);
        layout.parts.push(Part { text: opening.clone(), is_input: false });
        let tokens = self.marks.tokenize(&self.model, &layout.parts)?;
        if tokens.is_empty() {
            return Err(unusable("it gave an empty prompt"));
        }
        // Templates rewrite what follows the last message's text, such as the opening of the reasoning.
        let after_input = layout.parts.iter().rposition(|part| part.is_input).map_or(0, |last| last + 1);
        let settled =
            tokens.len().saturating_sub(self.marks.tokenize(&self.model, &layout.parts[after_input..])?.len().max(1));
        Ok(Prompt { tokens, settled, layout, parser, request, work, opening })
    }

    /// The prompt shows the tools as they were given. The grammar needs them in another form, and so a second run.
    pub fn format(&self, prompt: Prompt, options: &ReplyOptions, schemas: &Schemas) -> Result<Format> {
        let Prompt { mut layout, mut parser, mut request, work, opening, .. } = prompt;
        if schemas.constrain() {
            // The variable takes the place of the tools in the template, which has already taken them in that form.
            if !options.tools.is_empty() {
                request["variables"]["tools"] = request["tools"].take();
            }
            let enforced = |name| schemas.tool(name).enforced(self.survey.reads_alternatives);
            request["tools"] = options.callable().map(|tool| describe::tool(tool, enforced(&tool.name))).collect();
            request["tool_choice"] = if options.must_call() { "required" } else { "auto" }.into();
            request["parallel_tool_calls"] = (options.most_calls() > 1 && self.abilities().parallel_calls).into();
            request["schema"] = schemas.reply().map(|schema| schema.enforced(true).clone()).into();
            request["grammar"] = json!({"without_reasoning": options.reasoning == Reasoning::Off && opening.is_empty(), "raw_strings": schemas.raw_strings()});
            (layout, parser) = self.template.apply(&request, work)?;
        }
        if let Some(grammar) = &mut layout.grammar {
            grammar.gbnf = schemas.complete(grammar)?;
        }
        // After a tool's result some templates go on with the same turn, whose start the parser still expects.
        if parser.parse(&layout.generation_prompt, "", false)?.is_none() {
            layout.generation_prompt =
                self.survey.generation_prompts[usize::from(request["enable_thinking"] == true)].clone();
        }
        let (shown, hidden) = self.sort_marks(&layout);
        let is_reasoning_skipped = !opening.is_empty();
        let (opening, unknown_reasoning) = match &self.survey.unknown_reasoning {
            Some(tags) => (String::new(), opening.is_empty().then(|| tags.clone())),
            None => (opening, None),
        };
        let answer_start = self.survey.unknown_reasoning.iter().map(|tags| &*tags.answer_start).collect();
        let parser = Some(parser);
        Ok(Format { layout, parser, opening, is_reasoning_skipped, unknown_reasoning, answer_start, shown, hidden })
    }

    /// The names of the marks that a reply's parser or grammar reads, and the control tokens among the others.
    fn sort_marks(&self, layout: &Layout) -> (Vec<String>, Vec<Token>) {
        let Layout { preserved, stops, reasoning_start, reasoning_ends, grammar, .. } = layout;
        let tags =
            self.survey.unknown_reasoning.iter().flat_map(|tags| [&tags.start, &tags.end]).chain([reasoning_start]);
        let read = [preserved, stops, reasoning_ends]
            .into_iter()
            .flatten()
            .chain(tags)
            .chain(grammar.iter().map(|grammar| &grammar.gbnf));
        let shown: BTreeMap<_, _> = read.flat_map(|text| self.marks.found_in(text)).collect();
        let is_hidden = |token: &Token| !shown.contains_key(token) && self.model.vocabulary().is_control(*token);
        let hidden = self.marks.tokens().filter(is_hidden).collect();
        (shown.into_values().map(str::to_owned).collect(), hidden)
    }

    /// A grammar holds from the first token. Unless it ends the reasoning itself, it is meant for the answer.
    fn is_reasoning_off(&self, options: &ReplyOptions) -> bool {
        let is_for_answer = |gbnf: &String| self.survey.reasoning_end.as_ref().is_some_and(|end| !gbnf.contains(end));
        let has_grammar = options.sampling.grammar.as_ref().is_some_and(is_for_answer);
        options.reasoning == Reasoning::Off || (options.reasoning == Reasoning::Default && has_grammar)
    }

    /// What to add to the prompt so that the model does not reason, where the template's switch is not enough.
    fn opening(&self, layout: &Layout, options: &ReplyOptions) -> String {
        let is_off = self.is_reasoning_off(options);
        if let Some(ReasoningTags { start, end, .. }) = &self.survey.unknown_reasoning {
            // llama.cpp's grammars leave no room for reasoning that it does not know of.
            let is_closed = is_off || options.schema.is_some() || options.must_call();
            let is_needed = is_closed && (start.is_empty() || !self.survey.has_switch);
            return if is_needed { format!("{start}{end}") } else { String::new() };
        }
        let is_ended = layout.reasoning_ends.iter().any(|end| layout.generation_prompt.contains(end));
        match layout.reasoning_ends.first().filter(|_| is_off && self.survey.parses_reasoning) {
            Some(end) if layout.is_reasoning_after(&layout.generation_prompt) => end.clone(),
            Some(end) if !is_ended && !self.survey.has_switch => format!("{}{end}", layout.reasoning_start),
            _ => String::new(),
        }
    }
}
