//! The tokens that have a meaning in a template. Only the template's own text can give them.
//!
//! A mark's name in a request is disguised on its way through the template. Afterwards the remaining names become
//! tokens, and the disguise is taken off the text between them.

use aho_corasick::{AhoCorasick, Input, MatchKind};
use serde_json::Value;

use super::template::{Part, unusable};
use crate::{Llama, Result, Token};

/// Unicode keeps these two for a program's private use. Between them stands a character's number.
const ESCAPE: (char, char) = ('\u{FDD0}', '\u{FDD1}');
/// How they begin where a template writes JSON in ASCII.
const ASCII_ESCAPE: &str = r"\ufdd";
/// Text that a template can see, and that gives no tokens.
pub(super) const NOTHING: &str = "\u{FDD0}\u{FDD1}";

#[derive(Debug)]
pub(super) struct Marks {
    finder: AhoCorasick,
    /// In the order of the tokens, which is that of the finder's patterns.
    marks: Vec<(Token, String)>,
}

impl Marks {
    /// Control tokens are always marks. Others are if they look like markup and the template uses them: `source` is
    /// its code, and `output` is what it and the model write.
    pub fn new(model: &Llama, source: &str, output: &str) -> Result<Self> {
        let (vocabulary, mut marks) = (model.vocabulary(), Vec::new());
        for token in 0..vocabulary.size() as Token {
            let (is_control, is_added) = (vocabulary.is_control(token), vocabulary.is_user_defined(token));
            let is_tag = matches!(vocabulary.spelling(token)?, [b'<', inside @ .., b'>'] | [b'[', inside @ .., b']']
                if inside.len() > 2 && inside.iter().any(u8::is_ascii_alphabetic));
            if !(is_control || is_added || is_tag) {
                continue;
            }
            let name = String::from_utf8_lossy(&vocabulary.bytes_as(token, true)?).into_owned();
            // Vocabularies also add runs of white space and plain words.
            let is_markup =
                name.len() > 2 && name.contains(|letter: char| !letter.is_alphanumeric() && !letter.is_whitespace());
            let is_used = || output.contains(&name) || (is_added && source.contains(&name));
            if !name.is_empty() && (is_control || (is_markup && is_used())) {
                marks.push((token, name));
            }
        }
        let mut finder = AhoCorasick::builder();
        let finder = finder.match_kind(MatchKind::LeftmostLongest).build(marks.iter().map(|(_, name)| name));
        Ok(Self { finder: finder.map_err(unusable)?, marks })
    }

    /// In order.
    pub fn tokens(&self) -> impl Iterator<Item = Token> {
        self.marks.iter().map(|&(token, _)| token)
    }

    /// The marks whose names are in this text.
    pub fn found_in(&self, text: &str) -> impl Iterator<Item = (Token, &str)> {
        self.finder.find_iter(text).map(|found| &self.marks[found.pattern()]).map(|(token, name)| (*token, &**name))
    }

    /// Hides the first character of each mark's name.
    pub fn escape(&self, text: &str) -> String {
        let (mut escaped, mut name_start) =
            (String::with_capacity(text.len()), self.find(text, 0).map(|found| found.start()));
        for (index, letter) in text.char_indices() {
            if name_start == Some(index) || letter == ESCAPE.0 || text[index..].starts_with(ASCII_ESCAPE) {
                escaped += &format!("{}{}{}", ESCAPE.0, u32::from(letter), ESCAPE.1);
            } else {
                escaped.push(letter);
            }
            if name_start == Some(index) {
                name_start = self.find(text, index + 1).map(|found| found.start());
            }
        }
        escaped
    }

    /// The same for all strings and keys.
    pub fn escape_json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.escape(text).into(),
            Value::Array(items) => items.iter().map(|item| self.escape_json(item)).collect(),
            Value::Object(members) => {
                members.iter().map(|(key, item)| (self.escape(key), self.escape_json(item))).collect()
            }
            other => other.clone(),
        }
    }

    /// The tokens of a template's output, with one start token if the model wants one.
    pub fn tokenize(&self, model: &Llama, parts: &[Part]) -> Result<Vec<Token>> {
        let (vocabulary, mut text, mut part_ends) = (model.vocabulary(), String::new(), Vec::new());
        for part in parts {
            text += &part.text;
            part_ends.push(text.len());
        }
        let (mut tokens, mut plain_start, mut searched) = (Vec::new(), 0, 0);
        while let Some(found) = self.find(&text, searched) {
            // A template that removes something from a message can leave a name where there was none.
            if parts[part_ends.partition_point(|&end| end <= found.start())].is_input {
                searched = found.start() + 1;
                continue;
            }
            let token = self.marks[found.pattern()].0;
            let ((strips_before, strips_after), before) = (vocabulary.strips(token), &text[plain_start..found.start()]);
            self.add_plain(model, if strips_before { before.trim_ascii_end() } else { before }, &mut tokens)?;
            tokens.push(token);
            let after = &text[found.end()..];
            plain_start = text.len() - if strips_after { after.trim_ascii_start().len() } else { after.len() };
            searched = plain_start;
        }
        self.add_plain(model, &text[plain_start..], &mut tokens)?;
        if let (Some(start), _, true) = vocabulary.delimiters()
            && tokens.first() != Some(&start)
        {
            tokens.insert(0, start);
        }
        Ok(tokens)
    }

    /// The tokenizer can give a mark even for plain text, by its name or by merging. Such a mark is spelled out.
    fn add_plain(&self, model: &Llama, text: &str, tokens: &mut Vec<Token>) -> Result<()> {
        let (vocabulary, text) = (model.vocabulary(), unescape(text));
        let name_of =
            |token| self.marks.binary_search_by_key(&token, |mark| mark.0).ok().map(|index| &self.marks[index].1);
        for token in if text.is_empty() { Vec::new() } else { vocabulary.tokenize(&text)? } {
            match name_of(token).filter(|_| !vocabulary.is_unknown(token)) {
                Some(name) => tokens.extend(
                    model.pieces()?.spell(name.as_bytes(), |part| name_of(part).is_none()).ok_or_else(|| {
                        crate::Error::InvalidArgument(format!("the model's vocabulary cannot spell {name:?} as text"))
                    })?,
                ),
                None => tokens.push(token),
            }
        }
        Ok(())
    }

    fn find(&self, text: &str, from: usize) -> Option<aho_corasick::Match> {
        self.finder.find(Input::new(text).range(from..))
    }
}

fn unescape(text: &str) -> String {
    let text = text.replace(&format!("{ASCII_ESCAPE}0"), "\u{FDD0}").replace(&format!("{ASCII_ESCAPE}1"), "\u{FDD1}");
    let mut parts = text.split(ESCAPE.0);
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (number, rest) = part.split_once(ESCAPE.1).unwrap_or(("", part));
        plain.extend(number.parse().ok().and_then(char::from_u32));
        plain += rest;
    }
    plain
}
