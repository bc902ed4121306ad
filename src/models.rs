//! The default models, and getting models with a progress bar.

use std::sync::Mutex;

use ggml_models::Resolver;
use indicatif::ProgressBar;

use crate::console;

pub const DEFAULT_WHISPER: &str = "hf:openai/whisper-base";
pub const DEFAULT_WHISPER_SHAPES: &str = "synthetic:whisper-base";
pub const DEFAULT_LLM: &str = "hf:HuggingFaceTB/SmolLM2-360M-Instruct";

pub fn resolver() -> Resolver {
    let shown = Mutex::new(None::<(String, ProgressBar)>);
    Resolver::new().on_progress(move |progress| {
        let mut shown = shown.lock().expect("drawing a bar does not panic");
        shown.take_if(|(task, _)| progress.has_ended || task != progress.task);
        if !progress.has_ended {
            let start = || (progress.task.to_owned(), console::progress_bar(progress.task, 0, "{bytes}/{total_bytes}"));
            let (_, bar) = shown.get_or_insert_with(start);
            if bar.length() != Some(progress.total) {
                bar.set_length(progress.total);
            }
            bar.set_position(progress.done);
        }
    })
}
