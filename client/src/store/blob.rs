//! The Azure Blob store, in the layout of the official ones: empty blobs, with the data in their metadata.

use std::collections::BTreeMap;
use std::time::SystemTime;

use async_trait::async_trait;
use hyper::{Method, StatusCode};
use roxmltree::{Document, Node};

use super::rest::{Account, Request, Response, Service};
use super::{Checkpoint, CheckpointStore, Checkpoints, OWNER_ID, Ownership, OwnershipStore, StoreScope};
use crate::credential::escape;
use crate::{Error, Result, TokenProvider};

/// Checkpoints and ownership in an Azure Blob container, which official processors can share.
#[derive(Debug, Clone)]
pub struct BlobStore {
    account: Account,
    container: String,
}

/// A blob as it is listed, whoever wrote it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredBlob {
    /// Its full name.
    pub name: String,
    /// Its version, without quotes.
    pub etag: String,
    /// When it was last written, in whole seconds.
    pub last_modified: SystemTime,
    /// The length of its content.
    pub size: u64,
    /// Its metadata, with lower-case keys.
    pub metadata: BTreeMap<String, String>,
}

/// When a write or a delete may go ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlobCondition<'a> {
    /// Whatever is there.
    Always,
    /// Only if there is no such blob.
    Absent,
    /// Only if the blob still has this ETag.
    Unchanged(&'a str),
}

impl BlobStore {
    /// From a storage connection string with an account key or a shared access signature.
    /// Nothing is sent until the store is used.
    pub fn new(connection_string: impl AsRef<str>, container: &str) -> Result<Self> {
        Self::assemble(Account::from_connection_string(connection_string.as_ref(), Service::Blob)?, container)
    }

    /// From the account's URL, such as `https://NAME.blob.core.windows.net`, and a source of bearer tokens.
    pub fn with_token_provider(
        account_url: &str,
        container: &str,
        provider: impl TokenProvider,
    ) -> Result<Self> {
        Self::assemble(Account::with_token_provider(account_url, Service::Blob, provider)?, container)
    }

    /// The scheme, host and port of the account, which hold no secret.
    pub fn origin(&self) -> &str {
        &self.account.origin
    }

    fn assemble(account: Account, container: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if !(3..=63).contains(&container.len()) || !container.chars().all(allowed) {
            return Err(Error::invalid(
                "a container's name is 3 to 63 lower-case letters, digits and hyphens",
            ));
        }
        Ok(Self { account, container: container.to_owned() })
    }

    /// Makes the container, unless it exists.
    pub async fn create_container(&self) -> Result<()> {
        let request = Request::new(Method::PUT, self.container.clone()).query("restype", "container");
        let response = self.account.send(request).await?;
        if response.code() != "ContainerAlreadyExists" {
            response.success(format_args!("create the container '{}'", self.container))?;
        }
        Ok(())
    }

    /// Every blob whose name starts with `prefix`, unparsed.
    #[doc(hidden)]
    pub async fn list_blobs(&self, prefix: &str) -> Result<Vec<StoredBlob>> {
        let (mut blobs, mut marker) = (Vec::new(), String::new());
        loop {
            let request = Request::new(Method::GET, self.container.clone())
                .query("restype", "container")
                .query("comp", "list")
                .query("include", "metadata")
                .query("prefix", prefix)
                .query("marker", &marker);
            let response = self.account.send(request).await?;
            let response = response.success(format_args!("list the container '{}'", self.container))?;
            let next =
                read_page(&response.body, &mut blobs).filter(|next| next.is_empty() || *next != marker);
            marker = next.ok_or_else(|| Error::protocol("the answer to a listing is not a list of blobs"))?;
            if marker.is_empty() {
                return Ok(blobs);
            }
        }
    }

    /// Replaces a blob's metadata, making an empty blob if need be. Returns the new ETag, or `None` if
    /// the condition did not hold.
    #[doc(hidden)]
    pub async fn write_blob(
        &self,
        name: &str,
        metadata: &BTreeMap<String, String>,
        condition: BlobCondition<'_>,
    ) -> Result<Option<String>> {
        let put = || {
            let request = self.request(Method::PUT, name, condition);
            metadata
                .iter()
                .fold(request, |request, (key, text)| request.header(&format!("x-ms-meta-{key}"), text))
        };
        // Overwriting would leave a snapshot for each write where soft delete is on.
        if condition != BlobCondition::Absent {
            let response = self.account.send(put().query("comp", "metadata")).await?;
            if condition != BlobCondition::Always || response.code() != "BlobNotFound" {
                return self.outcome(response, "write", name);
            }
        }
        self.outcome(self.account.send(put().header("x-ms-blob-type", "BlockBlob")).await?, "write", name)
    }

    /// Deletes a blob. Returns false if it was not there, or if the condition did not hold.
    #[doc(hidden)]
    pub async fn delete_blob(&self, name: &str, condition: BlobCondition<'_>) -> Result<bool> {
        let response = self.account.send(self.request(Method::DELETE, name, condition)).await?;
        Ok(self.outcome(response, "delete", name)?.is_some())
    }

    fn request(&self, method: Method, name: &str, condition: BlobCondition<'_>) -> Request {
        let name: Vec<_> = name.split('/').map(escape).collect();
        let request = Request::new(method, format!("{}/{}", self.container, name.join("/")));
        match condition {
            BlobCondition::Always => request,
            BlobCondition::Absent => request.header("if-none-match", "*"),
            BlobCondition::Unchanged(etag) => {
                request.header("if-match", &format!("\"{}\"", etag.trim_matches('"')))
            }
        }
    }

    fn outcome(&self, response: Response, verb: &str, name: &str) -> Result<Option<String>> {
        let code = response.code();
        let unmet = response.status == StatusCode::PRECONDITION_FAILED && !code.starts_with("Lease");
        if unmet || code == "BlobAlreadyExists" || code == "BlobNotFound" {
            return Ok(None);
        }
        let response =
            response.success(format_args!("{verb} {name:?} in the container '{}'", self.container))?;
        Ok(Some(response.header("etag").trim_matches('"').to_owned()))
    }

    /// The blobs directly under `prefix`, by partition id.
    async fn records(&self, prefix: &str) -> Result<Vec<(String, StoredBlob)>> {
        let by_id = |blob: StoredBlob| {
            let id = blob.name.strip_prefix(prefix).filter(|id| !id.is_empty() && !id.contains('/'))?;
            Some((id.to_owned(), blob))
        };
        Ok(self.list_blobs(prefix).await?.into_iter().filter_map(by_id).collect())
    }
}

/// Returns the marker of the next page, which is empty after the last.
fn read_page(body: &[u8], blobs: &mut Vec<StoredBlob>) -> Option<String> {
    fn child<'a, 'i>(node: Node<'a, 'i>, name: &str) -> Option<Node<'a, 'i>> {
        node.children().find(|child| child.has_tag_name(name))
    }
    fn text(node: Node<'_, '_>, name: &str) -> Option<String> {
        Some(child(node, name)?.text().unwrap_or_default().to_owned())
    }

    let document = Document::parse(str::from_utf8(body).ok()?).ok()?;
    let root = document.root_element();
    for blob in child(root, "Blobs")?.children().filter(|node| node.has_tag_name("Blob")) {
        let properties = child(blob, "Properties")?;
        let metadata =
            child(blob, "Metadata").into_iter().flat_map(|node| node.children()).filter(Node::is_element);
        let pair =
            |node: Node| (node.tag_name().name().to_lowercase(), node.text().unwrap_or_default().to_owned());
        blobs.push(StoredBlob {
            name: text(blob, "Name")?,
            etag: text(properties, "Etag")?.trim_matches('"').to_owned(),
            last_modified: httpdate::parse_http_date(&text(properties, "Last-Modified")?).ok()?,
            size: text(properties, "Content-Length").and_then(|size| size.parse().ok()).unwrap_or(0),
            metadata: metadata.map(pair).collect(),
        });
    }
    Some(text(root, "NextMarker").unwrap_or_default())
}

#[async_trait]
impl CheckpointStore for BlobStore {
    async fn list_checkpoints(&self, scope: &StoreScope) -> Result<Checkpoints> {
        let records = self.records(&scope.checkpoint_prefix()).await?.into_iter();
        Ok(records.map(|(id, blob)| (id.clone(), Checkpoint::from_metadata(&id, &blob.metadata))).collect())
    }

    async fn write_checkpoint(&self, scope: &StoreScope, checkpoint: &Checkpoint) -> Result<()> {
        let name = scope.checkpoint_prefix() + &checkpoint.partition_id;
        let written = self.write_blob(&name, &checkpoint.to_metadata(), BlobCondition::Always).await?;
        written
            .map(drop)
            .ok_or_else(|| Error::new(crate::ErrorKind::Store, format!("{name:?} was not written")))
    }
}

#[async_trait]
impl OwnershipStore for BlobStore {
    async fn list_ownership(&self, scope: &StoreScope) -> Result<Vec<Ownership>> {
        let ownership = |(id, blob): (String, StoredBlob)| {
            let owner = blob.metadata.get(OWNER_ID).map_or("", String::as_str);
            Ownership::new(&id, owner, blob.last_modified, &blob.etag)
        };
        Ok(self.records(&scope.ownership_prefix()).await?.into_iter().map(ownership).collect())
    }

    async fn claim(&self, scope: &StoreScope, id: &str, owner: &str, version: Option<&str>) -> Result<bool> {
        let metadata = BTreeMap::from([(OWNER_ID.to_owned(), owner.to_owned())]);
        let condition = version.map_or(BlobCondition::Absent, BlobCondition::Unchanged);
        Ok(self.write_blob(&(scope.ownership_prefix() + id), &metadata, condition).await?.is_some())
    }
}
