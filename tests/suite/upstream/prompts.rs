//! Every template against an unpatched llama.cpp and against transformers.

use std::io::Write;
use std::process::{Command, Stdio};

use ggml_safe::{
    Message, Reasoning, ReplyOptions, Responder, ResponderOptions, Role, Sampling, Stop, ToolCall, ToolChoice,
};
use serde_json::{Value, json};

use super::{model_for, path_in, templates};
use crate::support::scripted::{Said, spell};
use crate::support::{printed, sized};
use crate::tools::{question, weather};

fn prompts_from(command: &mut Command, job: Value) -> Vec<Option<String>> {
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(job.to_string().as_bytes()).unwrap();
    serde_json::from_str(&printed(process.wait_with_output().unwrap())).unwrap()
}

fn responder_for(source: &str) -> Option<Responder> {
    model_for(source).load().responder(ResponderOptions { context: sized(12_288), template: None }).ok()
}

/// Without the start token, which llama.cpp adds as it tokenizes.
fn text_of(responder: &Responder, messages: &[Message], options: &ReplyOptions) -> Option<String> {
    let tokens = responder.prompt_for(messages, options).ok()?;
    let (llama, text) = (responder.context().model(), spell(responder.context().model(), &tokens[1..]));
    assert_eq!(llama.vocabulary().tokenize_prompt(&text).unwrap(), tokens, "the marks are not tokens in {text}");
    Some(text)
}

fn without_start(prompt: Option<String>) -> Option<String> {
    prompt.map(|prompt| prompt.strip_prefix("<s>").unwrap_or(&prompt).to_owned())
}

/// The start of each from where they differ.
fn difference(ours: &Option<String>, expected: &Option<String>) -> String {
    let same = ours
        .iter()
        .flat_map(|text| text.chars())
        .zip(expected.iter().flat_map(|text| text.chars()))
        .take_while(|(one, other)| one == other)
        .count();
    let rest = |text: &String| text.chars().skip(same.saturating_sub(20)).take(80).collect::<String>();
    format!("ours is {:?}, and theirs {:?}", ours.as_ref().map(rest), expected.as_ref().map(rest))
}

fn plain_conversation() -> Vec<Message> {
    let said = [
        (Role::System, "Be brief."),
        (Role::User, "Où est 你好?"),
        (Role::Assistant, "Here."),
        (Role::User, "Why \"so\" & <b>?"),
    ];
    said.map(|(role, content)| Message::new(role, content)).into()
}

#[test]
#[ignore = "make test-upstream"]
fn every_template_gives_the_prompt_of_the_unpatched_engine() {
    let (mut first, mut calling) = (Message::new(Role::Assistant, "Here."), Message::new(Role::Assistant, ""));
    (first.reasoning, calling.reasoning) = ("It is near.".to_owned(), "I should look.".to_owned());
    let arguments = r#"{"city": "Zürich", "days": 2}"#;
    calling.calls =
        vec![ToolCall { id: "abcde0001".to_owned(), name: "weather".to_owned(), arguments: arguments.to_owned() }];
    let mut messages = plain_conversation();
    messages[2] = first;
    messages.extend([calling, Message::tool_result("abcde0001", r#"{"sky": "clear"}"#)]);
    let described = json!([
        {"role": "system", "content": messages[0].content},
        {"role": "user", "content": messages[1].content},
        {"role": "assistant", "content": "Here.", "reasoning_content": "It is near."},
        {"role": "user", "content": messages[3].content},
        {"role": "assistant", "content": "", "reasoning_content": "I should look.", "tool_calls": [
            {"type": "function", "id": "abcde0001", "function": {"name": "weather", "arguments": arguments}},
        ]},
        {"role": "tool", "name": "weather", "tool_call_id": "abcde0001", "content": messages[5].content},
    ]);
    let tool = weather();
    let tools = json!([{"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters}}]);
    let cases = [(4, false, true), (4, false, false), (4, true, true), (6, true, true), (6, true, false)];

    let (mut faults, mut equal, mut refused) = (Vec::new(), 0, 0);
    for (name, source) in templates() {
        let requests = cases.map(|(length, has_tools, thinks)| {
            json!({"messages": described.as_array().unwrap()[..length], "tools": has_tools.then_some(&tools), "enable_thinking": thinks})
        });
        let expected = prompts_from(
            &mut Command::new(path_in("GGML_TURNS_TEST_PROMPTS")),
            json!({"template": source, "requests": requests}),
        );
        let responder = responder_for(&source);
        for (case @ (length, has_tools, thinks), expected) in
            cases.into_iter().zip(expected.into_iter().map(without_start))
        {
            let reasoning = if thinks { Reasoning::On } else { Reasoning::Off };
            let options =
                ReplyOptions { tools: Vec::from_iter(has_tools.then(weather)), reasoning, ..ReplyOptions::default() };
            match (responder.as_ref().and_then(|responder| text_of(responder, &messages[..length], &options)), expected)
            {
                (None, None) => refused += 1,
                (ours, expected) if ours == expected => equal += 1,
                // With no switch in the template, we end the reasoning ourselves.
                (Some(ours), Some(expected))
                    if !thinks && ours.strip_prefix(&expected).is_some_and(|added| added.len() < 60) =>
                {
                    equal += 1
                }
                (ours, expected) => faults.push(format!("{name} {case:?}: {}", difference(&ours, &expected))),
            }
        }
    }
    assert!(
        faults.is_empty() && (equal, refused) == (380, 30),
        "{equal} are equal, and both refuse {refused}\n{}",
        faults.join("\n")
    );
}

/// The templates whose plain prompt differs from that of transformers, and why.
const DIFFERENCES: &[(&str, &[&str])] = &[
    (
        "llama.cpp gives today's date, where these have a fixed one",
        &["meta-llama-Llama-3.1-8B-Instruct", "meta-llama-Llama-3.3-70B-Instruct"],
    ),
    (
        "they refuse a system message, which llama.cpp joins to the next one",
        &["google-gemma-2-2b-it", "google-translategemma-4b-it"],
    ),
    (
        "transformers fails where they go through a list of tools that was not given",
        &[
            "CohereForAI-c4ai-command-r-plus-tool_use",
            "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use",
            "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
            "fireworks-ai-llama-3-firefunction-v2",
        ],
    ),
    ("it refuses a reply with no reasoning, and llama.cpp gives it an empty one", &["IFM-K2-Horizon"]),
];

#[test]
#[ignore = "make test-upstream"]
fn plain_conversations_match_transformers_or_differ_for_a_known_reason() {
    let (templates, messages) = (templates(), plain_conversation());
    let job = json!({"templates": Vec::from_iter(templates.iter().map(|(_, source)| source)), "messages": messages});
    let expected = prompts_from(Command::new("python3").arg("tests/upstream/plain_prompts.py"), job);
    let mut faults = Vec::new();
    for ((name, source), expected) in templates.iter().zip(expected.into_iter().map(without_start)) {
        let ours = responder_for(source).and_then(|responder| text_of(&responder, &messages, &ReplyOptions::default()));
        if (ours != expected) != DIFFERENCES.iter().any(|(_, names)| names.contains(&&**name)) {
            faults.push(format!("{name}: {}", difference(&ours, &expected)));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// A model that picks tokens at random shows what the grammar alone enforces.
#[test]
#[ignore = "make test-upstream"]
fn every_template_enforces_schemas_and_goes_on_after_an_empty_reply() {
    let parameters = json!({
        "type": "object",
        "properties": {"unit": {"type": "string", "enum": ["cold", "warm"]}, "level": {"type": "number", "minimum": 0.5, "maximum": 0.75}},
        "required": ["unit", "level"],
    });
    let (mut faults, mut unenforced) = (Vec::new(), Vec::new());
    for (name, source) in templates() {
        let Some(mut responder) = responder_for(&source) else { continue };
        let sampling = Sampling { seed: Some(1), top_k: 0, ..Sampling::default() };
        let reasoning = if responder.abilities().always_reasons { Reasoning::Default } else { Reasoning::Off };
        let plain = ReplyOptions { sampling, max_tokens: Some(1000), reasoning, ..ReplyOptions::default() };
        let after_nothing = [question(), Message::new(Role::Assistant, ""), question(), question()];
        if let Err(error) = responder.prompt_for(&after_nothing, &plain) {
            faults.push(format!("{name} after an empty reply: {error}"));
        }
        let said = Said::by(
            &mut responder,
            &[question()],
            &ReplyOptions { schema: Some(parameters.clone()), ..plain.clone() },
        );
        if said.info.stop != Stop::End {
            faults.push(format!("{name} with a schema: {:?} {:?} {:?}", said.info.stop, said.error, said.message));
        }
        if responder.abilities().tools {
            let tools = vec![weather(), ggml_safe::Tool::new("set", "Sets it.", parameters.clone())];
            let said = Said::by(
                &mut responder,
                &[question()],
                &ReplyOptions { tools, tool_choice: ToolChoice::Named("set".to_owned()), ..plain },
            );
            if said.info.stop != Stop::ToolCalls {
                assert_eq!(said.calls(), [], "{name}");
                unenforced.push(name);
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    // llama.cpp's grammars for these leave the arguments free, or some text beside them.
    let only_checked = [
        "Kimi-K3",
        "LFM2-8B-A1B",
        "LFM2.5-8B-A1B",
        "LFM2.5-Instruct",
        "google-gemma-4-31B-it",
        "muse-glimmer",
        "muse-spark",
        "openbmb-MiniCPM5-1B",
    ];
    assert_eq!(unenforced, only_checked);
}
