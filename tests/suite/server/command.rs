//! `ggml-turns serve` and `ps`.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use serde_json::json;

use super::{answer, chunks, client, joined};
use crate::command::assert_refused;
use crate::support::{command, device, printed, synthetic};

fn serve() -> Command {
    let mut serve = command("serve");
    serve.args(["--device", &device().to_string()]).env_remove("GGML_TURNS_API_KEY");
    serve
}

#[test]
fn a_folder_and_a_settings_file_are_served_until_sigterm_and_no_prompt_is_logged() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::create_dir(path("deep")).unwrap();
    for (name, model) in
        [("deep/qwen3.5 \"é\".gguf", "llama-toy"), ("base.bin", "whisper-toy"), ("mmproj-f16.gguf", "llama-toy")]
    {
        std::os::unix::fs::symlink(synthetic(model), path(name)).unwrap();
    }
    fs::write(path("broken.gguf"), "<html>").unwrap();
    fs::write(path("key"), "made-up\r\n").unwrap();
    let settings = "\u{FEFF}[models.short]\r\nsource = 'mmproj-f16.gguf'\r\naliases = ['gpt-4o']\r\nmax_tokens = 50\r\ngpu_layers = 3\r\nreasoning = false\r\ntemperature = 0\r\n";
    fs::write(path("models.toml"), settings).unwrap();

    let mut serve = serve();
    serve.args(["--listen", "0", "--log", "trace", "--models"]).arg(folder.path());
    serve.arg("--config").arg(path("models.toml")).arg("--api-key-file").arg(path("key"));
    let mut server = serve.stderr(Stdio::piped()).spawn().unwrap();
    let (mut log, mut notes) = (BufReader::new(server.stderr.take().unwrap()), String::new());
    while !notes.ends_with("/v1\n") {
        assert!(log.read_line(&mut notes).unwrap() > 0, "{notes}");
    }
    let url = notes.split_whitespace().next_back().unwrap();
    let log = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into_owned()).unwrap()
    });

    let models = answer(client().get(format!("{url}/models")).bearer_auth("made-up"));
    let body = json!({"model": "gpt-4o", "stream": true, "messages": [{"role": "user", "content": "zebra"}]});
    let stream = client().post(format!("{url}/chat/completions")).bearer_auth("made-up").json(&body).send().unwrap();
    let ps = |key| command("ps").args(["--server", url]).env("GGML_TURNS_API_KEY", key).output().unwrap();
    let (shown, refused) = (ps("made-up"), ps(""));
    // SAFETY: it is a child that has not been waited for.
    unsafe { libc::kill(server.id().cast_signed(), libc::SIGTERM) };
    let (stream, status) = (chunks(stream), server.wait().unwrap());

    let names = Vec::from_iter(models["data"].as_array().unwrap().iter().map(|model| &model["id"]));
    assert_eq!(names, ["short", "gpt-4o", "qwen3.5 \"é\"", "base", "whisper-1"]);
    assert!(notes.contains("leaving out") && notes.contains("broken.gguf"), "{notes}");
    let (shown, log) = (printed(shown), log.join().unwrap());
    assert!(shown.lines().any(|line| line.starts_with("base ") && line.ends_with("never")), "{shown}");
    assert!(String::from_utf8_lossy(&refused.stderr).contains("needs its API key"));
    assert!(status.success() && joined(&stream, "/choices/0/finish_reason") == "length");
    assert!(log.contains("/v1/chat/completions") && !log.contains("zebra") && !log.contains("made-up"));
}

#[test]
fn what_is_unsafe_or_mistaken_is_refused_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let toy = || {
        let mut serve = serve();
        serve.arg("synthetic:llama-toy");
        serve
    };
    assert_refused(toy().args(["--listen", "0.0.0.0:0"]), "needs an API key");
    assert_refused(toy().args(["--allow-origin", "*"]), "is not an origin");
    assert_refused(toy().args(["--listen", "0", "--wyoming", "0"]), "Wyoming needs a speech model");
    assert_refused(toy().arg("synthetic:llama-toy"), "two models are named");
    assert_refused(serve().env("GGML_TURNS_CACHE", folder.path()), "there are no models to offer");
    let path = folder.path().join("models.toml");
    for (settings, cause) in [
        ("[models.'synthetic:llama-toy']\n\ncontext = 1", "line 3: unknown field `context`"),
        ("[models.'synthetic:llama-toy']\nctx = 0", "outside the model's range"),
        ("[models.'synthetic:llama-toy']\nlanguage = 'en'", "does not apply to language models"),
        ("[models.a]\nsource = 'synthetic:whisper-toy'\nlanguage = 'germn'", "unknown language"),
        ("[models.qwen2.5]", "in quotes"),
        ("[models.other]\nctx = 1", "is not one of synthetic:llama-toy"),
        ("[models.'synthetic:llama-toy']\ntop_p = 7", "top_p is 7"),
        ("[models.a]\nsource = 'synthetic:llama-toy'\naliases = ['a']", "is given twice"),
    ] {
        fs::write(&path, settings).unwrap();
        assert_refused(toy().args(["--listen", "0", "--config"]).arg(&path), cause);
    }
    assert!(printed(command("completions").arg("Bash").output().unwrap()).contains("--allow-origin"));
}
