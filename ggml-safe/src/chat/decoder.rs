//! Turns the bytes of a model's output into events and a message.

use std::time::Instant;

use super::prompt::Format;
use super::search::{first_of, unfinished_length};
use super::tags::ReasoningTags;
use super::template::{Parsed, Parser};
use super::{Event, Message, ReplyOptions, Role, Stop, ToolCall};
use crate::Result;

/// llama.cpp's parser reads the whole output each time. Up to this length that is done for every token.
const ALWAYS_PARSED: usize = 1024;
/// Beyond it, parsing waits this many times as long as it last took, so that a reply's cost stays linear.
const PARSING_PAUSE: u32 = 200;

#[derive(Debug)]
pub(super) struct Decoder {
    /// `None` for plain text.
    parser: Option<Parser>,
    generation_prompt: String,
    unknown_reasoning: Option<ReasoningTags>,
    answer_start: String,
    marks: Vec<String>,
    /// The caller's, which count in the text, and the template's, which count anywhere in the output.
    stops: Vec<String>,
    ends: Vec<String>,
    most_calls: usize,
    /// Whether the prompt has ended the reasoning for the model.
    is_reasoning_skipped: bool,
    /// Makes the ids of this reply's calls differ from those of others.
    id_seed: u64,
    output: String,
    /// The start of a character.
    partial: Vec<u8>,
    next_parse: Instant,
    has_call: bool,
    /// What the events so far add up to.
    pub message: Message,
}

impl Decoder {
    pub fn new(format: Format, options: &ReplyOptions, id_seed: u64) -> Self {
        let Format { layout, parser, opening, unknown_reasoning, answer_start, is_reasoning_skipped, shown, .. } =
            format;
        let mut marks = [shown, vec![layout.reasoning_start], layout.reasoning_ends].concat();
        marks.retain(|mark| !mark.is_empty());
        marks.sort_by_key(|mark| std::cmp::Reverse(mark.len()));
        Self {
            parser,
            generation_prompt: layout.generation_prompt,
            unknown_reasoning,
            answer_start,
            marks,
            stops: options.stop.clone(),
            ends: layout.stops,
            most_calls: options.most_calls(),
            is_reasoning_skipped,
            id_seed,
            output: opening,
            partial: Vec::new(),
            next_parse: Instant::now(),
            has_call: false,
            message: Message::new(Role::Assistant, ""),
        }
    }

    pub fn output(&self) -> &str {
        &self.output
    }

    /// The start of a character that follows the output.
    pub fn partial(&self) -> &[u8] {
        &self.partial
    }

    /// Whether the parser has seen a call begin.
    pub fn has_call(&self) -> bool {
        self.has_call
    }

    /// Takes a token's bytes. Returns why the reply ends here, if it does.
    pub fn push(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<Option<Stop>> {
        let before = self.output.len();
        self.partial.extend(bytes);
        let tail = self.partial.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let whole = self.partial.len() - if is_unfinished { tail.len() } else { 0 };
        self.output += &String::from_utf8_lossy(self.partial.drain(..whole).as_slice());

        if let Some(end) = first_of(&self.output, before, &self.ends) {
            self.output.truncate(end);
            return Ok(Some(Stop::End));
        }
        let now = Instant::now();
        if self.output.len() > ALWAYS_PARSED
            && now < self.next_parse
            && first_of(&self.output, before, &self.stops).is_none()
        {
            return Ok(None);
        }
        let parsed = self.parse(true)?;
        let stop = parsed.and_then(|parsed| self.report(parsed, false, events));
        self.next_parse = now + now.elapsed() * PARSING_PAUSE;
        Ok(stop)
    }

    /// Reports what was held back, and returns why the reply ended. A character that was cut off is dropped.
    pub fn finish(&mut self, stop: Stop, events: &mut Vec<Event>) -> Result<Stop> {
        if stop == Stop::StopString {
            return Ok(stop);
        }
        // The parser also gives nothing for an output that could still have become a mark.
        let is_read =
            |parsed: &Parsed| stop != Stop::End || parsed.calls.len() + parsed.text.len() + parsed.reasoning.len() > 0;
        let parsed = self.parse(false)?.filter(is_read).unwrap_or_else(|| self.rescue());
        Ok(self.report(parsed, true, events).unwrap_or(stop))
    }

    fn parse(&self, is_partial: bool) -> Result<Option<Parsed>> {
        let output = &self.output
            [..self.output.len() - if is_partial { unfinished_length(&self.output, &self.ends) } else { 0 }];
        let (reasoning, rest) =
            self.unknown_reasoning.as_ref().map_or(("", output), |tags| tags.split(output, is_partial));
        let parsed = match &self.parser {
            Some(parser) => parser.parse(&self.generation_prompt, rest, is_partial)?,
            None => Some(Parsed { text: rest.to_owned(), ..Parsed::default() }),
        };
        Ok(parsed.map(|Parsed { text, reasoning: known, calls }| {
            let is_held = is_partial && self.answer_start.starts_with(&text);
            let text = if is_held { "" } else { text.strip_prefix(&self.answer_start).unwrap_or(&text) };
            Parsed { text: text.to_owned(), reasoning: known + reasoning, calls }
        }))
    }

    /// For an output that has left the format: what has not been reported yet becomes text, without its marks.
    fn rescue(&self) -> Parsed {
        let Message { content, reasoning, calls, .. } = self.message.clone();
        let rest = [&reasoning, &content]
            .iter()
            .fold(&*self.output, |rest, known| rest.split_once(&***known).map_or(rest, |(_, rest)| rest));
        let rest = self.marks.iter().fold(rest.to_owned(), |rest, mark| rest.replace(mark, ""));
        let is_lost = calls.is_empty() && !(content.is_empty() && rest.trim().is_empty());
        Parsed { text: content + if is_lost { &rest } else { "" }, reasoning, calls }
    }

    fn report(&mut self, parsed: Parsed, is_last: bool, events: &mut Vec<Event>) -> Option<Stop> {
        events.extend(grow(&mut self.message.reasoning, &parsed.reasoning).map(Event::Reasoning));

        // The white space that sets the text off from the reasoning, or the calls from nothing, is not text.
        let follows_reasoning = self.is_reasoning_skipped || !parsed.reasoning.is_empty();
        let is_trimmed = follows_reasoning && !self.message.content.starts_with(char::is_whitespace);
        let text = if is_trimmed { parsed.text.trim_start() } else { &parsed.text };
        let text = if self.most_calls > 0 && text.trim().is_empty() && !(is_last && parsed.calls.is_empty()) {
            ""
        } else {
            text
        };
        let stop = first_of(text, text.floor_char_boundary(self.message.content.len()), &self.stops);
        let end = stop.unwrap_or(text.len() - if is_last { 0 } else { unfinished_length(text, &self.stops) });
        events.extend(grow(&mut self.message.content, &text[..end]).map(Event::Text));
        if stop.is_some() {
            return Some(Stop::StopString);
        }

        self.has_call |= !parsed.calls.is_empty();
        for (index, call) in parsed.calls.into_iter().enumerate() {
            // Some of llama.cpp's grammars allow more calls than were asked for.
            if index == self.most_calls {
                return Some(Stop::End);
            }
            if index == self.message.calls.len() {
                // Until its arguments begin, the name could still become a longer one.
                if call.arguments.len() <= "{".len() && !is_last {
                    break;
                }
                let id =
                    if call.id.is_empty() { ToolCall::id_from(&index.to_le_bytes(), self.id_seed) } else { call.id };
                events.push(Event::Call { index, id: id.clone(), name: call.name.clone() });
                self.message.calls.push(ToolCall { id, name: call.name, arguments: String::new() });
            }
            events.extend(
                grow(&mut self.message.calls[index].arguments, &call.arguments)
                    .map(|text| Event::Arguments { index, text }),
            );
        }
        None
    }
}

/// Extends `known` to `whole`, and returns what is new. A reading that takes something back is ignored.
fn grow(known: &mut String, whole: &str) -> Option<String> {
    let new = whole.strip_prefix(&**known).filter(|new| !new.is_empty())?;
    *known += new;
    Some(new.to_owned())
}
