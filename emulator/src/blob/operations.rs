//! Which operation a request is, and its answer.

use axum::http::StatusCode;
use axum::response::Response;

use super::error::BlobError;
use super::request::Call;
use super::response::{self, Reply};
use super::xml::Xml;
use crate::broker::{Account, BlobName, Content, Upload};
use crate::model::blob::BlobRefusal;
use crate::model::blob::lease::LeaseAction;
use crate::model::blob::listing::Selection;
use crate::model::names::{printable, quoted};

type Answer = Result<Response, BlobError>;

/// Each changes what a request means, so going on without it would give a wrong answer.
const LACKING_HEADERS: [(&str, &str); 5] = [
    ("x-ms-copy-source", "copying"),
    ("x-ms-tags", "tags"),
    ("x-ms-if-tags", "tags"),
    ("x-ms-encryption-key", "customer-provided keys"),
    ("x-ms-structured-body", "structured bodies"),
];
const LACKING_PARAMETERS: [(&str, &str); 2] = [("snapshot", "snapshots"), ("versionid", "versions")];

pub fn perform(account: &Account, call: &Call) -> Answer {
    let by_header = LACKING_HEADERS.iter().find(|(name, _)| call.header(name).is_some());
    if let Some((_, what)) =
        by_header.or(LACKING_PARAMETERS.iter().find(|(name, _)| call.query(name).is_some()))
    {
        return Err(BlobError::lacking(what));
    }
    if call.query("restype") == Some("account") && matches!(call.method.as_str(), "GET" | "HEAD") {
        let reply = Reply::new(StatusCode::OK).header("x-ms-sku-name", "Standard_LRS");
        return Ok(reply
            .header("x-ms-account-kind", "StorageV2")
            .header("x-ms-is-hns-enabled", false)
            .empty());
    }
    let Some(container) = &call.container else { return on_account(account, call) };
    let answer = match &call.blob {
        Some(blob) => on_blob(account, call, BlobName { container, blob }),
        None => on_container(account, call, container),
    };
    let is_read = matches!(call.method.as_str(), "GET" | "HEAD");
    let is_written = answer.is_ok() && call.written_blob().is_some();
    if let Some(blob) = call.blob.as_deref().filter(|_| is_read || is_written) {
        account.note_use(BlobName { container, blob }, is_written);
    }
    if answer.as_ref().is_err_and(BlobError::is_missing_container)
        && let Some(blob) = call.blob.as_deref().or(call.query("prefix"))
    {
        account.note_missing_container(BlobName { container, blob });
    }
    answer
}

fn lacking(call: &Call, target: &str) -> BlobError {
    let comp = call.query("comp").map(|comp| format!(" with comp={}", printable(comp))).unwrap_or_default();
    BlobError::lacking(&format!("{} on {target}{comp}", printable(call.method.as_str())))
}

fn on_account(account: &Account, call: &Call) -> Answer {
    match (call.method.as_str(), call.query("comp")) {
        ("GET", Some("list")) => {
            let selection = Selection { delimiter: None, ..call.selection()? };
            Ok(response::container_listing(call, &account.list_containers(&selection)?))
        }
        // Hosts ask this to see that the account answers. It has no logging, metrics or CORS rules to report.
        ("GET", Some("properties")) => {
            Ok(Reply::new(StatusCode::OK)
                .xml(Xml::document("StorageServiceProperties", &[], |xml| xml.text("Cors", ""))))
        }
        _ => Err(lacking(call, "an account")),
    }
}

fn on_container(account: &Account, call: &Call, name: &str) -> Answer {
    if call.query("restype") != Some("container") {
        return Err(BlobError::lacking(
            "a root container; a request about a container needs restype=container",
        ));
    }
    Ok(match (call.method.as_str(), call.query("comp")) {
        ("PUT", None) => {
            Reply::new(StatusCode::CREATED).version(account.create_container(name, call.metadata()?)?).empty()
        }
        ("PUT", Some("metadata")) => {
            let version = account.set_container_metadata(name, &call.conditions()?, call.metadata()?)?;
            Reply::new(StatusCode::OK).version(version).empty()
        }
        ("GET" | "HEAD", None | Some("metadata")) => {
            let container = account.container(name)?;
            let reply = Reply::new(StatusCode::OK).version(container.version).metadata(&container.metadata);
            reply.header("x-ms-lease-status", "unlocked").header("x-ms-lease-state", "available").empty()
        }
        ("GET", Some("list")) => response::blob_listing(call, &account.list_blobs(name, &call.selection()?)?),
        ("DELETE", None) => {
            account.delete_container(name, &call.conditions()?)?;
            Reply::new(StatusCode::ACCEPTED).empty()
        }
        _ => return Err(lacking(call, "a container")),
    })
}

fn on_blob(account: &Account, call: &Call, name: BlobName) -> Answer {
    let conditions = call.conditions()?;
    Ok(match (call.method.as_str(), call.query("comp")) {
        ("PUT", None) => put_blob(account, call, name)?,
        ("PUT", Some("block")) => {
            let md5 = call.checked_md5()?;
            account.stage_block(name, conditions.lease.as_deref(), call.block_id()?, &call.body)?;
            let reply = Reply::new(StatusCode::CREATED);
            if call.header("content-md5").is_some() { reply.header("content-md5", md5) } else { reply }
                .empty()
        }
        ("PUT", Some("blocklist")) => {
            let (md5, list) = (call.checked_md5()?, call.block_list()?);
            let upload = Upload {
                content: Content::Blocks(&list),
                properties: call.properties(false)?,
                metadata: call.metadata()?,
            };
            let version = account.put(name, &conditions, upload)?.blob.version;
            Reply::new(StatusCode::CREATED).version(version).header("content-md5", md5).empty()
        }
        ("PUT", Some("metadata")) => Reply::new(StatusCode::OK)
            .version(account.set_metadata(name, &conditions, call.metadata()?)?.blob.version)
            .empty(),
        ("PUT", Some("properties")) => {
            let view = account.set_properties(name, &conditions, call.properties(false)?)?;
            Reply::new(StatusCode::OK).version(view.blob.version).empty()
        }
        ("PUT", Some("lease")) => lease(account, call, name)?,
        ("GET", None) => get_blob(account, call, name)?,
        ("HEAD", None) => {
            let (view, _) = account.read(name, &conditions, None)?;
            Reply::new(StatusCode::OK).blob(&view, false).header("content-length", view.blob.size()).empty()
        }
        ("GET" | "HEAD", Some("metadata")) => {
            let blob = account.read(name, &conditions, None)?.0.blob;
            Reply::new(StatusCode::OK).version(blob.version).metadata(&blob.metadata).empty()
        }
        ("GET", Some("blocklist")) => {
            let (committed, uncommitted) = match call
                .query("blocklisttype")
                .map(str::to_ascii_lowercase)
                .as_deref()
            {
                None | Some("committed") => (true, false),
                Some("uncommitted") => (false, true),
                Some("all") => (true, true),
                Some(_) => {
                    return Err(BlobError::bad_parameter("blocklisttype", "committed, uncommitted or all"));
                }
            };
            response::block_listing(&account.blocks(name)?, committed, uncommitted)
        }
        ("DELETE", None) if call.header("x-ms-delete-snapshots") == Some("only") => {
            return Err(BlobError::lacking("snapshots"));
        }
        ("DELETE", None) => {
            account.delete(name, &conditions)?;
            Reply::new(StatusCode::ACCEPTED).header("x-ms-delete-type-permanent", true).empty()
        }
        _ => return Err(lacking(call, "a blob")),
    })
}

fn put_blob(account: &Account, call: &Call, name: BlobName) -> Answer {
    match call.header("x-ms-blob-type") {
        Some("BlockBlob") => {}
        Some(other @ ("AppendBlob" | "PageBlob")) => {
            return Err(BlobError::lacking(&format!("the blob type {}", quoted(other))));
        }
        Some(_) => return Err(BlobError::bad_header("x-ms-blob-type", "BlockBlob")),
        None => return Err(BlobError::missing_header("x-ms-blob-type")),
    }
    let (md5, mut properties) = (call.checked_md5()?, call.properties(true)?);
    properties.entry("Content-MD5".into()).or_insert(md5.clone());
    let upload = Upload { content: Content::Whole(&call.body), properties, metadata: call.metadata()? };
    let version = account.put(name, &call.conditions()?, upload)?.blob.version;
    Ok(Reply::new(StatusCode::CREATED).version(version).header("content-md5", md5).empty())
}

fn get_blob(account: &Account, call: &Call, name: BlobName) -> Answer {
    let range = call.range()?;
    let (view, content) =
        account.read(name, &call.conditions()?, Some(range.clone().unwrap_or(0..u64::MAX)))?;
    let Some(range) = range else {
        return Ok(Reply::new(StatusCode::OK).download(&view, false).body(content));
    };
    let size = view.blob.size();
    if content.is_empty() {
        return Err(BlobRefusal::BadRange(size).into());
    }
    let last = range.start + content.len() as u64 - 1;
    let mut reply = Reply::new(StatusCode::PARTIAL_CONTENT).download(&view, true);
    if call.header("x-ms-range-get-content-md5").is_some_and(|asked| asked.eq_ignore_ascii_case("true")) {
        reply = reply.header("content-md5", super::request::md5_of(&content));
    }
    Ok(reply.header("content-range", format!("bytes {}-{last}/{size}", range.start)).body(content))
}

fn lease(account: &Account, call: &Call, name: BlobName) -> Answer {
    let action = call.lease_action()?;
    let view = account.lease(name, &call.conditions()?, action.clone())?;
    let (lease, id) = (&view.blob.lease, view.blob.lease.id().unwrap_or_default());
    let reply = match action {
        LeaseAction::Acquire { .. } => Reply::new(StatusCode::CREATED).header("x-ms-lease-id", id),
        LeaseAction::Renew { .. } | LeaseAction::Change { .. } => {
            Reply::new(StatusCode::OK).header("x-ms-lease-id", id)
        }
        LeaseAction::Release { .. } => Reply::new(StatusCode::OK),
        LeaseAction::Break { .. } => {
            let left = lease.ends().unwrap_or(view.now).since(view.now);
            Reply::new(StatusCode::ACCEPTED).header("x-ms-lease-time", left.as_millis().div_ceil(1000))
        }
    };
    Ok(reply.version(view.blob.version).empty())
}
