//! The one client of the admin API. The command line, drills and tests all use it, so a test runs the same
//! against an embedded emulator and a container.

mod entities;
mod faults;
mod geo;
mod keys;
mod limits;
mod tiering;

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Method, Request, Uri, header};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::{Health, NOT_A_BROWSER, Problem};
use crate::model::keys::Key;
use crate::model::names::quoted;

const TIMEOUT: Duration = Duration::from_secs(60);
/// Long enough for a container whose clock has drifted.
const TOKEN_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_ANSWER_BYTES: usize = 256 << 20;

/// Why an admin request did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    /// The address is not an `http://` URL.
    #[error("{0} is not the URL of an emulator; it looks like http://127.0.0.1:5300")]
    BadUrl(String),
    /// Nothing answered, or what answered is not a hubsim that is ready.
    #[error("no hubsim is answering at {url}: {reason}")]
    #[non_exhaustive]
    Unreachable {
        /// Where it was looked for.
        url: String,
        /// What happened instead.
        reason: String,
    },
    /// The emulator said no.
    #[error("{}", .0.message)]
    Refused(Problem),
}

impl AdminError {
    /// The emulator's word for a refusal, such as `not-found`, `exists`, `invalid` or `conflict`.
    pub fn code(&self) -> Option<&str> {
        if let Self::Refused(problem) = self { Some(&problem.code) } else { None }
    }
}

/// Controls one namespace of a running emulator.
#[derive(Clone, Debug)]
pub struct Admin {
    http: Client<HttpConnector, Full<Bytes>>,
    url: String,
    namespace: Option<String>,
    key: Key,
}

/// One request, with every name in it escaped.
struct Call<'a> {
    admin: &'a Admin,
    method: Method,
    target: String,
    body: Bytes,
    timeout: Option<Duration>,
}

fn http_client(idle_connections: usize) -> Client<HttpConnector, Full<Bytes>> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).pool_max_idle_per_host(idle_connections).build(connector)
}

impl Admin {
    /// Controls the default namespace of the emulator at `url`, which may be its HTTP port or its AMQP port.
    pub fn new(url: &str) -> Result<Self, AdminError> {
        let whole = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let plain = |uri: Uri| uri.scheme_str() == Some("http") && uri.query().is_none();
        if !whole.parse().is_ok_and(plain) {
            return Err(AdminError::BadUrl(quoted(url)));
        }
        // No pool: a kept connection would fail after the emulator restarts, or its runtime ends.
        Ok(Self {
            http: http_client(0),
            url: whole.trim_end_matches('/').into(),
            namespace: None,
            key: Key::default(),
        })
    }

    /// Signs requests with this key instead of the well-known one. Strict auth needs one with the manage right.
    #[must_use]
    pub fn with_key(self, key: Key) -> Self {
        Self { key, ..self }
    }

    /// The same emulator, for another namespace or an alias.
    #[must_use]
    pub fn in_namespace(&self, name: impl Into<String>) -> Self {
        Self { namespace: Some(name.into()), ..self.clone() }
    }

    /// For one that asks many times a second, on one runtime. Call it again after the emulator restarts.
    #[doc(hidden)]
    #[must_use]
    pub fn keeping_a_connection(&self) -> Self {
        Self { http: http_client(1), ..self.clone() }
    }

    /// The emulator's URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Succeeds once the emulator takes sends.
    pub async fn health(&self) -> Result<Health, AdminError> {
        let timeout = Some(Duration::from_secs(5));
        Call { admin: self, method: Method::GET, target: "/health".into(), body: Bytes::new(), timeout }
            .send()
            .await
    }

    fn call(&self, method: Method, path: &[&str]) -> Call<'_> {
        let path: String =
            path.iter().map(|part| format!("/{}", utf8_percent_encode(part, PATH_PART))).collect();
        let call = Call {
            admin: self,
            method,
            target: format!("/api/v1{path}"),
            body: Bytes::new(),
            timeout: Some(TIMEOUT),
        };
        call.query("namespace", self.namespace.as_deref())
    }
}

/// Routes are matched as they are spelled, so their own hyphens must stay.
const PATH_PART: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

impl Call<'_> {
    fn query(mut self, name: &str, value: Option<&str>) -> Self {
        if let Some(value) = value {
            let mark = if self.target.contains('?') { '&' } else { '?' };
            self.target += &format!("{mark}{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
        }
        self
    }

    fn json(self, body: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(body).expect("requests are plain data").into(), ..self }
    }

    fn without_timeout(self) -> Self {
        Self { timeout: None, ..self }
    }

    async fn send<T: DeserializeOwned>(self) -> Result<T, AdminError> {
        let unreachable = |reason: String| AdminError::Unreachable { url: self.admin.url.clone(), reason };
        let exchange = async {
            let request =
                Request::builder().method(self.method).uri(format!("{}{}", self.admin.url, self.target));
            let request = request.header(header::CONTENT_TYPE, "application/json").header(NOT_A_BROWSER, "1");
            let token = self.admin.key.sas_token("sb://localhost/", SystemTime::now() + TOKEN_LIFETIME);
            let request = request.header(header::AUTHORIZATION, token);
            let (head, body) =
                self.admin.http.request(request.body(Full::new(self.body))?).await?.into_parts();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>((
                head.status,
                Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes(),
            ))
        };
        let answer = tokio::time::timeout(self.timeout.unwrap_or(Duration::MAX), exchange).await;
        let (status, body) = answer.map_err(|_| unreachable("it timed out".into()))?.map_err(|error| {
            let causes =
                std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
            unreachable(causes.last().map(ToString::to_string).unwrap_or_default())
        })?;
        if status.is_success() {
            return serde_json::from_slice(&body)
                .map_err(|error| unreachable(format!("its answer cannot be read: {error}")));
        }
        let not_ours = |_| {
            unreachable(if status == 503 {
                "it is still starting".into()
            } else {
                format!("it answered {status}")
            })
        };
        Err(serde_json::from_slice(&body).map_or_else(not_ours, AdminError::Refused))
    }
}
