//! Turns messages into tokens. Only the template's own text can give control tokens.

use aho_corasick::{AhoCorasick, MatchKind};
use ggml_sys as sys;

use super::template::{Template, unusable};
use super::{ChatOptions, Message};
use crate::{Llama, Result, Token, Vocabulary, native};

/// Unicode keeps these two for a program's private use. Between them stands a character's number.
const ESCAPE: (char, char) = ('\u{FDD0}', '\u{FDD1}');

#[derive(Debug)]
pub(super) struct Prompter {
    template: Template,
    control_names: AhoCorasick,
    control_tokens: Vec<Token>,
}

pub(super) struct Prompt {
    pub text: String,
    pub tokens: Vec<Token>,
}

impl Prompter {
    pub fn new(model: &Llama, options: &ChatOptions) -> Result<Self> {
        let vocabulary = model.vocabulary();
        vocabulary.require_tokenizer()?;
        // SAFETY: the model is alive, and returns null or a C string of its own.
        let own = || unsafe { native::string(sys::llama_model_chat_template(model.as_ptr(), std::ptr::null())) };
        let source = options.template.clone().unwrap_or_else(own);
        if source.trim().is_empty() {
            return Err(unusable(format!("{} has none", model.path().display())));
        }

        let name = |token| vocabulary.bytes_as(token, true).map(|name| String::from_utf8_lossy(&name).into_owned());
        let (bos, eos, _) = vocabulary.delimiters();
        let [bos, eos] = [bos, eos].map(|token| token.map_or(Ok(String::new()), name));
        let mut controls =
            vocabulary.control_tokens().map(|token| Ok((token, name(token)?))).collect::<Result<Vec<_>>>()?;
        controls.retain(|(_, name)| !name.is_empty());
        let (control_tokens, names): (_, Vec<_>) = controls.into_iter().unzip();
        let control_names =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(names).map_err(unusable)?;
        Ok(Self { template: Template::new(&source, &bos?, &eos?, options.reasoning)?, control_names, control_tokens })
    }

    pub fn prompt<'a>(
        &self,
        vocabulary: Vocabulary<'_>,
        messages: impl Iterator<Item = &'a Message>,
    ) -> Result<Prompt> {
        let text = self
            .template
            .render(messages.map(|message| Message::new(message.role, self.escape(&message.content))).collect())?;
        let mut tokens = Vec::new();
        let mut rest = &text[..];
        while !rest.is_empty() {
            let (mut plain, mut control) = (std::mem::take(&mut rest), None);
            if let Some(found) = self.control_names.find(plain) {
                let token = self.control_tokens[found.pattern()];
                let (strips_before, strips_after) = vocabulary.strips(token);
                let (before, after) = (&plain[..found.start()], &plain[found.end()..]);
                plain = if strips_before { before.trim_ascii_end() } else { before };
                rest = if strips_after { after.trim_ascii_start() } else { after };
                control = Some(token);
            }
            tokens.extend(vocabulary.tokenize(&unescape(plain))?.into_iter().chain(control));
        }
        if let (Some(bos), _, true) = vocabulary.delimiters()
            && tokens.first() != Some(&bos)
        {
            tokens.insert(0, bos);
        }
        Ok(Prompt { text, tokens })
    }

    /// Hides the first character of each control token's name.
    fn escape(&self, mut text: &str) -> String {
        let mut escaped = String::with_capacity(text.len());
        while !text.is_empty() {
            let name_start = self.control_names.find(text).map_or(text.len(), |found| found.start());
            for (index, letter) in text.char_indices().take_while(|(index, _)| *index <= name_start) {
                if index == name_start || letter == ESCAPE.0 {
                    escaped += &format!("{}{}{}", ESCAPE.0, u32::from(letter), ESCAPE.1);
                } else {
                    escaped.push(letter);
                }
            }
            let mut after = text[name_start..].chars();
            after.next();
            text = after.as_str();
        }
        escaped
    }
}

fn unescape(text: &str) -> String {
    let mut parts = text.split(ESCAPE.0);
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (number, rest) = part.split_once(ESCAPE.1).unwrap_or(("", part));
        plain.extend(number.parse().ok().and_then(char::from_u32));
        plain += rest;
    }
    plain
}
