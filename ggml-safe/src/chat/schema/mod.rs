//! JSON Schemas: their limits, the form in which llama.cpp turns them into grammars, and checking the results.

mod numbers;
mod simplify;
mod strings;
mod union;

use std::collections::HashMap;

use aho_corasick::AhoCorasick;
use jsonschema::Validator;
use serde_json::{Value, json};

use super::template::ReplyGrammar;
use super::{ReplyOptions, ToolCall};
use crate::{Error, Result};
use simplify::Simplifier;

/// Of all the schemas, descriptions and template variables of one request.
const MAX_BYTES: usize = 1 << 20;
const MAX_NESTING: usize = 64;

/// These replace rules of llama.cpp's, which allow half a surrogate pair and exponents too large for any JSON reader, and
/// cut numbers at 16 digits.
const BETTER_RULES: &str = r#"
char ::= [^"\\\x7F\x00-\x1F] | "\\" (["\\/bfnrt] | "u" (([0-9a-cA-CeEfF] hex | [dD] [0-7]) hex{2} | [dD] [89abAB] hex{2} "\\u" [dD] [c-fC-F] hex{2}))
hex ::= [0-9a-fA-F]
integer ::= "-"? ("0" | [1-9] [0-9]{0,39})
number ::= integer ("." [0-9]{1,40})? ([eE] [-+]? [0-9]{1,2})?
"#;

#[derive(Debug)]
pub(super) struct Schema {
    validator: Validator,
    shown: Value,
    enforced: Value,
    /// Where that is a choice between objects, one object that allows them all.
    united: Option<Value>,
    /// The GBNF of each property that is a restricted string, for formats that write strings without quotes.
    raw_strings: Value,
}

impl Schema {
    /// Of a tool's arguments, or else of a reply.
    fn new<'a>(schema: &'a Value, tool: Option<&str>, simplifier: &mut Simplifier<'a>) -> Result<Self> {
        let of_tool = tool.map(|name| format!(" of {name}")).unwrap_or_default();
        let invalid = |reason: String| Error::InvalidArgument(format!("the schema{of_tool} cannot be used: {reason}"));
        let (enforced, raw_strings) = simplifier.document(schema, tool.is_some()).map_err(invalid)?;
        let validator = jsonschema::options().offline().should_validate_formats(false).build(schema);
        let validator = validator.map_err(|error| invalid(describe(&error)))?;
        let (shown, united) = (simplify::without_stand_ins(&enforced), union::of_alternatives(&enforced));
        Ok(Self { validator, shown, united, enforced, raw_strings })
    }

    /// For the few templates that show a reply's schema to the model.
    pub fn shown(&self) -> &Value {
        &self.shown
    }

    /// For llama.cpp's grammar, which [`Schemas::complete`] then finishes.
    pub fn enforced(&self, reads_alternatives: bool) -> &Value {
        self.united.as_ref().filter(|_| !reads_alternatives).unwrap_or(&self.enforced)
    }

    /// Says what is wrong with this JSON text.
    pub fn check(&self, text: &str) -> Result<(), String> {
        let value = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        self.validator.validate(&value).map_err(|error| describe(&error))
    }
}

/// Those that one reply must follow.
#[derive(Debug, Default)]
pub(super) struct Schemas {
    reply: Option<Schema>,
    tools: HashMap<String, Schema>,
    /// Each stand-in as it appears in llama.cpp's grammar, and the GBNF that it stands for.
    stand_ins: Vec<(String, String)>,
    bytes: usize,
}

impl Schemas {
    pub fn new(options: &ReplyOptions) -> Result<Self> {
        options.check()?;
        let values = options.tools.iter().map(|tool| &tool.parameters).chain(&options.schema);
        let mut bytes = options.tools.iter().map(|tool| tool.description.len()).sum();
        for value in values.chain(options.template_variables.values()) {
            if is_deeper_than(value, MAX_NESTING) {
                return Err(Error::InvalidArgument(format!(
                    "a schema or variable is nested more than {MAX_NESTING} deep"
                )));
            }
            bytes += value.to_string().len();
        }
        if bytes > MAX_BYTES {
            return Err(Error::InvalidArgument(format!(
                "the schemas and tools have {bytes} bytes, and the limit is {MAX_BYTES}"
            )));
        }

        let mut simplifier = Simplifier::new();
        let reply = options.schema.as_ref().map(|schema| Schema::new(schema, None, &mut simplifier)).transpose()?;
        let tools = options
            .callable()
            .map(|tool| Ok((tool.name.clone(), Schema::new(&tool.parameters, Some(&tool.name), &mut simplifier)?)));
        Ok(Self { reply, tools: tools.collect::<Result<_>>()?, stand_ins: simplifier.into_stand_ins(), bytes })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn constrain(&self) -> bool {
        self.reply.is_some() || !self.tools.is_empty()
    }

    pub fn reply(&self) -> Option<&Schema> {
        self.reply.as_ref()
    }

    /// Of a tool that the reply can call.
    pub fn tool(&self, name: &str) -> &Schema {
        &self.tools[name]
    }

    pub fn check_call(&self, call: &ToolCall) -> Result<(), String> {
        self.tools.get(&call.name).ok_or("there is no such tool")?.check(&call.arguments)
    }

    pub fn raw_strings(&self) -> Value {
        self.tools.iter().map(|(name, schema)| (name.clone(), schema.raw_strings.clone())).collect()
    }

    /// Makes llama.cpp's grammar for the [`Schema::enforced`] forms into the one that is followed.
    pub fn complete(&self, grammar: &ReplyGrammar) -> Result<String> {
        let finder = AhoCorasick::new(self.stand_ins.iter().map(|(stand_in, _)| stand_in));
        let names: Vec<_> = (0..self.stand_ins.len()).map(|index| format!("stand-in-{index}")).collect();
        let gbnf = finder.map_err(|error| Error::Engine(error.to_string()))?.replace_all(&grammar.gbnf, &names);
        // The rule for further keys of an object would let their first new character be a bare control or backslash.
        let lines = gbnf.lines().map(|line| match line.split_once(" ::= ") {
            Some((name, _)) if name.ends_with("additional-k") => line.replace("[^\"", r#"[^"\\\x00-\x1F"#) + "\n",
            _ => format!("{line}\n"),
        });
        let rules = names.iter().zip(&self.stand_ins).map(|(name, (_, rule))| format!("{name} ::= {rule}\n"));
        Ok(lines.chain(rules).collect::<String>() + BETTER_RULES + &strings::raw_character(&grammar.string_end))
    }
}

/// The arguments of a call in a conversation's history. Clients write none as an empty text.
pub(super) fn parse_arguments(call: &ToolCall) -> Result<Value> {
    let parsed = if call.arguments.is_empty() { Some(json!({})) } else { serde_json::from_str(&call.arguments).ok() };
    parsed.filter(|arguments| arguments.is_object() && !is_deeper_than(arguments, MAX_NESTING)).ok_or_else(|| {
        Error::InvalidArgument(format!(
            "the arguments of call {:?} are not a JSON object nested at most {MAX_NESTING} deep",
            call.id
        ))
    })
}

fn is_deeper_than(value: &Value, depth: usize) -> bool {
    let mut inside = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|members| members.values()));
    inside.any(|item| depth == 0 || is_deeper_than(item, depth - 1))
}

fn describe(error: &jsonschema::ValidationError<'_>) -> String {
    let (reason, place) = (error.to_string(), error.instance_path().to_string());
    let reason = &reason[..reason.floor_char_boundary(300)];
    if place.is_empty() { reason.to_owned() } else { format!("at {place}, {reason}") }
}
