//! Looks for marks in a text that is still growing.

/// Where the first of `marks` that ends after `searched` begins.
pub(super) fn first_of(text: &str, searched: usize, marks: &[String]) -> Option<usize> {
    let find = |mark: &String| {
        let from = text.ceil_char_boundary((searched + 1).saturating_sub(mark.len()));
        text[from..].find(mark).map(|start| from + start)
    };
    marks.iter().filter_map(find).min()
}

/// The length of the longest end of `text` that could still become one of `marks`.
pub(super) fn unfinished_length(text: &str, marks: &[String]) -> usize {
    let starts = marks.iter().flat_map(|mark| mark.char_indices().map(|(length, _)| &mark[..length]));
    starts.filter(|start| text.ends_with(start)).map(str::len).max().unwrap_or(0)
}
