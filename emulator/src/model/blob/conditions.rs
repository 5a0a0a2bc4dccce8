//! The `If-` headers.

use super::{BlobRefusal, Version};
use crate::model::time::Timestamp;

/// What a request demands of the thing that it names.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    pub if_match: Option<String>,
    pub if_none_match: Option<String>,
    pub modified_since: Option<Timestamp>,
    pub unmodified_since: Option<Timestamp>,
    pub lease: Option<String>,
}

/// SDKs send an ETag with quotes if it came from a header, and without if it came from a listing.
fn names(etags: &str, version: &Version) -> bool {
    let own = version.bare_etag();
    etags.split(',').map(|etag| etag.trim().trim_matches('"')).any(|etag| etag == "*" || etag == own)
}

/// Clients are told whole seconds, so that is what they can ask about.
fn changed_after(time: Timestamp, version: &Version) -> bool {
    version.modified.0 / 1000 > time.0 / 1000
}

impl Conditions {
    pub fn allow_read(&self, version: &Version) -> Result<(), BlobRefusal> {
        let unchanged = match (&self.if_match, self.unmodified_since) {
            (Some(etags), _) => names(etags, version),
            (None, since) => since.is_none_or(|since| !changed_after(since, version)),
        };
        let changed = match (&self.if_none_match, self.modified_since) {
            (Some(etags), _) => !names(etags, version),
            (None, since) => since.is_none_or(|since| changed_after(since, version)),
        };
        match (unchanged, changed) {
            (false, _) => Err(BlobRefusal::ConditionNotMet),
            (true, false) => Err(BlobRefusal::NotModified),
            (true, true) => Ok(()),
        }
    }

    pub fn allow_change(&self, version: &Version) -> Result<(), BlobRefusal> {
        self.allow_read(version).map_err(|_| BlobRefusal::ConditionNotMet)
    }

    /// For a write that makes the blob if it is not there.
    pub fn allow_put(&self, version: Option<&Version>) -> Result<(), BlobRefusal> {
        match version {
            None if self.if_match.is_some() => Err(BlobRefusal::ConditionNotMet),
            None => Ok(()),
            Some(_) if self.if_none_match.as_deref() == Some("*") => Err(BlobRefusal::BlobExists),
            Some(version) => self.allow_change(version),
        }
    }
}
