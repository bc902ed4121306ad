//! Reasoning that llama.cpp's analysis of a template misses. Its tags are read off the template's own output.

use serde_json::{Value, json};

use super::search::unfinished_length;
use super::template::Template;

#[derive(Clone, Debug)]
pub(super) struct ReasoningTags {
    /// Empty if the prompt opens the reasoning.
    pub start: String,
    pub end: String,
}

impl ReasoningTags {
    /// For a prompt that ends with a tag such as `<name>`. One that earlier turns have too only names the speaker.
    pub fn opened_by(prompt: &str) -> Option<Self> {
        let (before, name) = prompt.trim_end().strip_suffix('>')?.rsplit_once('<')?;
        let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || ":_-".contains(letter));
        (is_name && !before.contains(&format!("<{name}>")))
            .then(|| Self { start: String::new(), end: format!("</{name}>") })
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
        let (start, rest) = reasoned.strip_prefix(plain.split_once("probe-answer")?.0)?.split_once("probe-thought")?;
        let (start, end) = (start.trim(), rest.split_once("probe-answer")?.0.trim());
        (!start.is_empty() && !end.is_empty()).then(|| Self { start: start.to_owned(), end: end.to_owned() })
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
