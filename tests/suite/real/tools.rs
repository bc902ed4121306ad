//! Tools and schemas on a trained model.

use ggml_safe::{ChatOptions, Message, Sampling, Stop, ToolChoice};
use serde_json::{Value, json};

use crate::support::{gpu, load_llama, sized};

#[test]
fn a_trained_model_calls_a_tool_and_answers_from_its_result() {
    // The model's own template has no tools.
    let template = Some(include_str!("../../data/templates/tools.jinja").to_owned());
    let options = ChatOptions {
        context: sized(1024),
        template,
        sampling: Sampling::greedy(),
        max_tokens: Some(60),
        ..ChatOptions::default()
    };
    let mut chat = load_llama(&gpu(), super::llm()).chat(options).unwrap();
    (chat.options_mut().tools, chat.options_mut().tool_choice) =
        (vec![crate::tools::weather()], ToolChoice::Named("weather".to_owned()));
    let calls = chat.reply("What is the weather in Paris?").unwrap().finish().unwrap().calls;
    assert_eq!(chat.last_reply().unwrap().stop, Stop::ToolCalls);
    assert_eq!(serde_json::from_str::<Value>(&calls[0].arguments).unwrap()["city"], json!("Paris"));

    chat.options_mut().tool_choice = ToolChoice::None;
    let answer = chat
        .send([Message::tool_result(&calls[0].id, "It is 37 degrees and sunny in Paris.")])
        .unwrap()
        .text()
        .unwrap();
    assert!(answer.contains("37"), "{answer}");
}
