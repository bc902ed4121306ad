//! The options of one reply, and its text, on scripted models.

use ggml_safe::{Event, Reasoning, ReplyOptions, Sampling, Stop};

use crate::support::scripted::{CONTROL, Scripted, spell};
use crate::tools::{model, question};

const TURNS: &str = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}";

fn greedy() -> ReplyOptions {
    ReplyOptions { sampling: Sampling::greedy(), ..ReplyOptions::default() }
}

fn prompt_end(template: &str, reasoning: Reasoning) -> String {
    let responder = Scripted::new(&format!("{TURNS}{template}")).responder();
    let tokens = responder.prompt_for(&[question()], &ReplyOptions { reasoning, ..greedy() }).unwrap();
    spell(responder.context().model(), &tokens).split_once("?\n").unwrap().1.to_owned()
}

#[test]
fn a_stop_string_ends_the_text_before_it_and_not_the_reasoning() {
    let options = ReplyOptions { stop: ["END", "。!"].map(String::from).into(), ..greedy() };
    for (output, text, stop) in [
        ("<think>The END?</think>ENOUGH。 EEND more", "ENOUGH。 E", Stop::StopString),
        ("a。!END", "a", Stop::StopString),
        ("nearly EN", "nearly EN", Stop::End),
    ] {
        for longest in 0..5 {
            let said = model().say(output, longest, &[question()], &options);
            assert_eq!((&*said.message.content, said.info.stop), (text, stop));
        }
    }
}

#[test]
fn a_long_reply_is_whole_although_it_is_not_parsed_at_every_token() {
    let (reasoning, text) = ("because, ".repeat(200) + "so", "word ".repeat(300));
    let said = model().say(
        &format!("<think>{reasoning}</think>{text}END more"),
        40,
        &[question()],
        &ReplyOptions { stop: vec!["END".to_owned()], ..greedy() },
    );
    assert_eq!((said.message.reasoning, said.message.content), (reasoning, text));
}

#[test]
fn text_that_only_looks_like_the_start_of_a_mark_is_kept_and_other_control_tokens_are_not() {
    for (output, text) in
        [("<th", "<th"), ("<thing> or <b>", "<thing> or <b>"), ("Four<pad>.", "Four."), ("<think></think>", "")]
    {
        assert_eq!(
            model().with_tokens(CONTROL, ["<pad>"]).say(output, 2, &[question()], &greedy()).message.content,
            text
        );
    }
}

#[test]
fn reasoning_follows_the_template_unless_it_is_asked_for() {
    let switch = |test: &str| {
        format!(
            "{{% if add_generation_prompt %}}assistant: {{% if {test} %}}<r>{{% else %}}<r></r>{{% endif %}}{{% endif %}}"
        )
    };
    let (off_by_default, on_by_default) = (switch("enable_thinking"), switch("enable_thinking is not false"));
    assert_eq!(prompt_end(&off_by_default, Reasoning::Default), "assistant: <r></r>");
    assert_eq!(prompt_end(&off_by_default, Reasoning::On), "assistant: <r>");
    assert_eq!(prompt_end(&on_by_default, Reasoning::Default), "assistant: <r>");
    assert_eq!(prompt_end(&on_by_default, Reasoning::Off), "assistant: <r></r>");
    assert_eq!(prompt_end("{{ reasoning_effort | default('medium') }}", Reasoning::Effort("high".to_owned())), "high");
}

#[test]
fn a_template_that_always_opens_the_reasoning_is_read_and_can_be_turned_off() {
    let opens = "assistant: <plan>";
    assert_eq!(prompt_end(opens, Reasoning::Off), "assistant: <plan></plan>");
    for longest in 0..4 {
        let said =
            Scripted::new(&format!("{TURNS}{opens}")).say("SECRET</plan>\nFour.", longest, &[question()], &greedy());
        assert_eq!((&*said.message.reasoning, &*said.message.content), ("SECRET", "Four."));
    }
}

#[test]
fn log_probabilities_are_those_of_the_logits() {
    let mut responder = crate::support::load_llama(&crate::support::gpu(), crate::support::synthetic("llama-toy"))
        .responder(Default::default())
        .unwrap();
    let options = ReplyOptions { log_probabilities: Some(3), max_tokens: Some(1), ..greedy() };
    let events: Vec<_> = responder.respond(&[question()], &options).unwrap().events().map(Result::unwrap).collect();
    let [Event::Token { chosen, alternatives }, Event::Text(text)] = &events[..] else { panic!("{events:?}") };
    assert!(alternatives.len() == 3 && alternatives[0] == *chosen && chosen.bytes == text.as_bytes());

    let logits = responder.context().logits().unwrap();
    let total: f32 = logits.iter().map(|logit| logit.exp()).sum();
    for alternative in alternatives {
        assert!((alternative.value - (logits[alternative.token as usize].exp() / total).ln()).abs() < 1e-4);
    }
}
