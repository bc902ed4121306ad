//! Everything that is printed passes through here, so that no model or file can control the terminal.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// Prints results, at once.
pub fn print(text: impl Display) -> Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(printable(text).as_bytes())?;
    Ok(output.flush()?)
}

/// Prints one result as a line of JSON.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    // JSON allows the controls from U+007F on as they are, and some terminals obey them.
    let escape =
        |letter: char| if letter.is_control() { format!("\\u{:04x}", u32::from(letter)) } else { letter.into() };
    print(serde_json::to_string(value)?.chars().map(escape).collect::<String>() + "\n")
}

/// Prints rows in columns. The first `texts` columns are aligned to the left, and the rest to the right.
pub fn print_table<const N: usize>(
    texts: usize,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let rows = Vec::from_iter([header.map(str::to_owned)].into_iter().chain(rows));
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            let cell = cell.replace(['\n', '\t'], " ");
            if column < texts { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        });
        print(format!("{}\n", Vec::from_iter(cells).join("  ").trim_end()))
    })
}

/// Prints a line of progress. With no one reading, the work goes on.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub fn error(error: &anyhow::Error) {
    note(format!("error: {error:#}"));
}

/// A bar on standard error, if that is a terminal, which clears itself when dropped. `counts` is
/// a part of its template.
pub fn progress_bar(message: impl Display, total: u64, counts: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counts} {{eta}}"));
    let bar = ProgressBar::new(total).with_style(style.expect("the template is valid"));
    bar.with_message(printable(message)).with_finish(ProgressFinish::AndClear)
}

fn printable(text: impl Display) -> String {
    text.to_string().replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "")
}
