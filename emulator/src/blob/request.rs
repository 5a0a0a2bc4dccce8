//! Reading a request: its path, its parameters, its headers and its body.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::time::{Duration, UNIX_EPOCH};

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};

use super::error::BlobError;
use crate::broker::Broker;
use crate::codec::header_case;
use crate::model::blob::conditions::Conditions;
use crate::model::blob::lease::LeaseAction;
use crate::model::blob::listing::{MAX_PAGE, Selection};
use crate::model::blob::{BlockSource, MAX_BLOCK_ID_BYTES, MAX_BLOCKS, Metadata};
use crate::model::time::Timestamp;

const NOT_ASCII: &str = "?";
/// A blob's standard headers, as a listing spells them.
pub const PROPERTIES: [&str; 6] = [
    "Content-Type",
    "Content-Encoding",
    "Content-Language",
    "Content-MD5",
    "Content-Disposition",
    "Cache-Control",
];
const MAX_PROPERTY_BYTES: usize = 1024;
pub const METADATA_PREFIX: &str = "x-ms-meta-";

pub struct Call {
    pub method: Method,
    pub account: String,
    pub container: Option<String>,
    pub blob: Option<String>,
    parameters: BTreeMap<String, String>,
    headers: HeaderMap,
    /// Under the names that the client wrote.
    metadata_headers: Vec<(String, HeaderValue)>,
}

fn decode(text: &str) -> Result<String, BlobError> {
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8();
    decoded
        .map(String::from)
        .map_err(|_| BlobError::bad_request("InvalidUri", "The request URI is not UTF-8."))
}

/// Thirty-two hex digits, as a GUID.
pub fn hyphenated(digits: &str) -> String {
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-")
}

impl Call {
    /// The blob whose content or metadata this replaces.
    pub fn written_blob(&self) -> Option<&str> {
        let writes = matches!(self.query("comp"), None | Some("metadata" | "blocklist"));
        self.blob.as_deref().filter(|_| self.method == Method::PUT && writes)
    }

    pub async fn read(head: Parts, broker: &Broker) -> Result<Self, BlobError> {
        // In Azure's own form of URL, the host name has the account.
        let host = head.headers.get("host").and_then(|host| host.to_str().ok()).unwrap_or_default();
        let hosted =
            host.split_once(".blob.core.").map(|(account, _)| format!("/{account}")).unwrap_or_default();
        let path = hosted + &decode(head.uri.path())?;
        let mut names =
            path.splitn(4, '/').skip(1).map(|name| Some(name.to_owned()).filter(|name| !name.is_empty()));
        let [account, container, blob] = std::array::from_fn(|_| names.next().flatten());
        let account = account.filter(|_| container.is_some() || blob.is_none()).ok_or_else(|| {
            BlobError::bad_request(
                "InvalidUri",
                "The path must be /ACCOUNT/CONTAINER/BLOB, as in /devstoreaccount1/checkpoints.",
            )
        })?;
        let pairs = head.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let parameters =
            pairs.map(|(name, value)| Ok((name.to_ascii_lowercase(), decode(&value.replace('+', " "))?)));
        let parameters = parameters.collect::<Result<_, BlobError>>()?;
        let names = [container.as_deref(), blob.as_deref()];
        broker.admit_to_blobs(&account, || super::auth::credential(&head, &parameters, names))?;

        Ok(Self {
            metadata_headers: header_case::as_sent(&head, |name| name.starts_with(METADATA_PREFIX)).await,
            method: head.method,
            account,
            container,
            blob,
            parameters,
            headers: head.headers,
        })
    }

    /// An empty parameter is as good as none.
    pub fn query(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A value that is not ASCII reads as one that nothing accepts or matches.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .get(name)
            .map(|value| value.to_str().unwrap_or(NOT_ASCII))
            .filter(|value| !value.is_empty())
    }

    pub fn metadata(&self) -> Result<Metadata, BlobError> {
        let pairs = self.metadata_headers.iter().map(|(name, value)| {
            let value = value.to_str().map_err(|_| BlobError::bad_header(name, "ASCII text"))?;
            Ok((name[METADATA_PREFIX.len()..].into(), value.into()))
        });
        pairs.collect()
    }

    /// With `whole`, the body is the blob, so the body's own headers describe it too.
    pub fn properties(&self, whole: bool) -> Result<BTreeMap<String, String>, BlobError> {
        let given = PROPERTIES.into_iter().filter_map(|name| {
            let value = self.header(&format!("x-ms-blob-{name}")).or(self.header(name).filter(|_| whole))?;
            Some(match value.len() {
                _ if value == NOT_ASCII => Err(BlobError::bad_header(name, "ASCII text")),
                ..=MAX_PROPERTY_BYTES => Ok((name.into(), value.into())),
                _ => Err(BlobError::bad_header(name, "at most 1 KiB long")),
            })
        });
        given.collect()
    }

    /// The body's MD5 must be the one that the request gives, if it gives one.
    pub fn checked_md5(&self, md5: String) -> Result<String, BlobError> {
        if self.header("content-md5").is_some_and(|given| given != md5) {
            let message = "The MD5 value specified in the request did not match with the MD5 value calculated by the server.";
            return Err(BlobError::bad_request("Md5Mismatch", message));
        }
        Ok(md5)
    }

    fn time(&self, name: &str) -> Result<Option<Timestamp>, BlobError> {
        let time = self.header(name).map(httpdate::parse_http_date).transpose();
        let time = time.map_err(|_| BlobError::bad_header(name, "an HTTP date"))?;
        Ok(time.map(|time| Timestamp(0).plus(time.duration_since(UNIX_EPOCH).unwrap_or_default())))
    }

    fn guid(&self, name: &str) -> Result<Option<String>, BlobError> {
        let Some(text) = self.header(name) else { return Ok(None) };
        let digits = text.trim_matches(['{', '}', '(', ')']).replace('-', "").to_ascii_lowercase();
        if digits.len() != 32 || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(BlobError::bad_header(name, "a GUID"));
        }
        Ok(Some(hyphenated(&digits)))
    }

    pub fn conditions(&self) -> Result<Conditions, BlobError> {
        Ok(Conditions {
            if_match: self.header("if-match").map(String::from),
            if_none_match: self.header("if-none-match").map(String::from),
            modified_since: self.time("if-modified-since")?,
            unmodified_since: self.time("if-unmodified-since")?,
            lease: self.guid("x-ms-lease-id")?,
        })
    }

    pub fn range(&self) -> Result<Option<Range<u64>>, BlobError> {
        let Some(text) = self.header("x-ms-range").or(self.header("range")) else { return Ok(None) };
        let range =
            text.strip_prefix("bytes=").and_then(|range| range.split_once('-')).and_then(|(first, last)| {
                let last = if last.is_empty() { u64::MAX } else { last.parse().ok()? };
                Some(first.parse().ok().filter(|first| *first <= last)?..last.saturating_add(1))
            });
        range.map(Some).ok_or_else(|| BlobError::bad_header("x-ms-range", "bytes=FIRST-LAST or bytes=FIRST-"))
    }

    pub fn lease_action(&self) -> Result<LeaseAction, BlobError> {
        const PROPOSED: &str = "x-ms-proposed-lease-id";
        const DURATION: &str = "x-ms-lease-duration";
        let required = |name| self.guid(name)?.ok_or_else(|| BlobError::missing_header(name));
        let seconds = |name, allowed: RangeInclusive<u64>, expected| {
            let seconds =
                self.header(name).map(|text| text.parse().ok().filter(|seconds| allowed.contains(seconds)));
            seconds
                .map(|seconds| {
                    seconds.map(Duration::from_secs).ok_or_else(|| BlobError::bad_header(name, expected))
                })
                .transpose()
        };
        Ok(match self.header("x-ms-lease-action").map(str::to_ascii_lowercase).as_deref() {
            Some("acquire") => LeaseAction::Acquire {
                id: self.guid(PROPOSED)?.unwrap_or_else(super::guid),
                term: match self.header(DURATION).ok_or_else(|| BlobError::missing_header(DURATION))? {
                    "-1" => None,
                    _ => seconds(DURATION, 15..=60, "-1, or from 15 to 60")?,
                },
            },
            Some("renew") => LeaseAction::Renew { id: required("x-ms-lease-id")? },
            Some("change") => LeaseAction::Change { id: required("x-ms-lease-id")?, to: required(PROPOSED)? },
            Some("release") => LeaseAction::Release { id: required("x-ms-lease-id")? },
            Some("break") => {
                LeaseAction::Break { period: seconds("x-ms-lease-break-period", 0..=60, "from 0 to 60")? }
            }
            Some(_) => {
                return Err(BlobError::bad_header(
                    "x-ms-lease-action",
                    "acquire, renew, change, release or break",
                ));
            }
            None => return Err(BlobError::missing_header("x-ms-lease-action")),
        })
    }

    pub fn selection(&self) -> Result<Selection, BlobError> {
        let marker = BASE64_URL_SAFE_NO_PAD.decode(self.query("marker").unwrap_or_default());
        let limit = self.query("maxresults").map_or(Some(MAX_PAGE), |text| text.parse().ok());
        Ok(Selection {
            prefix: self.query("prefix").unwrap_or_default().into(),
            delimiter: self.query("delimiter").map(String::from),
            marker: (marker.ok().and_then(|bytes| String::from_utf8(bytes).ok()))
                .map(|marker| marker.max(self.query("startfrom").unwrap_or_default().into()))
                .ok_or_else(|| BlobError::bad_parameter("marker", "the NextMarker of a listing"))?,
            limit: limit
                .filter(|limit| *limit > 0)
                .ok_or_else(|| BlobError::bad_parameter("maxresults", "1 or more"))?,
        })
    }

    pub fn includes(&self, what: &str) -> bool {
        self.query("include").is_some_and(|list| list.split(',').any(|item| item.eq_ignore_ascii_case(what)))
    }

    pub fn block_id(&self) -> Result<&str, BlobError> {
        let fits =
            |id: &&str| BASE64_STANDARD.decode(id).is_ok_and(|bytes| bytes.len() <= MAX_BLOCK_ID_BYTES);
        self.query("blockid")
            .filter(fits)
            .ok_or_else(|| BlobError::bad_parameter("blockid", "1 to 64 bytes in Base64"))
    }

    pub fn block_list(&self, body: &[u8]) -> Result<Vec<(BlockSource, String)>, BlobError> {
        let invalid =
            || BlobError::bad_request("InvalidXmlDocument", "XML specified is not a valid BlockList.");
        let text = std::str::from_utf8(body).map_err(|_| invalid())?.trim_start_matches('\u{feff}');
        // A list is flat, so it is read without a parser that a deeply nested body could send into recursion.
        let mut tags = text.split('<').skip(1).filter(|tag| !tag.starts_with(['?', '/']));
        let last =
            text.trim_end().rsplit('<').next().and_then(|tag| tag.strip_suffix('>')).unwrap_or_default();
        let is_whole =
            last.trim_end() == "/BlockList" || (last.starts_with("BlockList") && last.ends_with('/'));
        if !is_whole || !tags.next().is_some_and(|root| root.starts_with("BlockList")) {
            return Err(invalid());
        }
        let blocks = tags.take(MAX_BLOCKS + 1).map(|tag| match tag.split_once('>') {
            Some(("Latest", id)) => Ok((BlockSource::Latest, id.trim().into())),
            Some(("Committed", id)) => Ok((BlockSource::Committed, id.trim().into())),
            Some(("Uncommitted", id)) => Ok((BlockSource::Uncommitted, id.trim().into())),
            _ => Err(invalid()),
        });
        blocks.collect()
    }
}
