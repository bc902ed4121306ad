//! Who may call the server.

use super::{Running, refusal};
use crate::catalog::toy;
use crate::support::builder;

#[test]
fn web_pages_are_kept_out_unless_their_origin_is_allowed() {
    let allowed = "https://chat.example.org";
    let server =
        Running::start(builder(), vec![toy("llama")], |settings| settings.origins = vec![format!("{allowed}/")]);
    for (name, value) in [
        ("origin", "https://other.example.org"),
        ("origin", "null"),
        ("host", "rebound.example.org:11500"),
        ("host", "localhost.example.org"),
    ] {
        for request in [server.get("/health"), server.get("/v1/models"), server.chat("llama", serde_json::json!({}))] {
            assert_eq!(refusal(request.header(name, value)).0, 403, "{value}");
        }
    }
    for host in ["LOCALHOST:1", "[::1]:11500", "127.0.0.1"] {
        assert_eq!(server.get("/v1/models").header("host", host).send().unwrap().status(), 200);
    }
    let preflight = server.client.request(reqwest::Method::OPTIONS, format!("http://{}/v1/embeddings", server.address));
    for request in [preflight.header("access-control-request-method", "POST"), server.get("/v1/models")] {
        let response = request.header("origin", allowed).send().unwrap();
        assert!(response.status() == 200 && response.headers()["access-control-allow-origin"] == allowed);
    }
}

#[test]
fn a_key_guards_all_but_health_and_then_any_host_will_do() {
    let server =
        Running::start(builder(), vec![toy("llama")], |settings| settings.api_key = Some("made-up".to_owned()));
    for path in ["/v1/models", "/v1/models/llama", "/metrics", "/status"] {
        for request in
            [server.get(path), server.get(path).bearer_auth("made-u"), server.get(path).bearer_auth("made-uq")]
        {
            assert_eq!(refusal(request).0, 401);
        }
        assert_eq!(
            server.get(path).bearer_auth("made-up").header("host", "gpu.example.org").send().unwrap().status(),
            200
        );
    }
    assert_eq!(refusal(server.chat("llama", serde_json::json!({}))).0, 401);
    assert_eq!(server.get("/health").send().unwrap().status(), 200);
}
