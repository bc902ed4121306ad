//! Turns a reply's tokens into whole characters, and keeps the reasoning apart.

/// How models open and close the reasoning that comes before an answer.
const REASONING_MARKS: [(&str, &str); 4] = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// All so far could be the start of an opening mark.
    Undecided,
    Reasoning {
        close: &'static str,
    },
    /// The white space between the reasoning and the answer.
    Gap,
    Answer,
}

#[derive(Debug)]
pub(super) struct Stream {
    phase: Phase,
    /// The start of a character.
    partial: Vec<u8>,
    /// While undecided: the text with the names of control tokens, and without.
    held: (String, String),
    pub reasoning: String,
}

impl Stream {
    /// Some templates open the reasoning at the end of the prompt.
    pub fn after(prompt: &str) -> Self {
        let opened = REASONING_MARKS.iter().find(|(open, _)| prompt.trim_end().ends_with(open));
        let phase = opened.map_or(Phase::Undecided, |(_, close)| Phase::Reasoning { close });
        Self { phase, partial: Vec::new(), held: Default::default(), reasoning: String::new() }
    }

    /// Takes a token's bytes, or a control token's name, and returns what can be added to the answer.
    pub fn push(&mut self, bytes: &[u8], is_control: bool) -> String {
        let text = self.decode(bytes);
        match self.phase {
            Phase::Undecided => {
                self.held.0 += &text;
                self.held.1 += if is_control { "" } else { &text };
                self.decide()
            }
            Phase::Reasoning { close } => self.reason(&text, close),
            _ if is_control => String::new(),
            _ => self.answer(&text),
        }
    }

    /// What was held back. A character that was cut off is dropped.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held).1
    }

    fn decode(&mut self, bytes: &[u8]) -> String {
        self.partial.extend(bytes);
        let tail = self.partial.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_unfinished = std::str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let whole = self.partial.len() - if is_unfinished { tail.len() } else { 0 };
        String::from_utf8_lossy(self.partial.drain(..whole).as_slice()).into_owned()
    }

    fn decide(&mut self) -> String {
        let start = self.held.0.trim_start();
        if let Some((rest, close)) =
            REASONING_MARKS.iter().find_map(|(open, close)| Some((start.strip_prefix(open)?.to_owned(), *close)))
        {
            self.held = Default::default();
            self.phase = Phase::Reasoning { close };
            return self.reason(&rest, close);
        }
        if REASONING_MARKS.iter().any(|(open, _)| open.starts_with(start)) {
            return String::new();
        }
        self.phase = Phase::Answer;
        self.finish()
    }

    fn reason(&mut self, text: &str, close: &str) -> String {
        let searched = self.reasoning.floor_char_boundary(self.reasoning.len().saturating_sub(close.len()));
        self.reasoning += text;
        let Some(end) = self.reasoning[searched..].find(close) else {
            return String::new();
        };
        let rest = self.reasoning.split_off(searched + end);
        self.phase = Phase::Gap;
        self.answer(&rest[close.len()..])
    }

    fn answer(&mut self, text: &str) -> String {
        let text = if self.phase == Phase::Gap { text.trim_start() } else { text };
        if !text.is_empty() {
            self.phase = Phase::Answer;
        }
        text.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The answer and the reasoning, with the output cut into tokens of `step` bytes.
    fn split(prompt: &str, output: &[u8], step: usize) -> (String, String) {
        let mut stream = Stream::after(prompt);
        let answer: String = output.chunks(step).map(|token| stream.push(token, false)).collect();
        (answer + &stream.finish(), stream.reasoning)
    }

    #[test]
    fn pieces_join_to_the_whole_wherever_tokens_end_and_wherever_the_reply_is_cut() {
        let text = "a👩‍👩‍👧 你好 שלום é";
        for step in 1..8 {
            for cut in 0..=text.len() {
                assert_eq!(split("", &text.as_bytes()[..cut], step).0, text[..text.floor_char_boundary(cut)]);
            }
        }
        assert_eq!(split("", b"a\xFFb\xE4\xBDc", 1).0, "a\u{FFFD}b\u{FFFD}c");
    }

    #[test]
    fn reasoning_stays_out_of_the_answer() {
        for step in 1..30 {
            let split = |prompt, output: &str| split(prompt, output.as_bytes(), step);
            assert_eq!(split("", "\n<think>嗯, 2+2</think>\n\nFour."), ("Four.".into(), "嗯, 2+2".into()));
            assert_eq!(split("assistant\n<think>\n", "hm</think> Four."), ("Four.".into(), "hm".into()));
            assert_eq!(split("", "<think>cut off"), ("".into(), "cut off".into()));
            assert_eq!(split("<think>\n\n</think>\n\n", "<thing> or <think>").0, "<thing> or <think>");
            assert_eq!(split("", "<th").0, "<th");
        }
    }

    #[test]
    fn control_tokens_can_be_marks_and_are_never_text() {
        let mut stream = Stream::after("");
        let tokens = [("[THINK]", true), ("hm", false), ("[/THINK]", true), ("Four", false), ("<pad>", true)];
        let answer: String =
            tokens.iter().map(|(token, is_control)| stream.push(token.as_bytes(), *is_control)).collect();
        assert_eq!((&*answer, &*stream.reasoning), ("Four", "hm"));
    }
}
