//! Tests on llama.cpp's templates and vocabularies. `make test-upstream` fetches those and runs them.

mod awkward;
mod families;
mod prompts;
mod tokenizers;

use std::path::PathBuf;
use std::{env, fs};

use crate::support::scripted::{CONTROL, Scripted};

fn path_in(variable: &str) -> PathBuf {
    env::var_os(variable).expect("run this with `make test-upstream`").into()
}

fn models() -> PathBuf {
    path_in("GGML_TURNS_TEST_NEWEST").join("models")
}

/// The name and source of each.
fn templates() -> Vec<(String, String)> {
    let paths = fs::read_dir(models().join("templates")).unwrap().map(|entry| entry.unwrap().path());
    let named =
        |path: PathBuf| (path.file_stem().unwrap().to_str().unwrap().to_owned(), fs::read_to_string(path).unwrap());
    let mut templates: Vec<_> = paths.filter(|path| path.extension().unwrap() == "jinja").map(named).collect();
    templates.sort();
    assert_eq!(templates.len(), 82);
    templates
}

fn source_of(name: &str) -> String {
    templates().into_iter().find(|(other, _)| other == name).unwrap().1
}

/// A model whose control tokens are the template's marks of the form `<|name|>`, with narrow or wide bars.
fn model_for(source: &str) -> Scripted {
    let marks = ['|', '｜'].into_iter().flat_map(|bar| {
        let names =
            source.split('<').filter_map(move |rest| Some(rest.strip_prefix(bar)?.split_once(&format!("{bar}>"))?.0));
        let is_name = |name: &&str| {
            !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "_▁".contains(letter))
        };
        names.filter(is_name).map(move |name| format!("<{bar}{name}{bar}>"))
    });
    Scripted::new(source).with_tokens(CONTROL, marks)
}
