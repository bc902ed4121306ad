//! Models from the hub.

use std::fs;
use std::sync::mpsc;
use std::time::Duration;

use ggml_safe::DType;
use serde_json::json;

use super::fixtures::{edit, files, gguf, llama};
use super::mock_hub::{Fault, REPO};
use super::{User, file_name, printed_path};

fn user_with_one_gguf() -> User {
    User::new(files([("README.md", vec![]), ("model.gguf", gguf(0, 1)), ("mmproj-model.gguf", gguf(0, 1))]))
}

#[test]
fn the_only_gguf_is_downloaded_once_into_the_hub_cache() {
    let user = user_with_one_gguf();
    let path = user.pull(REPO);
    assert!(path.starts_with(user.path("hf/hub/models--owner--repo/snapshots")), "{path:?}");
    assert_eq!(fs::read(&path).unwrap(), gguf(0, 1));
    assert_eq!(user.hub.downloads(), ["model.gguf"]);

    user.hub.state().requests.clear();
    assert_eq!(user.pull(REPO), path);
    assert_eq!(user.hub.state().requests, [""; 0]);

    fs::remove_dir_all(user.path("hf")).unwrap();
    assert_eq!(fs::read(user.pull(REPO)).unwrap(), gguf(0, 1));
}

#[test]
fn several_models_are_listed_and_one_can_be_named() {
    let user = User::new(files([("a.gguf", gguf(0, 1)), ("ggml-tiny.bin", b"lmgg".into()), ("q/b.gguf", gguf(0, 1))]));
    user.assert_refused(REPO, "a.gguf, ggml-tiny.bin, q/b.gguf");
    user.assert_refused(&format!("{REPO}/c.gguf"), "there is no file c.gguf");
    user.assert_refused(&format!("{REPO}/a.gguf:q8_0"), "applies only to");
    assert_eq!(user.hub.downloads(), [""; 0]);
    for name in ["q/b.gguf", "ggml-tiny.bin"] {
        assert!(user.pull(format!("{REPO}/{name}")).ends_with(name));
    }
}

#[test]
fn a_split_gguf_comes_with_all_its_parts() {
    let [first, second] = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
    let user = User::new(files([(first, gguf(0, 2))]));
    user.assert_refused(REPO, &format!("there is no file {second}"));
    user.hub.state().files.insert(second.into(), gguf(1, 2));
    user.assert_refused(&format!("{REPO}/{second}"), &format!("name the first part, {first}"));
    assert_eq!(file_name(&user.pull(REPO)), first);
    assert_eq!(user.hub.downloads(), [first, second]);
}

#[test]
fn a_cached_checkpoint_needs_no_network_even_for_another_precision() {
    let user = User::new(llama(DType::BF16, 2));
    let converted = user.pull(REPO);
    user.hub.state().requests.clear();
    assert_ne!(user.pull(format!("{REPO}:q8_0")), converted);
    fs::remove_dir_all(user.path("hf")).unwrap();
    assert_eq!(user.pull(REPO), converted);
    assert_eq!(user.hub.state().requests, [""; 0]);
}

#[test]
fn a_checkpoint_that_cannot_be_converted_is_refused_before_its_weights_are_downloaded() {
    let mut checkpoint = llama(DType::F32, 1);
    edit(&mut checkpoint, "tokenizer.json", "/pre_tokenizer", json!({"type": "Metaspace"}));
    let user = User::new(checkpoint);
    user.assert_refused(REPO, "use a GGUF");
    assert_eq!(user.hub.downloads(), ["config.json", "tokenizer.json"]);
}

#[test]
fn a_failed_download_is_not_taken_for_the_model() {
    for (fault, cause) in [(Fault::Cut, "connection to the hub failed"), (Fault::ErrorPage, "and sent 19")] {
        let user = user_with_one_gguf();
        user.hub.state().fault = Some(fault);
        user.assert_refused(REPO, cause);
        assert_eq!(fs::read(user.pull(REPO)).unwrap(), gguf(0, 1));
    }
}

#[test]
fn a_killed_download_is_not_taken_for_the_model() {
    let user = user_with_one_gguf();
    let (stalled, has_stalled) = mpsc::channel();
    user.hub.state().fault = Some(Fault::Stall(stalled));
    let mut pull = user.command(REPO).spawn().unwrap();
    has_stalled.recv_timeout(Duration::from_secs(60)).unwrap();
    pull.kill().unwrap();
    pull.wait().unwrap();
    assert_eq!(fs::read(user.pull(REPO)).unwrap(), gguf(0, 1));
}

#[test]
fn processes_that_pull_at_once_share_one_download() {
    let user = User::new(llama(DType::F16, 1));
    let pulls = [(); 4].map(|()| user.command(REPO).spawn().unwrap());
    let paths = pulls.map(|pull| printed_path(pull.wait_with_output().unwrap()));
    assert!(paths.iter().all(|path| *path == paths[0]));
    assert_eq!(user.hub.downloads().iter().filter(|name| *name == "model.safetensors").count(), 1);
}

#[test]
fn a_missing_or_gated_repository_mentions_the_token_which_is_then_sent() {
    let user = user_with_one_gguf();
    user.assert_refused("hf:owner/other", "no such repository");
    user.hub.state().required_token = Some("made-up");
    user.assert_refused(REPO, "HF_TOKEN");
    assert_eq!(file_name(&printed_path(user.command(REPO).env("HF_TOKEN", "made-up").output().unwrap())), "model.gguf");
}
