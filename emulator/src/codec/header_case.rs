//! The spelling of HTTP header names, which Azure keeps where a name is the user's: an event's property, or a
//! blob's metadata key.
//!
//! hyper notes the spelling in a private extension, which it offers only to proxies: it fills one as it reads
//! a message, and obeys one as it writes. So both directions here pass a message through hyper, in memory.

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Extensions, HeaderValue, Request, Response};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

const PIPE_BYTES: usize = 16 << 10;

/// The headers whose lower-case names are `wanted`, under the names that the client wrote.
pub async fn as_sent(head: &Parts, wanted: impl Fn(&str) -> bool) -> Vec<(String, HeaderValue)> {
    let headers = || head.headers.iter().filter(|(name, _)| wanted(name.as_str()));
    let mut request = Request::new(Body::empty());
    request.headers_mut().extend(headers().map(|(name, _)| (name.clone(), HeaderValue::from_static(""))));
    if request.headers().is_empty() {
        return Vec::new();
    }
    *request.extensions_mut() = head.extensions.clone();
    let written = exchange(request, &[]).await.map(|(names, _)| names).unwrap_or_default();
    let spell = |name: &str| {
        written.iter().find(|spelled| spelled.eq_ignore_ascii_case(name)).cloned().unwrap_or(name.into())
    };
    headers().map(|(name, value)| (spell(name.as_str()), value.clone())).collect()
}

/// On a response: header names for [`apply`] to have written just as they are here.
#[derive(Clone, Default)]
pub struct Spellings(pub Vec<String>);

pub async fn apply<B>(response: &mut Response<B>) {
    if let Some(Spellings(names)) = response.extensions_mut().remove()
        && let Some((_, noted)) = exchange(Request::new(Body::empty()), &names).await
    {
        response.extensions_mut().extend(noted);
    }
}

/// Has hyper send `request`, and answers it with headers called `names`. Returns the header names that hyper
/// wrote, and what it noted of those that it read.
async fn exchange(request: Request<Body>, names: &[String]) -> Option<(Vec<String>, Extensions)> {
    let (near, far) = tokio::io::duplex(PIPE_BYTES);
    let mut client = http1::Builder::new();
    client.preserve_header_case(true).max_headers(names.len() + 1);
    let (mut sender, connection) = client.handshake(TokioIo::new(near)).await.ok()?;
    let server = async move {
        let (mut lines, mut written) = (BufReader::new(far).lines(), Vec::new());
        while let Some(line) = lines.next_line().await.ok()?.filter(|line| !line.is_empty()) {
            written.extend(line.split_once(':').map(|(name, _)| name.to_owned()));
        }
        let headers: String = names.iter().flat_map(|name| [name, ":\r\n"]).collect();
        let answer = format!("HTTP/1.1 204 No Content\r\n{headers}\r\n");
        lines.get_mut().write_all(answer.as_bytes()).await.ok().map(|()| written)
    };
    let (response, written, _) = tokio::join!(sender.send_request(request), server, connection);
    Some((written?, response.ok()?.into_parts().0.extensions))
}
