//! Keeps web pages on other sites from driving the emulator through the user's browser.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::App;
use super::error::ApiError;
use super::extract::host;
use crate::api::NOT_A_BROWSER;
use crate::model::names::quoted;

pub async fn refuse_other_sites(State(app): State<App>, request: Request, next: Next) -> Response {
    match objection(request.headers(), &app.allowed_hosts).filter(|_| request.uri().path() != "/health") {
        Some(why) => {
            tracing::warn!("HTTP request refused: {why}");
            ApiError::new(StatusCode::FORBIDDEN, "other-site", why).into_response()
        }
        None => next.run(request).await,
    }
}

/// Another site can only have a name under a top-level domain. `CONTAINER.NETWORK` and the like are local.
fn can_be_registered(name: &str) -> bool {
    let name = name.trim_end_matches('.');
    name.rsplit_once('.').is_some_and(|(_, top)| tld::exist(top) || top == "onion")
        && !name.ends_with(".home.arpa")
}

fn is_trusted(name: &str, allowed_hosts: &[String]) -> bool {
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || !can_be_registered(name)
        || allowed_hosts.iter().any(|host| host.eq_ignore_ascii_case(name))
}

/// Whether a WebSocket comes from a page that is neither on this machine nor under a local or allowed name. Some
/// SDKs send an `Origin` too, but a page cannot hide its browser's `User-Agent`.
pub fn is_foreign_page(headers: &HeaderMap, allowed_hosts: &[String]) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_local = |origin: &str| {
        let authority = origin.split_once("://").and_then(|(_, rest)| rest.parse::<Authority>().ok());
        authority.is_some_and(|authority| {
            let name = authority.host().to_ascii_lowercase();
            let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
            address.map_or_else(
                |_| is_trusted(&name, allowed_hosts),
                |address| address.is_loopback() || allowed_hosts.contains(&name),
            )
        })
    };
    text(header::USER_AGENT).is_some_and(|agent| agent.starts_with("Mozilla/"))
        && text(header::ORIGIN).is_some_and(|origin| !is_local(origin))
}

pub fn objection(headers: &HeaderMap, allowed_hosts: &[String]) -> Option<String> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let dialled = text(header::HOST.as_str()).unwrap_or_default();
    if let Some(origin) = text("origin")
        .filter(|origin| origin.split_once("://").is_none_or(|(_, from)| !from.eq_ignore_ascii_case(dialled)))
    {
        return Some(format!("a page on {} may not use this emulator", quoted(origin)));
    }
    // A link from elsewhere may open a page of ours. It may not fetch from us or frame us.
    let followed_a_link = text("sec-fetch-dest") == Some("document");
    if matches!(text("sec-fetch-site"), Some("cross-site" | "same-site")) && !followed_a_link {
        return Some("a page on another site may not use this emulator".into());
    }
    // After DNS rebinding a foreign page is of the same origin, and only its host name gives it away.
    let name = host(headers).map_or_else(|| dialled.to_owned(), |host| host.host().to_ascii_lowercase());
    let allowed = headers.contains_key(NOT_A_BROWSER) || is_trusted(&name, allowed_hosts);
    (!allowed).then(|| {
        format!(
            "the host name {} could belong to another site; start hubsim with --allow-host for it",
            quoted(&name)
        )
    })
}
