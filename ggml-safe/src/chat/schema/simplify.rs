//! Rewrites a schema in the subset that llama.cpp converts exactly.
//!
//! Its converter silently drops much that schemas really use, such as a number's range, `\d` in a pattern, or keywords
//! beside `anyOf`. Where the subset cannot say something, a constant stands in for it, and is replaced in the grammar.

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::{numbers, strings};

type Keywords = Map<String, Value>;

/// Of the parts that all of a request's schemas expand to. Costly ones count for more.
const MAX_PARTS: usize = 200_000;
const PARTS_FOR_A_STAND_IN: usize = 200;
/// llama.cpp takes cubic time in the optional properties of an object.
const MAX_PROPERTIES: usize = 256;
/// Of references and alternatives, with no object or array between them.
const MAX_INDIRECTION: usize = 32;
const FIRST_STAND_IN: usize = 7_310_000_000_000_000;

pub(super) struct Simplifier<'a> {
    root: &'a Value,
    /// The parts of this document that have references. Each becomes a definition named by its index.
    referring: IndexSet<Value>,
    /// Each one's GBNF, and whether it is a string.
    stand_ins: IndexSet<(String, bool)>,
    parts_left: usize,
}

impl<'a> Simplifier<'a> {
    pub fn new() -> Self {
        Self { root: &Value::Null, referring: IndexSet::new(), stand_ins: IndexSet::new(), parts_left: MAX_PARTS }
    }

    /// The simplified schema, and the GBNF of its properties that are restricted strings, without their quotes.
    pub fn document(&mut self, root: &'a Value, is_object: bool) -> Result<(Value, Value), String> {
        (self.root, self.referring) = (root, IndexSet::new());
        let (mut keywords, mut raw_strings) = (self.flatten(root, 0)?, Map::new());
        if is_object {
            if keywords.is_empty() {
                keywords.insert("properties".to_owned(), json!({}));
            }
            if *keywords.entry("type").or_insert("object".into()) != "object" {
                return Err("a tool's arguments must have the type object".to_owned());
            }
            for (name, property) in
                members(keywords.get("properties")).filter(|(_, property)| !allows_nothing(property))
            {
                raw_strings.extend(strings::raw(&self.flatten(property, 0)?).map(|gbnf| (name.clone(), gbnf.into())));
            }
        }
        let (mut simple, mut definitions) = (self.flat(keywords, 0)?, Map::new());
        while let Some(schema) = self.referring.get_index(definitions.len()).cloned() {
            let keywords = self.flatten(&schema, 0)?;
            definitions.insert(format!("d{}", definitions.len()), self.flat(keywords, 0)?);
        }
        // Even an empty list keeps llama.cpp from taking the schema for none.
        simple["$defs"] = definitions.into();
        Ok((simple, raw_strings.into()))
    }

    /// Each stand-in as llama.cpp writes a constant, and its GBNF.
    pub fn into_stand_ins(self) -> Vec<(String, String)> {
        let literal = |index, is_string| Value::from(stand_in(index, is_string).to_string()).to_string();
        self.stand_ins
            .into_iter()
            .enumerate()
            .map(|(index, (gbnf, is_string))| (literal(index, is_string), gbnf))
            .collect()
    }

    /// A property or an item. One that has a reference becomes a definition, so that recursion ends here.
    fn inner(&mut self, schema: &Value) -> Result<Value, String> {
        if !has_reference(schema) {
            return self.flatten(schema, 0).and_then(|keywords| self.flat(keywords, 0));
        }
        self.spend(size(schema) / 16)?;
        let is_note = |key: &str| matches!(key, "title" | "description" | "default" | "examples" | "$comment");
        let essence =
            members(Some(schema)).filter(|(key, _)| !is_note(key)).map(|(key, value)| (key.clone(), value.clone()));
        Ok(json!({"$ref": format!("#/$defs/d{}", self.referring.insert_full(essence.collect()).0)}))
    }

    /// The schema's keywords, merged with those of its reference and its `allOf`.
    fn flatten(&mut self, schema: &Value, indirection: usize) -> Result<Keywords, String> {
        if indirection > MAX_INDIRECTION {
            return Err(format!(
                "it refers to itself, or has more than {MAX_INDIRECTION} references and alternatives in a row"
            ));
        }
        if *schema != true && !schema.is_object() {
            return Err(format!(
                "one of its parts is {}, and not an object",
                if *schema == false { "false" } else { "a plain value" }
            ));
        }
        let own =
            members(Some(schema)).filter(|(key, _)| !matches!(&***key, "$ref" | "allOf" | "$defs" | "definitions"));
        let mut keywords: Keywords = own.map(|(key, value)| (key.clone(), value.clone())).collect();
        self.spend(1 + keywords.values().map(size).sum::<usize>() / 16)?;
        let target = schema["$ref"].as_str().map(|reference| self.resolve(reference)).transpose()?;
        for part in target.into_iter().chain(items(schema.get("allOf"))) {
            merge(&mut keywords, self.flatten(part, indirection + 1)?);
        }
        Ok(keywords)
    }

    fn flat(&mut self, mut keywords: Keywords, indirection: usize) -> Result<Value, String> {
        if let Some(constant) = ["const", "enum"].into_iter().find(|key| keywords.contains_key(*key)) {
            if keywords[constant] == json!([]) && constant == "enum" {
                return Err("an enum allows no value".to_owned());
            }
            keywords.retain(|key, value| key == constant || (key == "type" && value.is_string()));
            return Ok(keywords.into());
        }
        let types = keywords
            .get("type")
            .and_then(Value::as_array)
            .map(|types| types.iter().map(|name| json!({"type": name})).collect());
        let alternatives = match types {
            Some(types) => keywords.shift_remove("type").and(Some(types)),
            None => keywords.shift_remove("anyOf").or_else(|| keywords.shift_remove("oneOf")),
        };
        if let Some(alternatives) = alternatives {
            let alternatives =
                items(Some(&alternatives)).filter(|alternative| !allows_nothing(alternative)).map(|alternative| {
                    let mut own = self.flatten(alternative, indirection + 1)?;
                    self.spend(keywords.values().map(size).sum::<usize>() / 16)?;
                    merge(&mut own, keywords.clone());
                    self.flat(own, indirection + 1)
                });
            return Ok(json!({"anyOf": alternatives.collect::<Result<Vec<_>, _>>()?}));
        }

        let has = |keys: &[&str]| keys.iter().any(|key| keywords.contains_key(*key));
        match keywords.get("type").and_then(Value::as_str) {
            Some("object") => self.object(&keywords),
            None if has(&["properties", "required", "additionalProperties"]) => self.object(&keywords),
            Some("array") => self.array(&keywords),
            None if has(&["items", "prefixItems"]) => self.array(&keywords),
            Some("string") => self.string(keywords),
            None if has(&["pattern", "minLength", "maxLength"]) => self.string(keywords),
            Some("integer") => self.number(&keywords, "integer"),
            Some("number") => self.number(&keywords, "number"),
            None if has(&["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]) => {
                self.number(&keywords, "number")
            }
            Some(name) => Ok(json!({"type": name})),
            None => Ok(json!({})),
        }
    }

    fn object(&mut self, keywords: &Keywords) -> Result<Value, String> {
        let (listed, others) = (keywords.get("properties"), keywords.get("additionalProperties"));
        let required: IndexSet<_> = items(keywords.get("required")).filter_map(Value::as_str).collect();
        let allowed =
            members(listed).filter(|(_, schema)| !allows_nothing(schema)).map(|(name, schema)| (&**name, schema));
        let unlisted = required.iter().filter(|name| listed.is_none_or(|listed| listed.get(name).is_none()));
        let all: Vec<_> = allowed.chain(unlisted.map(|&name| (name, others.unwrap_or(&Value::Bool(true))))).collect();
        if all.len() > MAX_PROPERTIES {
            return Err(format!("an object has {} properties, and the limit is {MAX_PROPERTIES}", all.len()));
        }
        self.spend(all.len().pow(2) / 2)?;
        let properties = all.into_iter().map(|(name, schema)| Ok((name.to_owned(), self.inner(schema)?)));
        let properties = properties.collect::<Result<Keywords, String>>()?;
        // Unless the schema invites others, the model writes only the properties that it lists.
        let others = match others {
            Some(Value::Object(_)) => others.map(|others| self.inner(others)).transpose()?.into(),
            other => other.cloned().unwrap_or(listed.is_none().into()),
        };
        Ok(
            json!({"type": "object", "properties": properties, "required": Vec::from_iter(required), "additionalProperties": others}),
        )
    }

    fn array(&mut self, keywords: &Keywords) -> Result<Value, String> {
        let (least, most) = counts(keywords, "minItems", "maxItems")?;
        let item = keywords.get("items").unwrap_or(&Value::Bool(true));
        let prefix = keywords.get("prefixItems").unwrap_or(item).as_array();
        if prefix.is_some() || *item == false {
            let mut tuple: Vec<_> =
                prefix.into_iter().flatten().take(most.map_or(usize::MAX, |most| most as usize)).collect();
            self.spend(least as usize)?;
            tuple.resize(tuple.len().max(least as usize), if item.is_object() { item } else { &Value::Bool(true) });
            let tuple = tuple.into_iter().map(|item| self.inner(item)).collect::<Result<Vec<_>, _>>()?;
            return Ok(json!({"type": "array", "prefixItems": tuple}));
        }
        Ok(with_counts(json!({"type": "array", "items": self.inner(item)?}), "minItems", "maxItems", (least, most)))
    }

    fn string(&mut self, keywords: Keywords) -> Result<Value, String> {
        let lengths = counts(&keywords, "minLength", "maxLength")?;
        if let Some(pattern) = strings::pattern_of(&keywords) {
            self.spend(PARTS_FOR_A_STAND_IN)?;
            if let Some(gbnf) = strings::quoted(pattern, lengths) {
                return Ok(json!({"type": "string", "const": self.stand_in(gbnf, true)}));
            }
        }
        Ok(with_counts(json!({"type": "string"}), "minLength", "maxLength", lengths))
    }

    fn number(&mut self, keywords: &Keywords, kind: &str) -> Result<Value, String> {
        let Some(gbnf) = numbers::gbnf(keywords, kind == "integer")? else {
            return Ok(json!({"type": kind}));
        };
        self.spend(PARTS_FOR_A_STAND_IN)?;
        Ok(json!({"type": kind, "const": self.stand_in(gbnf, false)}))
    }

    fn stand_in(&mut self, gbnf: String, is_string: bool) -> Value {
        stand_in(self.stand_ins.insert_full((gbnf, is_string)).0, is_string)
    }

    fn resolve(&self, reference: &str) -> Result<&'a Value, String> {
        let pointer = reference
            .strip_prefix('#')
            .map(|pointer| percent_encoding::percent_decode_str(pointer).decode_utf8_lossy());
        pointer
            .and_then(|pointer| self.root.pointer(&pointer))
            .ok_or_else(|| format!("{reference:?} is not a place in the same schema"))
    }

    fn spend(&mut self, parts: usize) -> Result<(), String> {
        self.parts_left = self
            .parts_left
            .checked_sub(parts)
            .ok_or(format!("the request's schemas expand to more than {MAX_PARTS} parts in all"))?;
        Ok(())
    }
}

fn allows_nothing(schema: &Value) -> bool {
    *schema == false || schema["not"] == json!({}) || schema["enum"] == json!([])
}

fn has_reference(schema: &Value) -> bool {
    let mut parts = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|key| items(schema.get(key)));
    schema.get("$ref").is_some() || parts.any(has_reference)
}

fn stand_in(index: usize, is_string: bool) -> Value {
    let number = FIRST_STAND_IN + index;
    if is_string { number.to_string().into() } else { number.into() }
}

/// Leaves the plain type where a stand-in is.
pub(super) fn without_stand_ins(schema: &Value) -> Value {
    let is_stand_in = |value: &Value| {
        value
            .to_string()
            .trim_matches('"')
            .parse()
            .is_ok_and(|number: usize| number.abs_diff(FIRST_STAND_IN) < MAX_PARTS)
    };
    match schema {
        Value::Array(items) => items.iter().map(without_stand_ins).collect(),
        Value::Object(members) => {
            let kept = members.iter().filter(|(key, value)| *key != "const" || !is_stand_in(value));
            kept.map(|(key, value)| (key.clone(), without_stand_ins(value))).collect()
        }
        other => other.clone(),
    }
}

/// Adds the keywords of a schema that holds as well. Where they cannot be combined the first stay, and the other is
/// only checked afterwards.
fn merge(keywords: &mut Keywords, others: Keywords) {
    for (key, other) in others {
        let Some(own) = keywords.get_mut(&key) else {
            keywords.insert(key, other);
            continue;
        };
        let (is_higher, is_lower) = (other.as_f64() > own.as_f64(), other.as_f64() < own.as_f64());
        match (&*key, own, other) {
            ("properties", Value::Object(own), Value::Object(other)) => {
                for (name, schema) in other {
                    match own.get_mut(&name) {
                        Some(own) => add_part(own, schema),
                        None => drop(own.insert(name, schema)),
                    }
                }
            }
            ("items", own @ Value::Object(_), other @ Value::Object(_)) => add_part(own, other),
            ("enum", Value::Array(own), Value::Array(other)) => {
                let other: IndexSet<_> = other.into_iter().collect();
                own.retain(|value| other.contains(value));
            }
            ("required", Value::Array(own), Value::Array(other)) => own.extend(other),
            ("type", own @ Value::Array(_), other) => *own = other,
            ("minimum" | "exclusiveMinimum" | "minLength" | "minItems", own, other) if is_higher => *own = other,
            ("maximum" | "exclusiveMaximum" | "maxLength" | "maxItems", own, other) if is_lower => *own = other,
            _ => {}
        }
    }
}

/// Adding to a list that is there keeps many merges from nesting deeply.
fn add_part(schema: &mut Value, part: Value) {
    match schema.get_mut("allOf").and_then(Value::as_array_mut) {
        Some(parts) => parts.push(part),
        None => *schema = json!({"allOf": [schema.take(), part]}),
    }
}

pub(super) fn counts(keywords: &Keywords, least: &str, most: &str) -> Result<(u32, Option<u32>), String> {
    // llama.cpp reads them as signed. No reply is long enough to tell the difference.
    let count = |key| keywords.get(key).and_then(Value::as_f64).map(|count| (count as u32).min(1 << 30));
    match (count(least).unwrap_or(0), count(most)) {
        (low, Some(high)) if low > high => Err(format!("a {least} is above its {most}")),
        counts => Ok(counts),
    }
}

fn with_counts(mut schema: Value, least: &str, most: &str, counts: (u32, Option<u32>)) -> Value {
    schema[least] = counts.0.into();
    counts.1.into_iter().for_each(|count| schema[most] = count.into());
    schema
}

fn members(value: Option<&Value>) -> impl Iterator<Item = (&String, &Value)> {
    value.and_then(Value::as_object).into_iter().flatten()
}

fn items(value: Option<&Value>) -> impl Iterator<Item = &Value> {
    value.and_then(Value::as_array).into_iter().flatten()
}

/// About the work of copying it.
fn size(value: &Value) -> usize {
    let inside = items(Some(value)).chain(members(Some(value)).map(|(_, member)| member));
    1 + value.as_str().map_or(0, |text| text.len() / 16) + inside.map(size).sum::<usize>()
}
