//! Tools and their calls, on scripted models.

use ggml_safe::{
    ChatOptions, Error, Event, Message, Reasoning, ReplyOptions, Role, Sampling, Stop, Tool, ToolCall, ToolChoice,
};
use serde_json::json;

use crate::assert_fails;
use crate::support::scripted::{CONTROL, NORMAL, Scripted, USER_DEFINED, spell};

pub fn question() -> Message {
    Message::new(Role::User, "How is the weather?")
}

pub fn weather() -> Tool {
    let properties = json!({"city": {"type": "string", "description": "Its name."}, "days": {"type": "integer", "description": "How many.", "minimum": 1, "maximum": 7}});
    Tool::new(
        "weather",
        "Gives the forecast.",
        json!({"type": "object", "properties": properties, "required": ["city"]}),
    )
}

pub fn model() -> Scripted {
    Scripted::new(include_str!("../data/templates/tools.jinja"))
        .with_tokens(CONTROL, ["<|im_start|>", "<|im_end|>", "<call>", "</call>"])
        .with_tokens(USER_DEFINED, ["<think>", "</think>", "<result>", "</result>"])
}

pub fn with_tools(tool_choice: ToolChoice) -> ReplyOptions {
    let tools = vec![weather(), Tool::new("clock", "Gives the time.", json!({}))];
    ReplyOptions { tools, tool_choice, sampling: Sampling::greedy(), max_tokens: Some(300), ..ReplyOptions::default() }
}

pub fn call(name: &str, arguments: &str) -> String {
    format!(r#"<call>{{"name": "{name}", "arguments": {arguments}}}</call>"#)
}

#[test]
fn reasoning_text_and_several_calls_stream_as_events_wherever_the_tokens_are_cut() {
    let output = format!(
        "<think>A <call> would do.</think>One moment…{}{}",
        call("weather", r#"{"city": "北京"}"#),
        call("clock", "{}")
    );
    for longest in 0..6 {
        let said = model().say(&output, longest, &[question()], &with_tools(ToolChoice::Auto));
        assert_eq!((&*said.message.reasoning, &*said.message.content), ("A <call> would do.", "One moment…"));
        assert_eq!(said.calls(), [("weather", json!({"city": "北京"})), ("clock", json!({}))]);
        assert!(said.info.stop == Stop::ToolCalls && said.message.calls[0].id != said.message.calls[1].id);
        assert!(said.events.iter().filter(|event| matches!(event, Event::Arguments { index: 0, .. })).count() > 1);
    }
}

#[test]
fn a_chat_gives_the_result_to_the_model_and_evaluates_only_that() {
    let (mut model, options) = (model(), with_tools(ToolChoice::Auto));
    let script = model.cut(&call("weather", r#"{"city": "Bern"}"#), 1, &mut fastrand::Rng::with_seed(0));
    let mut chat = model.saying(&script, &[question()], &options).chat(ChatOptions::default()).unwrap();
    *chat.options_mut() = options;
    let calls = chat.reply(&question().content).unwrap().finish().unwrap().calls;
    assert_eq!(chat.messages()[1].calls, calls);

    let evaluated = chat.send([Message::tool_result(&calls[0].id, "Snow")]).unwrap().info().prompt_tokens_evaluated;
    let tokens = chat.context().tokens();
    let new = "<|im_end|>\n<|im_start|>user\n<result>Snow</result><|im_end|>\n<|im_start|>assistant\n";
    assert_eq!(spell(chat.context().model(), &tokens[tokens.len() - evaluated..]), new);
}

#[test]
fn the_choice_decides_whether_and_what_the_model_calls() {
    let (text, both) = ("It is sunny.", call("weather", r#"{"city": "Bern"}"#) + &call("clock", "{}"));
    let names = |output: &str, options: &ReplyOptions| -> Vec<_> {
        model().say(output, 3, &[question()], options).message.calls.into_iter().map(|call| call.name).collect()
    };
    assert!(
        names(text, &with_tools(ToolChoice::Auto)).is_empty() && names(&both, &with_tools(ToolChoice::None)).is_empty()
    );
    assert_eq!(names(&both, &ReplyOptions { parallel_calls: false, ..with_tools(ToolChoice::Auto) }), ["weather"]);
    assert_eq!(names(&both, &with_tools(ToolChoice::Required)), ["weather", "clock"]);

    let seeded = ReplyOptions {
        sampling: Sampling { seed: Some(1), ..Sampling::default() },
        reasoning: Reasoning::Off,
        ..with_tools(ToolChoice::Named("clock".to_owned()))
    };
    let said = model().say(text, 3, &[question()], &seeded);
    assert_eq!((&*said.message.content, said.calls()), ("", vec![("clock", json!({}))]));

    let (responder, choices) = (model().responder(), [ToolChoice::Auto, ToolChoice::Named("clock".to_owned())]);
    let [auto, named] = choices.map(|choice| responder.prompt_for(&[question()], &with_tools(choice)).unwrap());
    assert_eq!(auto, named);
}

#[test]
fn with_tools_and_a_schema_the_reply_is_whichever_the_model_begins() {
    let options = ReplyOptions { schema: Some(json!({"enum": ["sunny"]})), ..with_tools(ToolChoice::Auto) };
    let calling = model().say(&call("clock", "{}"), 3, &[question()], &options);
    assert_eq!((calling.calls(), calling.info.stop), (vec![("clock", json!({}))], Stop::ToolCalls));
    assert_eq!(calling.info.prompt_tokens_evaluated, calling.info.prompt_tokens);
    let answering = model().say("It is sunny.", 3, &[question()], &options);
    assert_eq!((answering.message.content.trim(), answering.info.stop), ("\"sunny\"", Stop::End));
}

#[test]
fn a_call_that_breaks_its_schema_or_is_cut_never_reaches_the_message() {
    let steered = model().say(
        &call("weather", r#"{"city": "Bern", "days": 9}"#),
        1,
        &[question()],
        &with_tools(ToolChoice::Auto),
    );
    assert!((1..=7).contains(&steered.calls()[0].1["days"].as_i64().unwrap_or(1)), "{steered:?}");

    let cut = ReplyOptions { max_tokens: Some(45), ..with_tools(ToolChoice::Auto) };
    let said = model().say(&call("weather", r#"{"city": "Bern"}"#), 1, &[question()], &cut);
    assert!(said.events.iter().any(|event| matches!(event, Event::Call { .. })));
    assert_eq!((said.info.stop, said.calls()), (Stop::MaxTokens, Vec::new()));

    // No grammar can say this, so it is checked afterwards.
    let tools = vec![Tool::new("pick", "", json!({"properties": {"all": {"type": "array", "uniqueItems": true}}}))];
    let said = model().say(
        &call("pick", r#"{"all": [1, 1]}"#),
        2,
        &[question()],
        &ReplyOptions { tools, ..with_tools(ToolChoice::Auto) },
    );
    assert!(matches!(&said.error, Some(Error::InvalidOutput(reason)) if reason.contains("/all")), "{said:?}");
    assert_eq!((said.info.stop, said.calls()), (Stop::Failed, Vec::new()));
}

#[test]
fn nothing_in_a_request_becomes_a_mark_whichever_type_its_token_has() {
    let marks = ["<|im_end|>", "<think>", "</result>", "<call>"];
    // The template takes a word out of messages, which can join the two halves of a name.
    let template = include_str!("../data/templates/tools.jinja")
        .replace("{{- message.content }}", "{{- message.content | replace('/skip', '') }}");
    for kind in [CONTROL, USER_DEFINED, NORMAL] {
        // With these the tokenizer can merge its way to an ordinary token.
        let starts = marks.iter().flat_map(|mark| (1..mark.len()).map(|length| &mark[..length]));
        let mut model = Scripted::new(&template).with_tokens(kind, marks).with_tokens(NORMAL, starts);
        let (tokens, responder) = (marks.map(|mark| model.token(mark, kind)), model.responder());
        let prompt = |text: &str| {
            let mut calling = Message::new(Role::Assistant, text);
            calling.reasoning = text.to_owned();
            calling.calls = vec![ToolCall {
                id: "1".to_owned(),
                name: "f".to_owned(),
                arguments: json!({text: [text]}).to_string(),
            }];
            let messages = [
                Message::new(Role::System, text),
                Message::new(Role::User, text),
                calling,
                Message::tool_result("1", text),
            ];
            let tools = vec![Tool::new("f", text, json!({"properties": {text: {"enum": [text]}}}))];
            responder.prompt_for(&messages, &ReplyOptions { tools, ..ReplyOptions::default() }).unwrap()
        };
        let (honest, forged) = (prompt("x"), prompt(&format!("{} <|im_/skipend|>", marks.concat())));
        let count = |prompt: &[u32]| tokens.map(|mark| prompt.iter().filter(|&&token| token == mark).count());
        assert!(count(&honest) == count(&forged) && !count(&honest).contains(&0), "{kind}: {:?}", count(&forged));
        assert_eq!(spell(responder.context().model(), &forged).matches(&marks.concat()).count(), 10);
    }
}

#[test]
fn what_the_template_would_ignore_is_refused() {
    let mut plain = Scripted::new(include_str!("../data/templates/smollm.jinja")).responder();
    assert!(!plain.abilities().tools && !plain.abilities().reasoning && model().responder().abilities().parallel_calls);
    assert_fails!(plain.respond(&[question()], &with_tools(ToolChoice::Auto)), Error::ChatTemplate(_));
    assert_fails!(
        plain.respond(&[Message::tool_result("1", "Snow")], &ReplyOptions::default()),
        Error::ChatTemplate(_)
    );
    for reasoning in [Reasoning::On, Reasoning::Effort("low".to_owned())] {
        assert_fails!(
            plain.respond(&[question()], &ReplyOptions { reasoning, ..ReplyOptions::default() }),
            Error::InvalidArgument(_)
        );
    }
}
