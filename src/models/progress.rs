//! The progress bar of downloads and conversions.

use indicatif::ProgressBar;

pub(super) fn byte_bar(message: String, total: u64) -> ProgressBar {
    crate::console::progress_bar(message, total, "{bytes}/{total_bytes}")
}
