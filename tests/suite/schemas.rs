//! Replies and calls under varied schemas, from a model that picks its tokens at random.

use ggml_safe::{Reasoning, ReplyOptions, Sampling, Stop, Tool, ToolChoice};
use serde_json::{Value, json};

use crate::support::scripted::{NORMAL, Said};
use crate::tools::{model, question};

fn leaves() -> Value {
    json!([
        true, {}, {"type": "null"}, {"type": "boolean"}, {"type": "string"}, {"type": "integer"}, {"type": "number"},
        {"type": "object"}, {"type": "array"}, {"type": ["string", "null"], "maxLength": 3},
        {"enum": ["a \"b\"", "<call>", "é\n", 3, null]}, {"const": {"a": [1]}}, {"type": ["string", "null"], "enum": ["x", null]},
        {"type": "integer", "minimum": -120, "maximum": -7}, {"type": "integer", "exclusiveMinimum": 99, "minimum": 3},
        {"type": "integer", "minimum": -20, "maximum": 100, "multipleOf": 15}, {"type": "integer", "maximum": 0},
        {"type": "number", "minimum": 0, "maximum": 1}, {"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 0.1},
        {"type": "number", "minimum": 1e-9, "maximum": 2e-9}, {"minimum": 273.15},
        {"type": "string", "minLength": 2, "maxLength": 4}, {"type": "string", "format": "date-time"}, {"type": "string", "format": "uuid"},
        {"type": "string", "pattern": r"^\d{3}-\w+(\.[a-c]?|\s)$"}, {"type": "string", "pattern": r#"^.{2}["\\]$"#}, {"pattern": r"\d|^x$"},
        {"type": "string", "pattern": "^[^a-z]+$", "minLength": 2, "maxLength": 3},
        {"allOf": [{"$ref": "#/$defs/a%20b"}, {"maximum": 5}]}, {"$ref": "#/$defs/tree"}, {"$ref": "#/$defs/a%20b", "minimum": 8},
        {"pattern": r"(^[a-c]{2}$)|(^\d{3}$)"}, {"pattern": "^$|^[a-c]+=?$"}, {"anyOf": [{"not": {}}, {"type": "null"}]},
        {"allOf": [{"enum": [1, 2, 3]}, {"enum": [3, 4]}]}, {"allOf": [{"items": {"minimum": 1}}, {"items": {"maximum": 2}}]},
        {"type": "object", "required": ["k"], "additionalProperties": {"type": "boolean"}},
        {"properties": {"kind": {"type": "null"}, "never": false}, "anyOf": [{"required": ["kind"]}, {"properties": {"n": {"const": 1}}, "required": ["n"]}]},
    ])
}

fn schema(random: &mut fastrand::Rng, depth: u32) -> Value {
    let leaves = leaves();
    let [one, other] = [(); 2].map(|()| if depth == 0 { json!({}) } else { schema(random, depth - 1) });
    match if depth == 0 { 9 } else { random.u8(..8) } {
        0 => json!({"type": "array", "items": one, "minItems": random.u8(..3), "maxItems": 3}),
        1 => json!({"type": "array", "prefixItems": [one, other], "items": false}),
        2 => json!({"anyOf": [one, other]}),
        3 => {
            json!({"type": "object", "properties": {"größe": one, "a b": other}, "required": ["a b"], "additionalProperties": random.bool()})
        }
        4 => json!({"allOf": [{"properties": {"z": one}, "required": ["z"]}, {"properties": {"y": other}}]}),
        _ => random.choice(leaves.as_array().unwrap()).unwrap().clone(),
    }
}

/// By a validator that the library does not use.
fn validate(schema: &Value, text: &str) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:schema", schema.clone()).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    schemas
        .validate(&serde_json::from_str(text).map_err(|error| error.to_string())?, index)
        .map_err(|error| format!("{error:#}"))
}

#[test]
fn five_hundred_replies_and_as_many_calls_validate_or_say_that_they_were_cut() {
    // Tokens that cross the borders of values, and a liking for those that end one.
    let (mut model, mut random) = (
        model().with_tokens(
            NORMAL,
            ["\": ", "\":\"", ", \"", "[]", "{\"", "true", "\\u", "D8", "\\\"", "12", ".5", "e9", "你"],
        ),
        fastrand::Rng::with_seed(1),
    );
    let logit_bias = ["\"", "\"}", "\"]", "}", "]", "}}"].map(|end| (model.token(end, NORMAL), 2.5)).into();
    let (mut responder, mut whole) = (model.responder(), 0);
    let sampling = Sampling { logit_bias, top_k: 0, top_p: 1.0, min_p: 0.0, temperature: 1.0, ..Sampling::default() };
    for seed in 0..1000 {
        let definitions = json!({
            "a b": {"type": "integer", "minimum": 2, "maximum": 9},
            "tree": {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#/$defs/tree"}, {"type": "null"}]}}, "required": ["next"]},
        });
        let schema = json!({"type": "object", "properties": {"v": schema(&mut random, 2)}, "required": ["v"], "$defs": definitions});
        let mut options = ReplyOptions {
            sampling: Sampling { seed: Some(seed), ..sampling.clone() },
            max_tokens: Some(150),
            reasoning: Reasoning::Off,
            ..ReplyOptions::default()
        };
        if seed % 2 == 0 {
            options.schema = Some(schema.clone());
        } else {
            (options.tools, options.tool_choice) =
                (vec![Tool::new("f", "", schema.clone())], ToolChoice::Named("f".to_owned()));
        }
        let said = Said::by(&mut responder, &[question()], &options);
        let text = said.message.calls.first().map_or(&said.message.content, |call| &call.arguments);
        match said.info.stop {
            Stop::MaxTokens => continue,
            Stop::End | Stop::ToolCalls => assert_eq!(validate(&schema, text), Ok(()), "{text} under {schema}"),
            _ => panic!("{:?} in {:?} under {schema}", said.error, said.events),
        }
        whole += 1;
    }
    assert!(whole > 850, "only {whole} were whole");
}

#[test]
fn a_schema_allows_all_that_it_should_and_leaves_room_for_reasoning() {
    for (schema, text) in [
        (json!({}), r#"[1.5, {"a": "\ud83d\ude00\/"}]"#),
        (json!({"type": "number", "minimum": -40.5, "maximum": 1000}), "-40.49"),
        (json!({"type": "number", "minimum": 0, "maximum": 1}), "1.0"),
        (json!({"type": "integer", "minimum": 0}), "18446744073709551615"),
        (json!({"type": "integer"}), "-1767225600000000000"),
        (json!({"type": "number"}), "0.30000000000000004"),
        (json!({"type": "string", "pattern": r"\S"}), r#"" two \"words\" ""#),
        (json!({"type": "string", "maxLength": 3000}), r#""short""#),
        (json!({"properties": {"z": {}, "a": {"$ref": "#"}}}), r#"{"z": 1, "a": {"a": {}}}"#),
    ] {
        let options = ReplyOptions { schema: Some(schema), sampling: Sampling::greedy(), ..ReplyOptions::default() };
        let said = model().say(&format!("<think>no {{json</think>{text}"), 3, &[question()], &options);
        assert_eq!((&*said.message.reasoning, &*said.message.content, said.info.stop), ("no {json", text, Stop::End));
    }
}
