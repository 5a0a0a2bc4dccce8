//! A request's credential: Azure Storage's Shared Key signature, a shared access signature, or a bearer token.

use std::collections::BTreeMap;

use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

use crate::broker::BlobCredential;
use crate::model::blob::sas::SignedRequest;

/// In the order in which they are signed.
const SIGNED_HEADERS: [&str; 11] = [
    "content-encoding",
    "content-language",
    "content-length",
    "content-md5",
    "content-type",
    "date",
    "if-modified-since",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "range",
];

fn header<'a>(head: &'a Parts, name: &str) -> &'a str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub fn credential<'a>(
    head: &'a Parts,
    parameters: &'a BTreeMap<String, String>,
    [container, blob]: [Option<&'a str>; 2],
) -> Option<BlobCredential<'a>> {
    if parameters.contains_key("sig") {
        let (method, only_creates) = (head.method.as_str(), header(head, "if-none-match") == "*");
        return Some(BlobCredential::Sas(SignedRequest {
            parameters,
            method,
            container,
            blob,
            only_creates,
        }));
    }
    let (scheme, rest) = header(head, "authorization").split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(BlobCredential::Bearer { token: rest, dialled: header(head, "host") });
    }
    let (account, signature) = rest.split_once(':').filter(|_| scheme == "SharedKey")?;
    let date =
        Some(header(head, "x-ms-date")).filter(|date| !date.is_empty()).unwrap_or(header(head, "date"));
    Some(BlobCredential::SharedKey {
        signature: BASE64_STANDARD.decode(signature).unwrap_or_default(),
        signed_at: httpdate::parse_http_date(date).ok(),
        texts: signed_texts(head, account),
    })
}

/// What the client may have signed. Azure sorts header names as English words, which some clients copy and some
/// do not; the two orders differ only for metadata names with digits and underscores.
fn signed_texts(head: &Parts, account: &str) -> [String; 2] {
    let mut start = format!("{}\n", head.method);
    for name in SIGNED_HEADERS {
        let value = header(head, name);
        start.extend([if (name, value) == ("content-length", "0") { "" } else { value }, "\n"]);
    }
    let mut parameters = BTreeMap::<String, Vec<_>>::new();
    for pair in head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        parameters
            .entry(name.to_ascii_lowercase())
            .or_default()
            .push(percent_decode_str(value).decode_utf8_lossy());
    }
    let mut resource = format!("/{account}{}", head.uri.path());
    for (name, mut values) in parameters {
        values.sort();
        resource += &format!("\n{name}:{}", values.join(","));
    }
    let mut by_byte: Vec<&str> = head.headers.keys().map(|name| name.as_str()).collect();
    by_byte.retain(|name| name.starts_with("x-ms-"));
    by_byte.sort_unstable();
    let mut as_words = by_byte.clone();
    as_words.sort_by_cached_key(|name| name.replace('-', "").replace('_', " "));
    [by_byte, as_words].map(|names| {
        let own: String = names.iter().map(|name| format!("{name}:{}\n", header(head, name))).collect();
        format!("{start}{own}{resource}")
    })
}
