//! Reasoning that llama.cpp's analysis of a template misses. Its tags are read off the template's own output.

use serde_json::{Value, json};

use super::search::unfinished_length;
use super::template::Template;

#[derive(Clone, Debug)]
pub(super) struct ReasoningTags {
    /// Empty if the prompt opens the reasoning.
    pub start: String,
    pub end: String,
    /// What begins every answer. llama.cpp's parser leaves it in the text if there are tools.
    pub answer_start: String,
}

impl ReasoningTags {
    /// For a prompt that ends with a tag such as `<name>`. One that earlier turns have too only names the speaker.
    pub fn opened_by(prompt: &str) -> Option<Self> {
        let (before, name) = prompt.trim_end().strip_suffix('>')?.rsplit_once('<')?;
        let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || ":_-".contains(letter));
        (is_name && !before.contains(&format!("<{name}>"))).then(|| Self {
            start: String::new(),
            end: format!("</{name}>"),
            answer_start: String::new(),
        })
    }

    /// For a template that takes reasoning only as a block of a message's content.
    pub fn around_a_block(template: &Template) -> Option<Self> {
        let (thought, answer) =
            (json!({"type": "thoughts", "text": "probe-thought"}), json!({"type": "response", "text": "probe-answer"}));
        let run = |blocks: &[&Value]| {
            let messages =
                json!([{"role": "user", "content": "q"}, {"role": "assistant", "content": {"blocks": blocks}}]);
            template.run(&json!({"messages": messages, "bos_token": "", "eos_token": ""})).ok()
        };
        let (plain, reasoned) = (run(&[&answer])?, run(&[&thought, &answer])?);
        Self::in_reply(reasoned.strip_prefix(plain.split_once("probe-answer")?.0)?)
    }

    /// For a template that takes reasoning from a field that llama.cpp does not fill.
    pub fn around_a_field(template: &Template) -> Option<Self> {
        let question = json!({"role": "user", "content": "q"});
        let reply = |reasoning: &str| json!({"role": "assistant", "reasoning": reasoning, "content": "probe-answer"});
        let run = |messages: &[&Value], is_asking: bool| {
            let variables =
                json!({"messages": messages, "add_generation_prompt": is_asking, "bos_token": "", "eos_token": ""});
            template.run(&variables).ok()
        };
        let prompt = run(&[&question], true)?;
        let written = |reasoning| Some(run(&[&question, &reply(reasoning)], false)?.strip_prefix(&prompt)?.to_owned());
        let plain = written("")?;
        let tags = Self::in_reply(&format!("{}probe-answer", written("probe-thought")?.strip_suffix(&plain)?))?;
        Some(Self { answer_start: plain.split_once("probe-answer")?.0.trim().to_owned(), ..tags })
    }

    fn in_reply(reply: &str) -> Option<Self> {
        let (start, rest) = reply.split_once("probe-thought")?;
        let (start, end) = (start.trim(), rest.split_once("probe-answer")?.0.trim());
        (!start.is_empty() && !end.is_empty()).then(|| Self {
            start: start.to_owned(),
            end: end.to_owned(),
            answer_start: String::new(),
        })
    }

    /// The reasoning in an output, and the rest. Of a partial output, what could become a tag is in neither.
    pub fn split<'a>(&self, output: &'a str, is_partial: bool) -> (&'a str, &'a str) {
        let Some(inside) = output.trim_start().strip_prefix(&self.start) else {
            return ("", if is_partial && self.start.starts_with(output.trim_start()) { "" } else { output });
        };
        let held = if is_partial { unfinished_length(inside, std::slice::from_ref(&self.end)) } else { 0 };
        inside.split_once(&self.end).unwrap_or((&inside[..inside.len() - held], ""))
    }
}
