//! Saving and resuming conversations.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use ggml_safe::{CacheType, ChatOptions, ContextOptions, Error, Message, Role, ToolCall};

use crate::assert_fails;
use crate::command::toy_talk;
use crate::support::{self, Models, gpu, synthetic};

#[test]
fn a_resumed_conversation_goes_on_without_evaluating_its_history() {
    let (models, folder) = (Models::toys(), tempfile::tempdir().unwrap());
    let (path, (expected, _)) = (folder.path().join("chat"), models.reference(true));
    let mut pair = models.load(gpu());
    pair.exchange(1).unwrap();
    pair.chat.save(&path).unwrap();
    drop(pair);

    let mut pair = models.load(gpu());
    assert!(pair.chat.resume(&path).unwrap().is_cached);
    assert_eq!(pair.exchange(2).unwrap(), expected[1]);
}

#[test]
fn with_another_model_or_other_settings_the_messages_survive() {
    let (gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    let (path, mut chat) = (folder.path().join("chat"), Models::toys().load_chat(&gpu).unwrap());
    chat.reply("Hello").unwrap().text().unwrap();
    chat.save(&path).unwrap();

    for (name, cache_type) in [("moe-toy", CacheType::F16), ("llama-toy", CacheType::Q8_0)] {
        let context = ContextOptions { cache_type, ..ContextOptions::default() };
        let mut other =
            support::load_llama(&gpu, synthetic(name)).chat(ChatOptions { context, ..ChatOptions::default() }).unwrap();
        let resumed = other.resume(&path).unwrap();
        assert!(!resumed.is_cached && resumed.model.starts_with("llama-toy"));
        assert_eq!(other.messages(), chat.messages());
        let reply = other.reply("More").unwrap();
        assert_eq!(reply.info().prompt_tokens_evaluated, reply.info().prompt_tokens);
    }
}

#[test]
fn a_damaged_file_is_an_error_that_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut chat) = (folder.path().join("chat"), Models::toys().load_chat(&gpu()).unwrap());
    chat.reply("Hello").unwrap().text().unwrap();
    chat.save(&path).unwrap();
    let (whole, messages) = (fs::read(&path).unwrap(), chat.messages().to_vec());

    let cut = [0, 5, 12, 30, whole.len() / 2, whole.len() - 1].map(|length| whole[..length].to_vec());
    let flipped =
        [9, 15, 40, whole.len() / 2].map(|index| [&whole[..index], &[!whole[index]], &whole[index + 1..]].concat());
    for damaged in cut.iter().chain(&flipped) {
        fs::write(&path, damaged).unwrap();
        assert_fails!(chat.resume(&path), Error::InvalidFile { .. });
        assert_eq!((chat.messages(), &fs::read(&path).unwrap()), (&messages[..], damaged));
    }
    let reply = chat.reply("More").unwrap();
    assert!(reply.info().prompt_tokens_evaluated < reply.info().prompt_tokens);
}

#[test]
fn a_file_of_format_1_opens_and_the_cache_of_an_earlier_engine_is_evaluated_again() {
    let gpu = gpu();
    let [mut chat, mut fresh] = [(); 2].map(|()| Models::toys().load_chat(&gpu).unwrap());
    // llama.cpp 0.6 saved it, with this model and these settings.
    assert!(!chat.resume("tests/data/format-1.chat").unwrap().is_cached);
    let saved = vec![Message::new(Role::User, "é"), Message::new(Role::Assistant, " w570")];
    assert_eq!(chat.messages(), saved);

    fresh.set_messages(saved);
    let [resumed, expected] = [chat, fresh].map(|mut chat| {
        let text = chat.reply("More").unwrap().text().unwrap();
        (text, support::bits(chat.context().logits().unwrap()))
    });
    assert!(resumed == expected);
}

#[test]
fn sim_a_process_killed_while_it_saves_leaves_a_whole_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut chat) = (folder.path().join("chat"), Models::toys().load_chat(&gpu()).unwrap());
    chat.reply(&" a".repeat(1000)).unwrap().next();
    chat.save(&path).unwrap();
    let saves_under_way = || fs::read_dir(&folder).unwrap().count() - 1;

    for delay in (0..12).map(|step| Duration::from_micros(step * step * 50)) {
        let (before, mut talk) = (saves_under_way(), toy_talk());
        let mut process = talk
            .arg("--session")
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        process.stdin.take().unwrap().write_all("a\n".repeat(50).as_bytes()).unwrap();
        while saves_under_way() == before {
            assert!(process.try_wait().unwrap().is_none(), "no save was seen");
        }
        std::thread::sleep(delay);
        process.kill().and_then(|()| process.wait()).unwrap();
        assert!(chat.resume(&path).unwrap().is_cached);
    }
    assert!(saves_under_way() > 0, "no kill came in the middle of a save");
}

#[test]
fn a_file_of_format_2_holds_reasoning_calls_and_results() {
    let mut calling = Message::new(Role::Assistant, "");
    calling.reasoning = "hm".to_owned();
    calling.calls = vec![ToolCall { id: "1".to_owned(), name: "clock".to_owned(), arguments: "{}".to_owned() }];
    let messages = vec![Message::new(Role::User, "When?"), calling, Message::tool_result("1", "noon")];

    let (gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    let (path, mut chat) = (folder.path().join("chat"), Models::toys().load_chat(&gpu).unwrap());
    chat.set_messages(messages.clone());
    chat.save(&path).unwrap();
    for path in [&*path, "tests/data/format-2.chat".as_ref()] {
        chat.set_messages(Vec::new());
        chat.resume(path).unwrap();
        assert_eq!(chat.messages(), messages);
    }
}

#[test]
fn a_chat_does_not_overwrite_the_turns_that_another_has_saved() {
    let (gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    let (path, [mut first, mut second]) =
        (folder.path().join("chat"), [(); 2].map(|()| Models::toys().load_chat(&gpu).unwrap()));
    first.save(&path).unwrap();
    second.resume(&path).unwrap();
    first.reply("One").unwrap().text().unwrap();
    first.save(&path).unwrap();
    second.reply("Two").unwrap().text().unwrap();
    assert_fails!(second.save(&path), Error::Io { .. });
    second.resume(&path).unwrap();
    assert_eq!(second.messages(), first.messages());
    second.save(&path).unwrap();
}
