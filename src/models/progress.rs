//! The progress bar of downloads and conversions.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar that counts bytes on standard error, if that is a terminal, and clears itself when dropped.
pub(super) fn byte_bar(message: String, total: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}").expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_message(message).with_finish(ProgressFinish::AndClear)
}
