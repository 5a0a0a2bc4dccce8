//! Reading to the end of a request that was answered without its body, as a refused one is.
//!
//! Otherwise hyper closes the connection without saying so, and the client's next request on it fails.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::{Request, header};
use tokio::runtime::Handle;

/// Past either, the connection closes after all. The bytes are not kept.
const MOST_BYTES: usize = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

/// `None` once it has ended.
struct Drained(Option<Incoming>);

pub fn drain_on_drop(request: Request<Incoming>) -> Request<axum::body::Body> {
    // A client that waits for leave to send its body may never send it.
    if request.body().is_end_stream() || request.headers().contains_key(header::EXPECT) {
        return request.map(axum::body::Body::new);
    }
    request.map(|body| axum::body::Body::new(Drained(Some(body))))
}

impl Body for Drained {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context));
        if !matches!(frame, Some(Ok(_))) {
            self.0 = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for Drained {
    fn drop(&mut self) {
        let worth_it =
            |body: &Incoming| !body.is_end_stream() && body.size_hint().lower() <= MOST_BYTES as u64;
        let (Some(body), Ok(runtime)) = (self.0.take().filter(worth_it), Handle::try_current()) else {
            return;
        };
        runtime.spawn(async move {
            let mut body = Limited::new(body, MOST_BYTES);
            let rest = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = tokio::time::timeout(PATIENCE, rest).await;
        });
    }
}
