//! HTTP for `object_store`, on the hyper and rustls that are here anyway. It follows no redirect and no proxy.

use std::sync::LazyLock;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse,
    HttpResponseBody, HttpService,
};
use rustls::{ClientConfig, RootCertStore};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the 5 seconds after which Node, and so Azurite, closes an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_ERROR_BYTES: usize = 64 << 10;

/// The system's, or those in `SSL_CERT_FILE`. Reading them is slow, so it is done once.
static ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

#[derive(Clone, Debug)]
pub struct Transport(Client<HttpsConnector<connect::HttpConnector>, HttpRequestBody>);

impl Transport {
    pub fn to(endpoint: &str) -> Result<Self, rustls::Error> {
        let roots = if endpoint.starts_with("https:") { ROOTS.clone() } else { RootCertStore::empty() };
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut tcp = connect::HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        let mut client = Client::builder(TokioExecutor::new());
        Ok(Self(client.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).build(connector)))
    }
}

/// An error's body can quote the request with its token, and ends up in a log. Only its code is kept.
async fn error_code(body: Incoming) -> Bytes {
    let body =
        Limited::new(body, MAX_ERROR_BYTES).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let text = String::from_utf8_lossy(&body);
    let code = text.split_once("<Code>").map(|(_, rest)| rest).unwrap_or_default();
    code.chars().take_while(char::is_ascii_alphanumeric).take(64).collect::<String>().into()
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.0.request(request).await.map_err(|error| {
            HttpError::new(
                if error.is_connect() { HttpErrorKind::Connect } else { HttpErrorKind::Request },
                error,
            )
        })?;
        let (head, body) = response.into_parts();
        let body = if head.status.is_success() {
            HttpResponseBody::new(body.map_err(|error| HttpError::new(HttpErrorKind::Interrupted, error)))
        } else {
            error_code(body).await.into()
        };
        Ok(HttpResponse::from_parts(head, body))
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
