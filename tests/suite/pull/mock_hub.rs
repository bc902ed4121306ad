//! A hub on the loopback interface with one repository, which can be made to fail.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use serde_json::json;

use super::fixtures::Files;

pub const REPO: &str = "hf:owner/repo";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What goes wrong when a file is downloaded.
pub enum Fault {
    /// The connection closes half way.
    Cut,
    /// Half is sent, then the sender is told and the rest never comes.
    Stall(Sender<()>),
    /// An error page is sent instead.
    ErrorPage,
}

#[derive(Default)]
pub struct State {
    pub files: Files,
    /// Strikes the next download.
    pub fault: Option<Fault>,
    /// In place of [`COMMIT`].
    pub commit: Option<&'static str>,
    /// Whether requests get no answer at all.
    pub is_silent: bool,
    pub bytes_sent: usize,
    pub required_token: Option<&'static str>,
    /// The method and path of each request so far.
    pub requests: Vec<String>,
}

pub struct MockHub {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl MockHub {
    /// Serves `files` as [`REPO`] until the test process ends.
    pub fn serve(files: Files) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A client that hangs up is no fault of the hub's.
                answer(&stream, &shared).ok();
            }
        });
        Self { address, state }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The names of the files whose content has been asked for, in order.
    pub fn downloads(&self) -> Vec<String> {
        let name =
            |request: &String| Some(request.strip_prefix("GET /owner/repo/resolve/")?.split_once('/')?.1.to_owned());
        self.state().requests.iter().filter_map(name).collect()
    }
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first_line = lines.next().unwrap_or_default();
    let headers: Vec<_> = lines.collect();
    let [method, path, _] = first_line.split(' ').collect::<Vec<_>>()[..] else {
        return Ok(());
    };
    let mut state = state.lock().unwrap();
    state.requests.push(format!("{method} {path}"));
    if state.is_silent {
        drop(state);
        return io::copy(&mut stream, &mut io::sink()).map(drop);
    }

    let commit = state.commit.unwrap_or(COMMIT);
    let is_allowed = state.required_token.is_none_or(|token| {
        headers.iter().any(|header| header.eq_ignore_ascii_case(&format!("authorization: Bearer {token}")))
    });
    let name = path.strip_prefix(&format!("/owner/repo/resolve/{commit}/")).unwrap_or_default();
    let fault = state.fault.take_if(|_| method == "GET" && !name.is_empty());
    let (status, mut body) = match state.files.get(name) {
        _ if !is_allowed => (401, Vec::new()),
        Some(_) if matches!(fault, Some(Fault::ErrorPage)) => (403, b"<html>Denied</html>".to_vec()),
        Some(content) => (200, content.clone()),
        None if ["/api/models/owner/repo", "/api/models/owner/repo/revision/v1"].contains(&path) => {
            let siblings: Vec<_> = state.files.keys().map(|name| json!({"rfilename": name})).collect();
            (200, json!({"id": "owner/repo", "sha": commit, "siblings": siblings}).to_string().into())
        }
        None => (404, Vec::new()),
    };
    let last = headers.iter().find_map(|header| header.strip_prefix("range: bytes=0-")?.parse::<usize>().ok());
    body.truncate(last.map_or(usize::MAX, |last| last + 1));
    state.bytes_sent += if method == "GET" { body.len() } else { 0 };
    let (len, etag) = (body.len(), format!("{}-{}", name.replace('/', "-"), state.files.get(name).map_or(0, Vec::len)));
    drop(state);

    write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {len}\r\n")?;
    write!(stream, "ETag: \"{etag}\"\r\nX-Repo-Commit: {commit}\r\n\r\n")?;
    match fault {
        _ if method == "HEAD" => Ok(()),
        Some(Fault::Cut) => stream.write_all(&body[..len / 2]),
        Some(Fault::Stall(stalled)) => {
            stream.write_all(&body[..len / 2])?;
            stalled.send(()).unwrap();
            io::copy(&mut stream, &mut io::sink()).map(drop)
        }
        _ => stream.write_all(&body),
    }
}
