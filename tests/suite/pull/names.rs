//! Tags, revisions, and a hub that is out of reach.

use std::fs;

use ggml_safe::DType;

use super::fixtures::{files, gguf, llama};
use super::mock_hub::{COMMIT, Fault, REPO};
use super::{User, file_name, printed_path};
use crate::command::assert_refused;
use crate::support::{device, json_lines, synthetic};

#[test]
fn a_tag_picks_a_ready_made_file_and_never_a_companion() {
    let names = [
        "imatrix-Q8_0.gguf",
        "m-Q4_K_M.gguf",
        "m-Q8_0.gguf",
        "mmproj-Q4_K_M.gguf",
        "mtp-Q4_K_M.gguf",
        "eagle3-Q8_0.gguf",
    ];
    let quantised = files(names.map(|name| (name, gguf(0, 1))));
    let user = User::new(quantised.clone());
    user.folder("local", &quantised);
    for place in [REPO, "local"] {
        assert_eq!(file_name(&user.pull(format!("{place}:q4_k_m"))), "m-Q4_K_M.gguf");
        assert_eq!(file_name(&user.pull(format!("{place}:Q8_0"))), "m-Q8_0.gguf");
        user.assert_refused(&format!("{place}:Q2_K"), "there is no Q2_K among m-Q4_K_M.gguf, m-Q8_0.gguf");
    }
    User::new(llama(DType::F16, 1)).assert_refused(&format!("{REPO}:Q4_K_M"), "converted to f16, q8_0, q5_0, q4_0");
}

#[test]
fn a_revision_keeps_its_own_commit() {
    let user = User::new(files([("model.gguf", gguf(0, 1))]));
    let tagged = user.pull(format!("{REPO}@v1"));
    assert_eq!(user.hub.state().requests[0], "GET /api/models/owner/repo/revision/v1");
    user.hub.state().commit = Some("fedcba9876543210fedcba9876543210fedcba98");
    assert_ne!(user.pull(REPO), tagged);
    assert_eq!(user.pull(format!("{REPO}@v1")), tagged);
    user.assert_refused(&format!("{REPO}@v2"), "not found: v2");
}

#[test]
fn offline_mode_sends_nothing_and_uses_what_another_tool_has_downloaded() {
    let user = User::new(files([]));
    let offline = || {
        let mut command = user.command(format!("{REPO}:Q4_0"));
        command.env("HF_HUB_OFFLINE", "True");
        command
    };
    assert_refused(&mut offline(), "offline mode is on");
    let snapshot =
        user.folder(&format!("hf/hub/models--owner--repo/snapshots/{COMMIT}"), &files([("m-Q4_0.gguf", gguf(0, 1))]));
    user.folder("hf/hub/models--owner--repo/refs", &files([("main", COMMIT.into())]));
    assert_eq!(printed_path(offline().output().unwrap()), snapshot.join("m-Q4_0.gguf"));
    assert_eq!(user.hub.state().requests, [""; 0]);
}

#[test]
fn a_conversion_of_another_tools_files_is_not_taken_for_one_of_the_whole_repository() {
    let user = User::new(llama(DType::F16, 1));
    user.folder(&format!("hf/hub/models--owner--repo/snapshots/{COMMIT}"), &llama(DType::F16, 1));
    user.folder("hf/hub/models--owner--repo/refs", &files([("main", COMMIT.into())]));
    user.hub.state().is_silent = true;
    let partial = printed_path(user.command(REPO).env("HF_HUB_DOWNLOAD_TIMEOUT", "1").output().unwrap());
    user.hub.state().is_silent = false;
    assert_ne!(printed_path(user.command(REPO).arg("--update").output().unwrap()), partial);
}

#[test]
fn a_hub_that_stalls_is_an_error() {
    let (user, (stalled, _has_stalled)) = (User::new(files([("model.gguf", gguf(0, 1))])), std::sync::mpsc::channel());
    user.hub.state().fault = Some(Fault::Stall(stalled));
    assert_refused(user.command(REPO).env("HF_HUB_DOWNLOAD_TIMEOUT", "2"), "sent nothing for 2 s");
    user.hub.state().is_silent = true;
    assert_refused(user.command(REPO).env("HF_HUB_DOWNLOAD_TIMEOUT", "1"), "sent nothing for 1 s");
}

#[test]
fn an_estimate_downloads_only_the_header_and_keeps_nothing() {
    let path = synthetic("llama-toy");
    let mut model = fs::read(&path).unwrap();
    model.resize(model.len() + (32 << 20), 1);
    let user = User::new(files([("model.gguf", model)]));
    let estimate = |llm: &str| {
        let mut command = user.subcommand("estimate");
        json_lines(command.args(["--json", "--vram", "4G", "--device", &device().to_string(), "--llm", llm])).remove(0)
    };
    assert_eq!(estimate(REPO), estimate(path.to_str().unwrap()));
    assert!(user.hub.state().bytes_sent < 9 << 20);
    assert_eq!(json_lines(user.subcommand("list").arg("--json")), [serde_json::json!([])]);
}
