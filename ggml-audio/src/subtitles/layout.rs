//! Divides a segment into cues and lines of the usual sizes.

use std::time::Duration;

use unicode_width::UnicodeWidthStr;

/// The columns in a line, of which a cue has up to two.
const LINE: usize = 42;
const LONGEST_CUE: Duration = Duration::from_secs(7);
/// A break after punctuation is worth this many columns of balance.
const PUNCTUATION_WORTH: usize = 24;

/// When a piece of text starts, when it ends, and the text.
pub type Cue = (Duration, Duration, String);

/// Each word has the space that comes before it.
pub fn lay_out(words: &[Cue]) -> Vec<Cue> {
    let (Some(&(start, ..)), Some(&(_, end, _))) = (words.first(), words.last()) else {
        return Vec::new();
    };
    let fits = |words: &[Cue]| join(words).width() <= LINE;
    let lines = match fits(words) || words.len() == 1 {
        true => Some(join(words)),
        false => divide(words, fits).map(|lines| lines.map(join).join("\n")),
    };
    match (lines, divide(words, |_| true)) {
        (Some(text), halves) if end <= start + LONGEST_CUE || halves.is_none() => vec![(start, end, text)],
        (_, halves) => halves.into_iter().flatten().flat_map(lay_out).collect(),
    }
}

fn join(words: &[Cue]) -> String {
    words.iter().map(|(.., text)| &**text).collect::<String>().trim().to_owned()
}

/// The best two parts that are both acceptable.
fn divide(words: &[Cue], is_acceptable: impl Fn(&[Cue]) -> bool) -> Option<[&[Cue]; 2]> {
    let parts = (1..words.len()).map(|index| <[_; 2]>::from(words.split_at(index)));
    parts.filter(|parts| parts.iter().all(|part| is_acceptable(part))).min_by_key(|parts| {
        let [first, second] = parts.map(join);
        first.width().abs_diff(second.width())
            + if first.ends_with(char::is_alphanumeric) { PUNCTUATION_WORTH } else { 0 }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<Cue> {
        let time = |index: u64| Duration::from_millis(300 * index);
        texts.into_iter().zip(0..).map(|(text, index)| (time(index), time(index + 1), text.to_owned())).collect()
    }

    #[test]
    fn a_line_breaks_at_a_comma_near_its_middle() {
        let cues =
            lay_out(&words("When the rain had stopped, we walked on to the old stone bridge.".split_inclusive(' ')));
        assert_eq!(cues[0].2, "When the rain had stopped,\nwe walked on to the old stone bridge.");
    }

    #[test]
    fn any_text_keeps_its_words_in_short_cues_of_two_lines() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let texts = [" a", " river,", " extraordinarily", " stop.", "你好", "。"];
            let words = words((0..random.usize(1..80)).map(|_| texts[random.usize(..texts.len())]));
            let (cues, letters) = (lay_out(&words), |cues: &[Cue]| join(cues).replace([' ', '\n'], ""));
            assert_eq!((letters(&cues), cues[cues.len() - 1].1), (letters(&words), words[words.len() - 1].1));
            for (start, end, text) in cues {
                assert!(end - start <= LONGEST_CUE && text.lines().count() <= 2);
                assert!(text.lines().all(|line| line.width() <= LINE), "{text}");
            }
        }
    }
}
