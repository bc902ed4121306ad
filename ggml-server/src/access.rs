//! Decides who may call the server.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowOrigin, Any, CorsLayer};

use crate::App;
use crate::error::{ApiError, Result};

/// Browsers name the page in `Origin`, except when they take the server for the page's own. A page can bring that about
/// by pointing its name at this machine, and then that name is in `Host`.
pub async fn keep_out_pages(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response> {
    let refuse = |code, message| Err(ApiError::new(StatusCode::FORBIDDEN, code, message));
    let headers = request.headers();
    if headers.get_all(header::ORIGIN).iter().any(|origin| !app.settings.allows(origin.as_bytes())) {
        return refuse("origin_not_allowed", "web pages cannot call this server unless it allows their origin");
    }
    if app.settings.api_key.is_none() && !headers.get_all(header::HOST).iter().all(cannot_be_rebound) {
        return refuse(
            "host_not_allowed",
            "without an API key, this server answers only to localhost and to IP addresses",
        );
    }
    Ok(next.run(request).await)
}

fn cannot_be_rebound(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

pub async fn require_key(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response> {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, key)| key.trim());
    if app.settings.api_key.as_ref().is_some_and(|key| key.as_bytes().ct_ne(given.as_bytes()).into()) {
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", "the API key is missing or wrong"));
    }
    Ok(next.run(request).await)
}

/// Lets the allowed pages read the replies.
pub fn cors(app: Arc<App>) -> CorsLayer {
    let origins = AllowOrigin::predicate(move |origin, _| app.settings.allows(origin.as_bytes()));
    CorsLayer::new().allow_origin(origins).allow_methods(Any).allow_headers(AllowHeaders::mirror_request())
}
