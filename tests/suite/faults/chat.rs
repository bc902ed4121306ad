//! Texts, templates, schemas and grammars that are built to overflow a stack or to take for ever.

use ggml_safe::{Error, Message, ReplyOptions, ResponderOptions, Role, Sampler, Sampling, Tool, ToolCall, ToolChoice};
use serde_json::{Map, Value, json};

use crate::assert_fails;
use crate::support::scripted::{NORMAL, Scripted};
use crate::support::{gpu, load_llama, on_small_stack, sized, synthetic};
use crate::tools::{model, question, with_tools};

#[test]
fn long_runs_and_many_special_tokens_are_tokenized_whole() {
    let bytes = ('!'..='~').chain("ĠĊå¤©".chars()).map(String::from).chain(["==".to_owned()]);
    let tekken = Scripted::new("").with_tokens(NORMAL, bytes).with_metadata("tokenizer.ggml.model", "gpt2");
    let tekken = tekken
        .with_metadata("tokenizer.ggml.pre", "tekken")
        .with_metadata("tokenizer.ggml.merges", vec!["= =".to_owned()])
        .load();
    let toy = load_llama(&gpu(), synthetic("llama-toy"));
    on_small_stack(|| {
        for (run, tokens) in
            [("=", 50_000), ("a", 100_000), ("A", 100_000), (" ", 100_000), ("\n", 100_000), ("天", 300_000)]
        {
            assert_eq!(tekken.vocabulary().tokenize(&run.repeat(100_000)).unwrap().len(), tokens, "{run}");
        }
        // Each would take minutes in quadratic time.
        assert_eq!(toy.vocabulary().tokenize(&"😀".repeat(1_000_000)).unwrap().len(), 4_000_001);
        assert_eq!(toy.vocabulary().tokenize_prompt(&"<|im_end|>".repeat(500_000)).unwrap().len(), 500_001);
    });
}

#[test]
fn a_template_that_does_too_much_is_refused() {
    let repeat = |count: usize, body: &str| {
        format!("{{% set ns = namespace(x=['ab']) %}}{{% for i in range({count}) %}}{body}{{% endfor %}}")
    };
    let templates = [
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}".to_owned(),
        "{{ range(999999999999) }}".to_owned(),
        "{{ 'a' * 999999999999 }}".to_owned(),
        "{{ 'a\\nb' | indent(99999999999) }}".to_owned(),
        "{{ [[1]] | tojson(indent=2000000000) }}".to_owned(),
        "{% set s = 'a' * 99999 %}{{ s | replace('a', s) }}".to_owned(),
        "{% set s = 'a' * 99999 %}{{ range(99999) | join(s) }}".to_owned(),
        "{% set list = [] %}{{ list.append(list) }}{{ list | string }}".to_owned(),
        "{% set space = namespace() %}{% set space.own = space %}{{ space | tojson }}".to_owned(),
        "{% macro f(n) %}{% if n < 99 %}{{ f(n + 1) }}{{ f(n + 1) }}{% endif %}{% endmacro %}{{ f(0) }}".to_owned(),
        repeat(99, "{% set ns.x = ns.x + ns.x %}"),
        repeat(99, "{% set ns.x = [ns.x[0] + ns.x[0]] %}"),
        repeat(99, "{% set ns.x = [ns.x, ns.x] %}") + "{{ ns.x | tojson }}",
        repeat(99, "{% set ns.x = (ns.x, ns.x) %}") + "{{ ns.x }}",
        repeat(99_999, "{% set ns.x = [[[[[[[[[[[[[[[[ns.x]]]]]]]]]]]]]]]] %}"),
        format!("{{{{ 1{} }}}}", "+1".repeat(100_000)),
        format!("{{{{ {} }}}}", "(".repeat(100_000)),
        "a".repeat(1 << 20),
    ];
    let llama = model().load();
    for template in templates {
        let options =
            ResponderOptions { template: Some(format!("{{{{ messages[0].content }}}}{template}")), context: sized(64) };
        let refusal = on_small_stack(|| llama.responder(options)).err();
        assert!(matches!(refusal, Some(Error::ChatTemplate(_))), "{refusal:?} for {template:.99}");
    }
}

#[test]
fn a_large_or_ambiguous_grammar_works_or_is_refused() {
    let rules = |count: usize, rule: fn(usize) -> String| {
        format!(
            "root ::= r0\n{}r{count} ::= \"a\"",
            (0..count).map(|index| format!("r{index} ::= {}\n", rule(index + 1))).collect::<String>()
        )
    };
    let llama = load_llama(&gpu(), synthetic("llama-toy"));
    let sample = |grammar: String| {
        let mut sampler = Sampler::new(&llama, &Sampling { grammar: Some(grammar), ..Sampling::greedy() })?;
        sampler.sample(&[0.0; 1024])
    };
    on_small_stack(|| {
        let words: Vec<_> = (0..30_000).map(|index| format!("\"w{index}\"")).collect();
        for fine in [
            rules(30_000, |next| format!("r{next}")),
            rules(99, |next| format!("r{next} | r{next}")),
            format!("root ::= {}", "[a-z]? ".repeat(10_000)),
            format!("root ::= {}", words.join("|")),
            "root ::= ((\"a\"{4000000000}){4000000000})".to_owned(),
        ] {
            sample(fine).unwrap();
        }
        for refused in [
            rules(99, |next| format!("r{next} \"a\" | r{next} \"b\"")),
            "root ::= x root \"a\"\nx ::= y\ny ::= \"\"".to_owned(),
            "root ::= \"\"{0,4000000000}".to_owned(),
            "root ::= \"a\"{5,2}".to_owned(),
            "#".repeat(9 << 20),
        ] {
            assert_fails!(sample(refused), Error::InvalidArgument(_));
        }
    });
}

#[test]
fn a_schema_past_the_limits_is_refused() {
    let nested = |depth: usize, wrap: fn(Value) -> Value| (0..depth).fold(json!({}), |inner, _| wrap(inner));
    let members = |count: usize, member: &dyn Fn(usize) -> Value| {
        (0..count).map(|index| (format!("m{index}"), member(index))).collect::<Map<_, _>>()
    };
    let next = |index: usize| if index < 29 { json!({"$ref": format!("#/$defs/m{}", index + 1)}) } else { json!({}) };
    let schemas = [
        nested(100, |items| json!({"items": items})),
        nested(30, |items| json!({"type": ["array", "array"], "items": items})),
        json!({"$ref": "#/$defs/m0", "$defs": members(30, &|index| json!({"anyOf": [next(index), next(index)]}))}),
        json!({"$ref": "#"}),
        json!({"$ref": "file:///schema.json"}),
        json!({"not": {"$ref": "file:///schema.json"}}),
        json!({"properties": members(257, &|_| json!({}))}),
        json!({"properties": members(200, &|_| json!({"properties": members(200, &|_| json!({}))}))}),
        json!({"description": "a".repeat(1 << 20)}),
        json!({"type": "integer", "minimum": 2, "maximum": 1}),
        json!({"type": "text"}),
        json!(false),
        json!("object"),
    ];
    let mut responder = model().responder();
    for schema in schemas {
        let options = ReplyOptions { schema: Some(schema), ..ReplyOptions::default() };
        assert_fails!(
            on_small_stack(|| responder.respond(&[question()], &options).map(drop)),
            Error::InvalidArgument(_)
        );
    }
    for fine in [
        nested(60, |items| json!({"items": items})),
        json!({"properties": members(256, &|_| json!({"pattern": "^a(b|c)*$"}))}),
    ] {
        let options = ReplyOptions { schema: Some(fine), max_tokens: Some(9), ..ReplyOptions::default() };
        on_small_stack(|| responder.respond(&[question()], &options)?.text()).unwrap();
    }
}

#[test]
fn options_and_messages_that_make_no_sense_are_refused() {
    let (mut responder, tools) = (model().responder(), || with_tools(ToolChoice::Auto));
    let tool = |name: &str, parameters| ReplyOptions { tools: vec![Tool::new(name, "", parameters)], ..tools() };
    let sampling = |sampling| ReplyOptions { sampling, ..tools() };
    for options in [
        tool("a\"b", json!({})),
        tool("f", json!({"type": "string"})),
        ReplyOptions { tools: [tools().tools, tools().tools].concat(), ..tools() },
        with_tools(ToolChoice::Named("missing".to_owned())),
        ReplyOptions { tools: Vec::new(), ..with_tools(ToolChoice::Required) },
        ReplyOptions { template_variables: [("messages".to_owned(), json!([]))].into_iter().collect(), ..tools() },
        ReplyOptions { stop: vec![String::new()], ..tools() },
        ReplyOptions { log_probabilities: Some(101), ..tools() },
        sampling(Sampling { grammar: Some("root ::= \"a\"".to_owned()), ..Sampling::default() }),
        sampling(Sampling { logit_bias: [(1 << 20, 1.0)].into(), ..Sampling::default() }),
        sampling(Sampling { logit_bias: [(5, f32::INFINITY)].into(), ..Sampling::default() }),
    ] {
        assert_fails!(responder.respond(&[question()], &options), Error::InvalidArgument(_));
    }
    assert_fails!(responder.respond(&[], &tools()), Error::InvalidArgument(_));
    for arguments in ["{".to_owned(), "[]".to_owned(), "{\"a\":".repeat(100_000)] {
        let mut calling = Message::new(Role::Assistant, "");
        calling.calls = vec![ToolCall { id: "1".to_owned(), name: "clock".to_owned(), arguments }];
        assert_fails!(responder.respond(&[question(), calling], &tools()), Error::InvalidArgument(_));
    }
}

#[test]
fn output_that_is_nested_too_deeply_is_an_error() {
    let options = ReplyOptions { schema: Some(json!({})), sampling: Sampling::greedy(), ..ReplyOptions::default() };
    let said = on_small_stack(|| model().say(&("[".repeat(600) + &"]".repeat(600)), 30, &[question()], &options));
    assert!(matches!(said.error, Some(Error::InvalidOutput(_))), "{:?}", said.error);
}
