//! Ordinary requests that some templates would refuse, cut or leave out.

use ggml_safe::{ChatOptions, Message, Reasoning, ReplyOptions, Role, Sampling, Stop, Tool, ToolCall, ToolChoice};
use serde_json::{Value, json};

use super::{model_for, source_of, templates};
use crate::support::scripted::{CONTROL, Said, spell};
use crate::support::sized;
use crate::tools::{question, with_tools};

fn calling() -> Message {
    let mut message = Message::new(Role::Assistant, "");
    let arguments = r#"{"city": "Bern"}"#.to_owned();
    message.calls.push(ToolCall { id: "call_of_any_length".to_owned(), name: "weather".to_owned(), arguments });
    message
}

fn with_tool(schema: &Value) -> ReplyOptions {
    ReplyOptions { tools: vec![Tool::new("f", "Does </s> it.", schema.clone())], ..with_tools(ToolChoice::Auto) }
}

fn say(template: &str, output: &str, options: &ReplyOptions) -> Said {
    model_for(&source_of(template)).say(output, 2, &[question()], options)
}

#[test]
#[ignore = "make test-upstream"]
fn every_template_shows_all_instructions_and_goes_on_after_a_call_that_was_declined() {
    let [first, second, later] = ["FIRST", "SECOND", "LATER"].map(|text| Message::new(Role::System, text));
    let (answer, next) = (Message::new(Role::Assistant, "Fine."), Message::new(Role::User, "NEXT"));
    let result = Message::tool_result("call_of_any_length", "SNOW");
    for (name, source) in templates().into_iter().filter(|(name, _)| !name.contains("tts")) {
        let responder = model_for(&source).responder();
        let shows = |messages: &[&Message], options: &ReplyOptions, texts: &[&str]| {
            let prompt = responder.prompt_for(&Vec::from_iter(messages.iter().copied().cloned()), options);
            let prompt = spell(responder.context().model(), &prompt.unwrap_or_else(|error| panic!("{name}: {error}")));
            assert!(texts.iter().all(|text| prompt.contains(text)) && !prompt.contains("fdd0"), "{name}: {prompt}");
        };
        let instructed = [&first, &second, &question(), &answer, &later, &next];
        shows(&instructed, &ReplyOptions::default(), &["FIRST", "SECOND", "LATER", "NEXT"]);
        shows(&[&first, &answer, &next], &ReplyOptions::default(), &["FIRST", "Fine.", "NEXT"]);
        // Under llama.cpp's Jinja, that template cannot describe any array.
        if responder.abilities().tools && !name.contains("command-r-plus") {
            let properties = json!({
                "pair": {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "boolean"}]},
                "name": {"type": ["string", "null"]}, "age": {"anyOf": [{"type": "integer"}, {"type": "null"}]}, "any": {},
            });
            let options = with_tool(&json!({"type": "object", "properties": properties}));
            shows(&[&question(), &calling(), &next], &options, &["NEXT"]);
            shows(&[&question(), &calling(), &result, &next], &options, &["NEXT"]);
        }
    }
}

#[test]
#[ignore = "make test-upstream"]
fn a_template_that_pairs_all_messages_still_holds_a_long_conversation() {
    let turn = [question(), Message::new(Role::Assistant, "Fine.")];
    let history = |messages| Vec::from_iter(turn.iter().cloned().cycle().take(messages));
    let model = model_for(&source_of("google-gemma-4-31B-it"));
    model.responder().prompt_for(&history(401), &ReplyOptions::default()).unwrap();

    let mut chat = model.load().chat(ChatOptions { context: sized(1024), ..ChatOptions::default() }).unwrap();
    chat.set_messages(history(1400));
    assert!(chat.reply("Hi").unwrap().info().dropped_messages > 1300);
}

#[test]
#[ignore = "make test-upstream"]
fn arguments_in_tags_keep_their_lines_and_follow_their_schema() {
    let call = |arguments: &[(&str, &str)]| {
        let tags = arguments.iter().map(|(name, value)| format!("<parameter={name}>\n{value}\n</parameter>\n"));
        format!("<tool_call>\n<function=f>\n{}</function>\n</tool_call>", String::from_iter(tags))
    };
    let properties = json!({"body": {"type": "string", "minLength": 1}, "day": {"type": "string", "format": "date"}});
    let letter = with_tool(&json!({"properties": properties, "required": ["body", "day"]}));
    let body = "Dear Ann,\n\n<b>see</b> you.";
    let said = say("Qwen3-Coder", &call(&[("body", body), ("day", "2027-01-02")]), &letter);
    assert_eq!(said.calls(), [("f", json!({"body": body, "day": "2027-01-02"}))]);
    let said = say("Qwen3-Coder", &call(&[("body", body), ("day", "2027-01-0x")]), &letter);
    assert_eq!(said.calls(), [("f", json!({"body": body, "day": "2027-01-01"}))]);

    let properties = json!({"hours": {"type": "integer"}, "minutes": {"type": "integer"}});
    let timer = json!({"properties": properties, "anyOf": [{"required": ["hours"]}, {"required": ["minutes"]}]});
    assert_eq!(
        say("Qwen3-Coder", &call(&[("minutes", "5")]), &with_tool(&timer)).calls(),
        [("f", json!({"minutes": 5}))]
    );
    let spaced = "</think><tool_call>f<arg_key>hours</arg_key><arg_value>2</arg_value>\n</tool_call>";
    assert_eq!(say("GLM-4.7-Flash", spaced, &with_tool(&timer)).calls(), [("f", json!({"hours": 2}))]);
}

#[test]
#[ignore = "make test-upstream"]
fn reasoning_stays_out_of_the_answer_and_a_grammar_out_of_the_reasoning() {
    let greedy = ReplyOptions { sampling: Sampling::greedy(), max_tokens: Some(99), ..ReplyOptions::default() };
    // With this token, llama.cpp knows that `<|end|>` does not end Solar's reply.
    let solar = model_for(&source_of("upstage-Solar-Open-100B")).with_tokens(CONTROL, ["<|flush|>"]);
    let off = ReplyOptions { reasoning: Reasoning::Off, ..greedy.clone() };
    let thought = "<|think|>SECRET<|end|><|begin|>assistant";
    for (thought, options) in [(thought, &greedy), (thought, &with_tools(ToolChoice::Auto)), ("", &greedy), ("", &off)]
    {
        let said = solar.say(&format!("{thought}<|content|>Four."), 2, &[question()], options).message;
        assert_eq!((said.reasoning == "SECRET", &*said.content), (!thought.is_empty(), "Four."));
    }

    let sampling = Sampling { grammar: Some(r#"root ::= "yes" | "no""#.to_owned()), ..Sampling::greedy() };
    for name in ["Qwen3.5-4B", "deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "openai-gpt-oss-120b"] {
        let said = say(name, "yes", &ReplyOptions { sampling: sampling.clone(), ..greedy.clone() });
        assert_eq!((&*said.message.content, said.info.stop), ("yes", Stop::End), "{name}");
    }
}
