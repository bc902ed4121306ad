//! Reads GBNF, llama.cpp's notation for grammars.

use std::collections::HashMap;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};
use regex_syntax::utf8::Utf8Sequences;

use super::{Grammar, Node, NodeId, invalid};
use crate::{Error, Result, Token};

const MAX_BYTES: usize = 8 << 20;
const MAX_NESTING: usize = 256;

impl Grammar {
    /// `token_named` finds the token that `<name>` stands for. A later rule replaces an earlier one of the same name.
    pub fn parse(text: &str, token_named: &dyn Fn(&str) -> Option<Token>) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(invalid(format!("it has {} bytes, and the limit is {MAX_BYTES}", text.len())));
        }
        if text.contains('\0') {
            return Err(invalid("it contains NUL"));
        }
        // The first nodes are the single bytes, so that a byte is its own node's number.
        let nodes = (0..=u8::MAX).map(|byte| Node::Byte(byte, byte)).collect();
        let rest = text.trim_start_matches('\u{FEFF}');
        let mut reader = Reader { text, rest, nodes, rules: HashMap::new(), classes: HashMap::new(), token_named };
        let root = reader.rule_named("root");
        reader.skip_space(true);
        while !reader.rest.is_empty() {
            reader.rule()?;
        }
        let is_undefined = |id: NodeId| matches!(&reader.nodes[id as usize], Node::Choice(items) if items.is_empty());
        match reader.rules.iter().filter(|&(_, &id)| is_undefined(id)).min_by_key(|&(_, id)| id) {
            Some((name, _)) => Err(invalid(format!("it has no rule named {name}"))),
            None => Ok(Self { nodes: reader.nodes, root }),
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    nodes: Vec<Node>,
    rules: HashMap<&'a str, NodeId>,
    /// By their text. A class takes many nodes, and generated grammars repeat a few.
    classes: HashMap<&'a str, NodeId>,
    token_named: &'a dyn Fn(&str) -> Option<Token>,
}

impl<'a> Reader<'a> {
    fn rule(&mut self) -> Result<()> {
        let name = self.name().ok_or_else(|| self.expected("the name of a rule"))?;
        let id = self.rule_named(name);
        self.skip_space(false);
        self.expect("::=")?;
        self.nodes[id as usize] = self.choice(0)?;
        if !self.rest.is_empty() && !self.rest.starts_with(['\r', '\n']) {
            return Err(self.expected("the end of the line"));
        }
        self.skip_space(true);
        Ok(())
    }

    fn choice(&mut self, nesting: usize) -> Result<Node> {
        let mut items = vec![self.sequence(nesting)?];
        while self.eat("|") {
            items.push(self.sequence(nesting)?);
        }
        Ok(Node::Choice(items))
    }

    fn sequence(&mut self, nesting: usize) -> Result<NodeId> {
        let mut items = Vec::new();
        self.skip_space(true);
        loop {
            if let Some((least, most)) = self.repetition()? {
                let item = items.pop().ok_or_else(|| self.expected("something to repeat"))?;
                items.push(self.add(Node::Repeat { item, least, most }));
            } else if let Some(item) = self.item(nesting)? {
                items.push(item);
            } else {
                return Ok(if let [only] = items[..] { only } else { self.add(Node::Sequence(items)) });
            }
            self.skip_space(nesting > 0);
        }
    }

    fn item(&mut self, nesting: usize) -> Result<Option<NodeId>> {
        let node = if self.eat("\"") {
            let mut literal = String::new();
            while !self.eat("\"") {
                literal.push(self.character()?);
            }
            Node::Sequence(literal.bytes().map(NodeId::from).collect())
        } else if self.eat("(") {
            if nesting == MAX_NESTING {
                return Err(invalid(format!("its brackets are nested more than {MAX_NESTING} deep")));
            }
            let choice = self.choice(nesting + 1)?;
            self.expect(")")?;
            choice
        } else if self.rest.starts_with(['[', '.']) {
            return self.class().map(Some);
        } else if self.rest.starts_with(['<', '!']) {
            self.token()?
        } else {
            return Ok(self.name().map(|name| self.rule_named(name)));
        };
        Ok(Some(self.add(node)))
    }

    fn repetition(&mut self) -> Result<Option<(u32, Option<u32>)>> {
        for (sign, counts) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(sign) {
                return Ok(Some(counts));
            }
        }
        if !self.eat("{") {
            return Ok(None);
        }
        let counts = self.until("}")?;
        let (least, most) = counts.split_once(',').unwrap_or((counts, counts));
        let most = (!most.trim().is_empty()).then(|| most.trim().parse()).transpose();
        match (least.trim().parse(), most) {
            (Ok(least), Ok(most)) if most.is_none_or(|most| least <= most) => Ok(Some((least, most))),
            _ => Err(self.expected("counts such as {2,5} before this")),
        }
    }

    fn class(&mut self) -> Result<NodeId> {
        let (start, mut ranges) = (self.rest, Vec::new());
        let is_any = self.eat(".");
        let is_negated = is_any || (self.eat("[") && self.eat("^"));
        while !is_any && !self.eat("]") {
            let first = self.character()?;
            let last = if !self.rest.starts_with("-]") && self.eat("-") { self.character()? } else { first };
            ranges.extend((first <= last).then(|| ClassUnicodeRange::new(first, last)));
        }
        let text = &start[..start.len() - self.rest.len()];
        if let Some(&known) = self.classes.get(text) {
            return Ok(known);
        }
        let mut class = ClassUnicode::new(ranges);
        if is_negated {
            class.negate();
        }
        let mut spellings = Vec::new();
        for bytes in class.iter().flat_map(|range| Utf8Sequences::new(range.start(), range.end())) {
            let bytes = bytes.as_slice().iter().map(|range| self.add(Node::Byte(range.start, range.end))).collect();
            spellings.push(self.add(Node::Sequence(bytes)));
        }
        let id = self.add(Node::Choice(spellings));
        self.classes.insert(text, id);
        Ok(id)
    }

    fn token(&mut self) -> Result<Node> {
        let is_negated = self.eat("!");
        self.expect("<")?;
        let name = self.until(">")?;
        let token = match name.strip_prefix('[').and_then(|number| number.strip_suffix(']')) {
            Some(number) => number.parse().ok(),
            None => (self.token_named)(&format!("<{name}>")),
        };
        Ok(Node::Token {
            token: token.ok_or_else(|| self.expected("one of the model's tokens before this"))?,
            is_negated,
        })
    }

    fn character(&mut self) -> Result<char> {
        let mut letters = self.rest.chars();
        let letter = match letters.next() {
            Some('\\') => match letters.next() {
                Some('t') => Some('\t'),
                Some('r') => Some('\r'),
                Some('n') => Some('\n'),
                Some('x') => hexadecimal(&mut letters, 2),
                Some('u') => hexadecimal(&mut letters, 4),
                Some('U') => hexadecimal(&mut letters, 8),
                other => other.filter(char::is_ascii_punctuation),
            },
            other => other,
        };
        let letter = letter.ok_or_else(|| self.expected("a character, an escape or a closing mark"))?;
        self.rest = letters.as_str();
        Ok(letter)
    }

    fn name(&mut self) -> Option<&'a str> {
        let rest = self.rest.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter));
        let name = &self.rest[..self.rest.len() - rest.len()];
        self.rest = rest;
        (!name.is_empty()).then_some(name)
    }

    /// A rule can be used before it is defined. Until then it is a choice of nothing.
    fn rule_named(&mut self, name: &'a str) -> NodeId {
        self.rules.get(name).copied().unwrap_or_else(|| {
            let id = self.add(Node::Choice(Vec::new()));
            self.rules.insert(name, id);
            id
        })
    }

    fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        (self.nodes.len() - 1) as NodeId
    }

    fn skip_space(&mut self, with_newlines: bool) {
        let space: &[char] = if with_newlines { &[' ', '\t', '\r', '\n'] } else { &[' ', '\t'] };
        self.rest = self.rest.trim_start_matches(space);
        while self.eat("#") {
            self.rest = self.rest.trim_start_matches(|letter| !matches!(letter, '\r' | '\n')).trim_start_matches(space);
        }
    }

    fn until(&mut self, end: &str) -> Result<&'a str> {
        let (inside, rest) = self.rest.split_once(end).ok_or_else(|| self.expected(end))?;
        self.rest = rest;
        Ok(inside)
    }

    fn eat(&mut self, mark: &str) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, mark: &str) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(mark)) }
    }

    fn expected(&self, what: &str) -> Error {
        let line = self.text[..self.text.len() - self.rest.len()].matches('\n').count() + 1;
        invalid(format!("in line {line}, at {:?}: expected {what}", &self.rest[..self.rest.floor_char_boundary(20)]))
    }
}

fn hexadecimal(letters: &mut std::str::Chars<'_>, digits: usize) -> Option<char> {
    char::from_u32((0..digits).try_fold(0, |value, _| Some(value << 4 | letters.next()?.to_digit(16)?))?)
}
