//! Converted models and chat templates against what scripts/record_reference.py got from transformers.

use std::fs;
use std::path::Path;

use ggml_safe::{ChatOptions, Llama, Message, Sampler, Sampling, Token};
use serde_json::Value;

use super::LLM;
use crate::support::{command, gpu, load_llama, load_whisper, model, printed, recording, sized};

fn read(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn cases<'a>(reference: &'a Value, key: &str) -> &'a [Value] {
    reference[key].as_array().filter(|cases| !cases.is_empty()).unwrap()
}

fn ids(value: &Value) -> Vec<Token> {
    serde_json::from_value(value.clone()).unwrap()
}

fn assert_matches(llama: &Llama, reference: &Value) {
    let tokenize = |text: &Value| llama.vocabulary().tokenize_prompt(text.as_str().unwrap()).unwrap();
    for case in cases(reference, "texts") {
        assert_eq!(tokenize(&case["text"]), ids(&case["ids"]), "{}", case["text"]);
    }
    let (mut context, mut sampler) =
        (llama.context(sized(256)).unwrap(), Sampler::new(llama, &Sampling::greedy()).unwrap());
    for case in cases(reference, "replies") {
        let (mut input, expected) = (tokenize(&case["prompt"]), ids(&case["reply_ids"]));
        assert_eq!(input, ids(&case["prompt_ids"]));
        context.truncate(0);
        let mut next = |_| {
            input = vec![sampler.sample(context.evaluate(&input).unwrap()).unwrap()];
            input[0]
        };
        assert_eq!(expected.iter().map(&mut next).collect::<Vec<_>>(), expected, "{}", case["prompt"]);
    }
}

fn assert_templates_match(llama: &Llama) {
    for case in cases(&read("tests/data/template_reference.json"), "prompts") {
        let template =
            fs::read_to_string(format!("tests/data/templates/{}.jinja", case["style"].as_str().unwrap())).unwrap();
        let options = ChatOptions {
            template: Some(template),
            reasoning: case["reasoning"] == true,
            context: sized(512),
            ..ChatOptions::default()
        };
        let (mut chat, mut messages) =
            (llama.chat(options).unwrap(), serde_json::from_value::<Vec<Message>>(case["messages"].clone()).unwrap());
        let question = messages.pop().unwrap();
        chat.set_messages(messages);
        assert_eq!(chat.prompt_for(&question.content).unwrap(), ids(&case["ids"]), "{}", case["style"]);
    }
}

#[test]
fn smollm2_and_six_styles_of_template_match_transformers() {
    let llama = load_llama(&gpu(), model(&format!("hf:{LLM}")));
    assert_matches(&llama, &read("tests/data/smollm2_reference.json"));
    assert_templates_match(&llama);
}

#[test]
fn a_checkpoint_in_the_style_of_llama_3_matches_transformers_and_gets_one_start_token() {
    let (reference, folder) = (read("tests/data/llama3_style_reference.json"), tempfile::tempdir().unwrap());
    let (owner, name) = LLM.split_once('/').unwrap();
    let hub = hf_hub::HFClientSync::new().unwrap();
    for file in ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"] {
        let downloaded = hub.model(owner, name).download_file().filename(file).send().unwrap();
        fs::copy(downloaded, folder.path().join(file)).unwrap();
    }
    for edit in cases(&reference, "edits") {
        let path = folder.path().join(edit[0].as_str().unwrap());
        let (mut document, (parent, key)) = (read(&path), edit[1].as_str().unwrap().rsplit_once('/').unwrap());
        document.pointer_mut(parent).unwrap()[key] = edit[2].clone();
        fs::write(path, document.to_string()).unwrap();
    }
    let cache = tempfile::tempdir().unwrap();
    let converted = printed(command("pull").arg(folder.path()).env("GGML_TURNS_CACHE", cache.path()).output().unwrap());
    let llama = load_llama(&gpu(), converted.trim_end());
    assert_matches(&llama, &reference);

    let start = llama.vocabulary().tokenize_prompt("").unwrap()[0];
    for template in ["{{ bos_token }}{{ messages[0].content }}", "{{ messages[0].content }}"] {
        let chat = llama
            .chat(ChatOptions { template: Some(template.to_owned()), context: sized(64), ..ChatOptions::default() })
            .unwrap();
        assert_eq!(chat.prompt_for("Hello").unwrap(), [start, 19_556]);
    }
}

#[test]
fn whisper_matches_transformers() {
    let mut whisper = load_whisper(&gpu(), model("hf:openai/whisper-tiny"));
    for case in cases(&read("tests/data/whisper_reference.json"), "transcripts") {
        let name = Path::new(case["recording"].as_str().unwrap()).file_stem().unwrap().to_str().unwrap();
        assert_eq!(whisper.transcribe(&recording(name)).unwrap().text(), case["text"]);
    }
}
