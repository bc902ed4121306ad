//! The grammar of the strings that match a pattern.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look};
use serde_json::{Map, Value};

use super::simplify::counts;

type Lengths = (u32, Option<u32>);

/// As a JSON string. `None` if a grammar cannot say it, as with a lookahead.
pub(super) fn quoted(pattern: &str, lengths: Lengths) -> Option<String> {
    Some(format!(r#""\"" ({}) "\"""#, Writer { is_quoted: true }.pattern(pattern, lengths)?))
}

/// Without quotes or escapes. `None` if these keywords are not those of a restricted string.
pub(super) fn raw(keywords: &Map<String, Value>) -> Option<String> {
    let writer = Writer { is_quoted: false };
    let constants = keywords.get("const").map(std::slice::from_ref).or_else(|| Some(keywords.get("enum")?.as_array()?));
    if let Some(constants) = constants {
        return Some(
            constants
                .iter()
                .map(|text| writer.write(&Hir::literal(text.as_str()?.as_bytes())))
                .collect::<Option<Vec<_>>>()?
                .join(" | "),
        );
    }
    match (pattern_of(keywords), counts(keywords, "minLength", "maxLength").ok()?) {
        (Some(pattern), lengths) => writer.pattern(pattern, lengths),
        (None, (0, None)) => None,
        (None, lengths) => writer.pattern("(?s)^.*$", lengths),
    }
}

/// The schema's own, or else the shape of its format.
pub(super) fn pattern_of(keywords: &Map<String, Value>) -> Option<&str> {
    macro_rules! shape {
        (date) => {
            r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
        };
        (time) => {
            r"([01]\d|2[0-3])(:[0-5]\d){2}(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
        };
    }
    let text = |key: &str| keywords.get(key).and_then(Value::as_str);
    text("pattern").or_else(|| match text("format")? {
        "date" => Some(concat!("^", shape!(date), "$")),
        "time" => Some(concat!("^", shape!(time), "$")),
        "date-time" => Some(concat!("^", shape!(date), "T", shape!(time), "$")),
        "uuid" => Some("^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"),
        _ => None,
    })
}

/// The rule for any character of a string that has no quotes. It cannot be the start of `end`, or the grammar would take
/// the rest of the call for more of the string. What only begins like `end` counts as one character.
pub(super) fn raw_character(end: &str) -> String {
    let letters: Vec<_> = end.trim().chars().map(|letter| format!("\\U{:08X}", u32::from(letter))).collect();
    let near_misses = (0..letters.len()).map(|same| format!("\"{}\" [^{}]", letters[..same].concat(), letters[same]));
    let any = near_misses.reduce(|shorter, longer| format!("{shorter} | {longer}"));
    format!("raw-character ::= {}\n", any.as_deref().unwrap_or("."))
}

#[derive(Clone, Copy)]
struct Writer {
    is_quoted: bool,
}

impl Writer {
    fn pattern(self, pattern: &str, lengths: Lengths) -> Option<String> {
        // In a schema these classes are ASCII. With CRLF mode, a dot matches neither end of a line.
        let ascii = [(r"\d", "[0-9]"), (r"\w", "[0-9A-Za-z_]"), (r"\s", r"[ \t\r\n]")];
        let pieces = pattern
            .split(r"\\")
            .map(|piece| ascii.iter().fold(piece.to_owned(), |piece, (class, ascii)| piece.replace(class, ascii)));
        let pattern = regex_syntax::ParserBuilder::new()
            .crlf(true)
            .nest_limit(64)
            .build()
            .parse(&pieces.collect::<Vec<_>>().join(r"\\"))
            .ok()?;
        self.whole(&pattern, lengths)
    }

    /// A pattern matches anywhere in the string, unless it is anchored.
    fn whole(self, pattern: &Hir, (least, most): Lengths) -> Option<String> {
        let either = |branches: &mut dyn Iterator<Item = Hir>| {
            Some(branches.map(|branch| self.whole(&branch, (least, most))).collect::<Option<Vec<_>>>()?.join(" | "))
        };
        let items = match pattern.kind() {
            HirKind::Alternation(branches) => return either(&mut branches.iter().cloned()),
            HirKind::Capture(group) => return self.whole(&group.sub, (least, most)),
            HirKind::Concat(items) => match items.split_last().map(|(last, before)| (last.kind(), before)) {
                // The parser has taken a shared beginning out of branches that have anchors of their own.
                Some((HirKind::Alternation(ends), before @ [_]))
                    if !pattern.properties().look_set_prefix().is_empty() =>
                {
                    return either(
                        &mut ends.iter().map(|end| Hir::concat([before, std::slice::from_ref(end)].concat())),
                    );
                }
                _ => items,
            },
            _ => std::slice::from_ref(pattern),
        };
        let (after_start, anything) =
            (items.strip_prefix(&[Hir::look(Look::Start)]), format!("{}*", self.class(&all())));
        let before_end = after_start.unwrap_or(items).strip_suffix(&[Hir::look(Look::End)]);
        let inside = before_end.or(after_start).unwrap_or(items);
        // The lengths are enforced where the pattern is one repeated class, and otherwise only checked afterwards.
        if let (Some(_), Some([only])) = (after_start, before_end)
            && let HirKind::Repetition(repeat) = only.kind()
            && matches!(repeat.sub.kind(), HirKind::Class(_))
        {
            return self.repeat(&repeat.sub, (repeat.min.max(least), repeat.max.into_iter().chain(most).min()));
        }
        let [before, after] =
            [after_start, before_end].map(|anchored| if anchored.is_some() { "" } else { &*anything });
        Some(format!("{before} {} {after}", self.join(inside, " ")?))
    }

    fn write(self, pattern: &Hir) -> Option<String> {
        match pattern.kind() {
            HirKind::Empty => Some("\"\"".to_owned()),
            HirKind::Literal(text) => {
                let letter = |letter| self.class(&ClassUnicode::new([ClassUnicodeRange::new(letter, letter)]));
                Some(str::from_utf8(&text.0).ok()?.chars().map(letter).collect())
            }
            HirKind::Class(Class::Unicode(class)) => Some(self.class(class)),
            HirKind::Class(Class::Bytes(_)) | HirKind::Look(_) => None,
            HirKind::Repetition(repeat) => self.repeat(&repeat.sub, (repeat.min, repeat.max)),
            HirKind::Capture(group) => self.write(&group.sub),
            HirKind::Concat(items) => self.join(items, " "),
            HirKind::Alternation(items) => self.join(items, " | "),
        }
    }

    fn join(self, items: &[Hir], between: &str) -> Option<String> {
        Some(format!("({})", items.iter().map(|item| self.write(item)).collect::<Option<Vec<_>>>()?.join(between)))
    }

    fn repeat(self, item: &Hir, (least, most): Lengths) -> Option<String> {
        let most_text = most.map(|most| most.to_string()).unwrap_or_default();
        most.is_none_or(|most| least <= most).then_some(format!("({}){{{least},{most_text}}}", self.write(item)?))
    }

    fn class(self, class: &ClassUnicode) -> String {
        if !self.is_quoted && *class == all() {
            return "raw-character".to_owned();
        }
        let range = |first, last| ClassUnicodeRange::new(first, last);
        let (mut bare, mut escaped) = (class.clone(), ClassUnicode::empty());
        if self.is_quoted {
            escaped = ClassUnicode::new([range('\0', '\x1F'), range('"', '"'), range('\\', '\\')]);
            bare.difference(&escaped);
            escaped.intersect(class);
        }
        let ranges: String = bare
            .iter()
            .map(|range| format!("\\U{:08X}-\\U{:08X}", u32::from(range.start()), u32::from(range.end())))
            .collect();
        let escape = |letter: char| {
            let quoted = Value::from(letter.to_string()).to_string();
            // A JSON string is also a GBNF literal.
            Value::from(&quoted[1..quoted.len() - 1]).to_string()
        };
        let escapes =
            escaped.iter().flat_map(|range| range.start()..=range.end()).map(|letter| format!(" | {}", escape(letter)));
        format!("([{ranges}]{})", escapes.collect::<String>())
    }
}

fn all() -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new('\0', char::MAX)])
}
