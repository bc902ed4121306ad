//! The server, on synthetic and scripted models. tests/clients drives it with real clients on trained ones.

mod access;
mod api;
mod command;
mod lifetime;
mod soak;
mod wire;

use std::net::SocketAddr;

use ggml_safe::catalog::{Catalog, Offer};
use ggml_safe::{Gpu, GpuBuilder, ReplyOptions};
use ggml_server::report::Report;
use ggml_server::{Monitor, Server, Settings};
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::tools::question;

/// A server in this process, on ports that the system chose.
struct Running {
    gpu: Gpu,
    address: SocketAddr,
    wyoming: Option<SocketAddr>,
    client: Client,
    stop: Option<oneshot::Sender<()>>,
    served: Option<JoinHandle<bool>>,
    runtime: Runtime,
}

impl Running {
    fn start(builder: GpuBuilder, offers: Vec<Offer>, configure: impl FnOnce(&mut Settings)) -> Self {
        let (monitor, mut settings, runtime) = (Monitor::default(), Settings::default(), Runtime::new().unwrap());
        let gpu = builder.on_switch(monitor.observer()).build().unwrap();
        settings.listen.set_port(0);
        settings.wyoming = Some(settings.listen).filter(|_| offers.iter().any(|offer| !offer.languages().is_empty()));
        configure(&mut settings);
        let server = runtime.block_on(Server::bind(Catalog::new(&gpu, offers).unwrap(), monitor, settings)).unwrap();
        let (address, wyoming, (stop, stopped)) =
            (server.address().unwrap(), server.wyoming_address().unwrap(), oneshot::channel());
        let served = Some(runtime.spawn(server.run(async { stopped.await.unwrap_or_default() })));
        Self { gpu, address, wyoming, client: client(), stop: Some(stop), served, runtime }
    }

    fn of(offers: Vec<Offer>) -> Self {
        Self::start(crate::support::builder(), offers, |_| ())
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("http://{}{path}", self.address))
    }

    fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("http://{}/v1/{path}", self.address))
    }

    /// Asks [`question`], with these fields added.
    fn chat(&self, model: &str, fields: Value) -> RequestBuilder {
        let mut body =
            json!({"model": model, "temperature": 0, "messages": [{"role": "user", "content": question().content}]});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.post("chat/completions").json(&body)
    }

    fn upload(&self, file: &[u8], fields: &[(&str, &str)]) -> RequestBuilder {
        let part = |name: &str| format!("--boundary\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
        let fields = String::from_iter(fields.iter().map(|(name, value)| format!("{}{value}\r\n", part(name))));
        let body = [fields.as_bytes(), part("file").as_bytes(), file, b"\r\n--boundary--\r\n"].concat();
        self.post("audio/transcriptions").header("content-type", "multipart/form-data; boundary=boundary").body(body)
    }

    fn report(&self) -> Report {
        self.get("/status").send().unwrap().json().unwrap()
    }

    /// Returns whether all requests were finished.
    fn drain(&mut self) -> bool {
        self.stop = None;
        self.served.take().is_none_or(|served| self.runtime.block_on(served).unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.drain();
    }
}

fn client() -> Client {
    Client::builder().no_proxy().tls_certs_only([]).timeout(std::time::Duration::from_secs(300)).build().unwrap()
}

/// A model that answers [`question`] with this output, under these options.
fn saying(name: &str, output: &str, options: &ReplyOptions) -> (TempDir, Offer) {
    let mut model = crate::tools::model();
    let script = model.cut(output, 4, &mut fastrand::Rng::with_seed(1));
    let (folder, path) = model.write(model.responder().prompt_for(&[question()], options).unwrap().len(), &script);
    let mut offer = Offer::new(name, path).unwrap();
    offer.context = crate::support::sized(2048);
    (folder, offer)
}

#[track_caller]
fn answer(request: RequestBuilder) -> Value {
    let response = request.send().unwrap();
    assert_eq!(response.status(), 200, "{:?}", response.text());
    response.json().unwrap()
}

/// The objects of a stream, which must end as OpenAI's do.
#[track_caller]
fn chunks(response: Response) -> Vec<Value> {
    let text = response.text().unwrap();
    let events = text.strip_suffix("data: [DONE]\n\n").unwrap_or_else(|| panic!("{text}"));
    events
        .split_terminator("\n\n")
        .map(|event| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap())
        .collect()
}

/// All that a stream's chunks have at a JSON pointer.
fn joined(chunks: &[Value], pointer: &str) -> String {
    chunks.iter().filter_map(|chunk| chunk.pointer(pointer)?.as_str()).collect()
}

/// The status, and the error in OpenAI's shape.
#[track_caller]
fn refusal(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().unwrap();
    let (status, body) = (response.status().as_u16(), response.json::<Value>().unwrap());
    assert!(["message", "type", "code"].iter().all(|field| body["error"][field].is_string()), "{status} {body}");
    (status, body["error"].clone())
}
