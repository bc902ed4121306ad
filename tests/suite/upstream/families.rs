//! Scripted models that write as each family does, under that family's template.

use ggml_safe::{Message, Reasoning, ReplyOptions, Role, Stop, ToolChoice};
use serde_json::json;

use super::{model_for, source_of};
use crate::support::scripted::{Scripted, USER_DEFINED, spell};
use crate::tools::{question, with_tools};

/// A template, an answer of `Four.` and a call of the weather in Bern for 2 days, each with any reasoning as `SECRET`.
/// `CALL` stands for the call in JSON, and `ARGUMENTS` for its arguments.
const FAMILIES: &[(&str, &str, &str)] = &[
    (
        "openai-gpt-oss-120b",
        "<|channel|>analysis<|message|>SECRET<|end|><|start|>assistant<|channel|>final<|message|>Four.",
        "<|channel|>analysis<|message|>SECRET<|end|><|start|>assistant<|channel|>commentary to=functions.weather <|constrain|>json<|message|>ARGUMENTS",
    ),
    (
        "openai-gpt-oss-120b",
        "<|channel|>final<|message|>Four.",
        " to=functions.weather<|channel|>commentary json<|message|>ARGUMENTS",
    ),
    (
        "Qwen-Qwen3-0.6B",
        "<think>\nSECRET\n</think>\n\nFour.",
        "<think>\nSECRET\n</think>\n\n<tool_call>\nCALL\n</tool_call>",
    ),
    ("Qwen-Qwen2.5-7B-Instruct", "Four.", "<tool_call>\nCALL\n</tool_call>"),
    (
        "Qwen3.5-4B",
        "SECRET\n</think>\n\nFour.",
        "SECRET\n</think>\n\n<tool_call>\n<function=weather>\n<parameter=city>\nBern\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
    ),
    ("meta-llama-Llama-3.1-8B-Instruct", "Four.", r#"{"name": "weather", "parameters": ARGUMENTS}"#),
    (
        "mistralai-Mistral-Nemo-Instruct-2407",
        "Four.",
        r#"[TOOL_CALLS][{"name": "weather", "arguments": ARGUMENTS, "id": "abcdefghi"}]"#,
    ),
    (
        "mistralai-Ministral-3-14B-Reasoning-2512",
        "[THINK]SECRET[/THINK]Four.",
        "[THINK]SECRET[/THINK][TOOL_CALLS]weather[ARGS]ARGUMENTS",
    ),
    (
        "google-gemma-4-31B-it",
        "<|channel>thought\nSECRET<channel|>Four.",
        r#"<|channel>thought
SECRET<channel|><|tool_call>call:weather{city:<|"|>Bern<|"|>,days:2}<tool_call|>"#,
    ),
    (
        "deepseek-ai-DeepSeek-V3.2",
        "SECRET</think>Four.",
        "SECRET</think>\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"weather\">\n<｜DSML｜parameter name=\"city\" string=\"true\">Bern</｜DSML｜parameter>\n<｜DSML｜parameter name=\"days\" string=\"false\">2</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>",
    ),
    ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "SECRET\n</think>\n\nFour.", ""),
    (
        "GLM-4.7-Flash",
        "SECRET</think>Four.",
        "SECRET</think><tool_call>weather<arg_key>city</arg_key><arg_value>Bern</arg_value><arg_key>days</arg_key><arg_value>2</arg_value></tool_call>",
    ),
    (
        "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
        "<|START_THINKING|>SECRET<|END_THINKING|><|START_RESPONSE|>Four.<|END_RESPONSE|>",
        r#"<|START_THINKING|>SECRET<|END_THINKING|><|START_ACTION|>[{"tool_call_id": "0", "tool_name": "weather", "parameters": ARGUMENTS}]<|END_ACTION|>"#,
    ),
    (
        "Apertus-8B-Instruct",
        "<|inner_prefix|>SECRET<|inner_suffix|>Four.",
        r#"<|tools_prefix|>[{"weather": ARGUMENTS}]<|tools_suffix|>"#,
    ),
    (
        "ByteDance-Seed-OSS",
        "<seed:think>SECRET</seed:think>Four.",
        "<seed:think>SECRET</seed:think>\n<seed:tool_call>\n<function=weather>\n<parameter=city>Bern</parameter>\n<parameter=days>2</parameter>\n</function>\n</seed:tool_call>",
    ),
    (
        "MiniMax-M2",
        "SECRET\n</think>\n\nFour.",
        "SECRET\n</think>\n\n<minimax:tool_call>\n<invoke name=\"weather\">\n<parameter name=\"city\">Bern</parameter>\n<parameter name=\"days\">2</parameter>\n</invoke>\n</minimax:tool_call>",
    ),
    ("MiniMax-M3", "<mm:think>SECRET</mm:think>Four.", ""),
    ("ibm-granite-granite-4.0", "Four.", "<tool_call>\nCALL\n</tool_call>"),
    (
        "LFM2.5-8B-A1B",
        "<think>SECRET</think>Four.",
        r#"<think>SECRET</think><|tool_call_start|>[weather(city="Bern", days=2)]<|tool_call_end|>"#,
    ),
];

fn options_for(model: &Scripted) -> ReplyOptions {
    let abilities = model.responder().abilities().clone();
    let reasoning = if abilities.reasoning { Reasoning::On } else { Reasoning::Default };
    ReplyOptions {
        reasoning,
        max_tokens: Some(400),
        ..with_tools(if abilities.tools { ToolChoice::Auto } else { ToolChoice::None })
    }
}

#[test]
#[ignore = "make test-upstream"]
fn each_family_gives_its_text_reasoning_and_calls_wherever_the_tokens_are_cut_and_goes_on() {
    let mut faults = Vec::new();
    for (name, answer, calling) in FAMILIES {
        let calling = calling.replace("CALL\n", "{\"name\": \"weather\", \"arguments\": ARGUMENTS}\n");
        let calling = calling.replace("ARGUMENTS", r#"{"city": "Bern", "days": 2}"#);
        let source = source_of(name);
        let models = [model_for(&source).with_tokens(USER_DEFINED, ["<think>", "</think>"]), Scripted::new(&source)];
        let options = options_for(&models[0]);
        for (model, longest) in
            [(&models[0], 0), (&models[0], 3), (&models[0], 7), (&models[1], 1), (&models[1], 4), (&models[1], 12)]
        {
            let mut messages = vec![question()];
            for output in [&*calling, answer].into_iter().filter(|output| !output.is_empty()) {
                let said = model.say(output, longest, &messages, &options);
                let (text, calls, stop) = if output == *answer {
                    ("Four.", vec![], Stop::End)
                } else {
                    ("", vec![("weather", json!({"city": "Bern", "days": 2}))], Stop::ToolCalls)
                };
                let reasoning = if output.contains("SECRET") { "SECRET" } else { "" };
                if (&*said.message.content, &*said.info.reasoning, said.calls(), said.info.stop)
                    != (text, reasoning, calls, stop)
                {
                    faults.push(format!(
                        "{name} in pieces of {longest}: {:?} {:?} {:?}",
                        said.info.stop, said.error, said.message
                    ));
                }
                let results: Vec<_> =
                    said.message.calls.iter().map(|call| Message::tool_result(&call.id, "Snow")).collect();
                messages.extend([said.message].into_iter().chain(results));
            }
            messages.push(Message::new(Role::User, "And now?"));
            let responder = model.responder();
            let next = spell(responder.context().model(), &responder.prompt_for(&messages, &options).unwrap());
            assert!(
                next.contains("Four.") && next.contains("And now?") && (calling.is_empty() || next.contains("Snow")),
                "{name}: {next} {faults:?}"
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "make test-upstream"]
fn a_format_with_no_trigger_still_steers_its_arguments_and_keeps_text_with_braces() {
    let model = model_for(&source_of("meta-llama-Llama-3.1-8B-Instruct"));
    let say = |output| model.say(output, 1, &[question()], &options_for(&model));
    let steered = say(r#"{"name": "weather", "parameters": {"city": "Bern", "days": 9}}"#);
    assert!(steered.calls()[0].1["days"].as_i64().is_some_and(|days| days <= 7), "{steered:?}");
    assert_eq!(say("Write {x} or {y}.").message.content, "Write {x} or {y}.");
}

#[test]
#[ignore = "make test-upstream"]
fn reasoning_is_turned_off_where_the_template_has_no_switch() {
    for (name, answer) in [
        ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "\n\nFour."),
        ("MiniMax-M2", "\n\nFour."),
        ("openai-gpt-oss-120b", "<|start|>assistant<|channel|>final<|message|>Four."),
    ] {
        let options = ReplyOptions { reasoning: Reasoning::Off, ..with_tools(ToolChoice::None) };
        let said = model_for(&source_of(name)).say(answer, 2, &[question()], &options);
        assert_eq!((&*said.message.reasoning, &*said.message.content), ("", "Four."), "{name}");
    }
}
