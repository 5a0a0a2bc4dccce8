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
    /// Whether each of `If-Match`, `If-Unmodified-Since`, `If-None-Match` and `If-Modified-Since` holds, if given.
    fn verdicts(&self, version: &Version) -> [Option<bool>; 4] {
        [
            self.if_match.as_ref().map(|etags| names(etags, version)),
            self.unmodified_since.map(|since| !changed_after(since, version)),
            self.if_none_match.as_ref().map(|etags| !names(etags, version)),
            self.modified_since.map(|since| changed_after(since, version)),
        ]
    }

    /// Unlike plain HTTP, Azure weighs all four in a read: both of the first two, and either of the others.
    pub fn allow_read(&self, version: &Version) -> Result<(), BlobRefusal> {
        match self.verdicts(version) {
            [Some(false), ..] | [_, Some(false), ..] => Err(BlobRefusal::ConditionNotMet),
            [.., None, None] | [.., Some(true), _] | [.., Some(true)] => Ok(()),
            _ => Err(BlobRefusal::NotModified),
        }
    }

    /// In a write, an ETag overrules the date that goes with it.
    pub fn allow_change(&self, version: &Version) -> Result<(), BlobRefusal> {
        let [same, unmodified, different, modified] = self.verdicts(version);
        let holds = same.or(unmodified).unwrap_or(true) && different.or(modified).unwrap_or(true);
        if holds { Ok(()) } else { Err(BlobRefusal::ConditionNotMet) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_weighs_a_date_beside_an_etag_and_a_write_does_not() {
        let version = Version { etag: 1, modified: Timestamp(5000) };
        let (etag, earlier) = (Some(version.bare_etag()), Some(Timestamp(0)));
        let both = Conditions { if_match: etag.clone(), unmodified_since: earlier, ..Conditions::default() };
        assert_eq!(both.allow_read(&version), Err(BlobRefusal::ConditionNotMet));
        assert_eq!(both.allow_change(&version), Ok(()));
        let either = Conditions { if_none_match: etag, modified_since: earlier, ..Conditions::default() };
        assert_eq!(either.allow_read(&version), Ok(()));
        assert_eq!(either.allow_change(&version), Err(BlobRefusal::ConditionNotMet));
        let neither = Conditions { modified_since: Some(version.modified), ..either };
        assert_eq!(neither.allow_read(&version), Err(BlobRefusal::NotModified));
    }
}
