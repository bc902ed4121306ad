//! `list`, `rm` and `pull --update`.

use std::fs;

use ggml_safe::DType;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::fixtures::{files, gguf, llama};
use super::mock_hub::{COMMIT, REPO};
use super::{User, printed_path};
use crate::command::assert_refused;
use crate::support::{json_lines, printed};

impl User {
    fn list(&self) -> Vec<String> {
        let models = json_lines(self.subcommand("list").arg("--json")).remove(0);
        models.as_array().unwrap().iter().map(|model| model["name"].as_str().unwrap().to_owned()).collect()
    }

    fn remove(&self, name: &str) {
        printed(self.subcommand("rm").arg(name).output().unwrap());
    }

    fn blobs(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("hf/hub/models--owner--repo/blobs")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

#[test]
fn what_was_pulled_is_listed_and_can_be_deleted_with_its_checkpoint() {
    let (user, quantised) = (User::new(llama(DType::F16, 1)), format!("{REPO}:q8_0"));
    let paths = [REPO, &quantised, "synthetic:whisper-toy"].map(|name| user.pull(name));
    assert_eq!(user.list(), [REPO, &quantised, "synthetic:whisper-toy"]);
    let has_weights = || user.blobs().iter().any(|name| name.contains("safetensors"));

    user.remove(&format!("{REPO}:Q8_0"));
    assert!(has_weights() && paths[0].exists() && !paths[1].exists());
    user.remove(REPO);
    user.remove("synthetic:whisper-toy");
    assert!(!has_weights() && user.list().is_empty() && !paths.iter().any(|path| path.exists()));
}

#[test]
fn a_users_own_files_are_never_deleted() {
    let user = User::new(files([]));
    let (ready, checkpoint) =
        (user.folder("ready", &files([("m.gguf", gguf(0, 1))])), user.folder("checkpoint", &llama(DType::F16, 1)));
    for name in ["ready", "ready/m.gguf", "checkpoint", REPO] {
        assert_refused(user.subcommand("rm").arg(name), "not among the models that have been pulled");
    }
    let converted = user.pull("checkpoint");
    user.remove("checkpoint");
    assert!(!converted.exists() && ready.join("m.gguf").exists() && checkpoint.join("model.safetensors").exists());
}

#[test]
fn a_file_stays_while_another_name_has_it_or_if_another_tool_downloaded_it() {
    let user = User::new(files([("m-Q4_0.gguf", gguf(0, 1)), ("m-Q8_0.gguf", gguf(0, 1))]));
    let foreign =
        user.folder(&format!("hf/hub/models--owner--repo/snapshots/{COMMIT}"), &files([("m-Q8_0.gguf", gguf(0, 1))]));
    user.folder("hf/hub/models--owner--repo/refs", &files([("main", COMMIT.into())]));
    let names = ["/m-Q4_0.gguf", ":Q4_0", ":Q8_0"].map(|end| format!("{REPO}{end}"));
    let [ours, ..] = names.each_ref().map(|name| user.pull(name));
    assert_eq!(user.list(), names);

    user.remove(&names[1]);
    user.remove(&names[2]);
    assert!(ours.exists() && user.list() == names[..1]);
    user.remove(&names[0]);
    user.hub.state().commit = Some("fedcba9876543210fedcba9876543210fedcba98");
    printed(user.command(&names[2]).arg("--update").output().unwrap());
    assert!(!ours.exists() && foreign.join("m-Q8_0.gguf").exists());
}

#[test]
fn an_update_moves_one_name_and_deletes_only_what_no_name_uses() {
    let user = User::new(files([("m-Q4_0.gguf", gguf(0, 1)), ("m-Q8_0.gguf", gguf(0, 1))]));
    let [small, large] = ["Q4_0", "Q8_0"].map(|tag| format!("{REPO}:{tag}"));
    let update = |name: &str| printed_path(user.command(name).arg("--update").output().unwrap());
    let (old_small, old_large) = (user.pull(&small), user.pull(&large));
    assert_eq!(update(&small), old_small);

    let newer = [gguf(0, 1), vec![0; 32]].concat();
    user.hub.state().commit = Some("fedcba9876543210fedcba9876543210fedcba98");
    user.hub.state().files.insert("m-Q4_0.gguf".to_owned(), newer.clone());
    assert_eq!((user.pull(&small), fs::read(update(&small)).unwrap()), (old_small.clone(), newer));
    assert!(!old_small.exists() && user.pull(&large) == old_large && user.blobs().len() == 2);
    // This file has not changed, so both commits have the same blob.
    assert_eq!(fs::read(update(&large)).unwrap(), gguf(0, 1));
}

#[test]
fn the_cache_of_the_first_release_is_listed_and_needs_no_network() {
    let (user, quantised) = (User::new(llama(DType::F16, 1)), format!("{REPO}:q8_0"));
    let converted = user.pull(&quantised);
    let key = |text: &str| String::from_iter(Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")));
    assert_eq!(converted, user.path(&format!("cache/converted/repo-{}-q8_0.gguf", key(&format!("1 {COMMIT}")))));
    fs::remove_dir_all(user.path("cache/listings")).unwrap();
    let listing = json!({"commit": COMMIT, "names": Vec::from_iter(llama(DType::F16, 1).into_keys())});
    user.folder("cache/listings", &files([(&format!("repo-{}.json", key("owner/repo/")), listing.to_string().into())]));
    user.hub.state().requests.clear();

    assert_eq!(user.list(), [&*quantised]);
    fs::remove_dir_all(user.path("hf")).unwrap();
    assert_eq!(user.list(), [converted.to_str().unwrap()]);
    assert_eq!((user.pull(&quantised), user.list()), (converted, vec![quantised]));
    assert_eq!(user.hub.state().requests, [""; 0]);
}
