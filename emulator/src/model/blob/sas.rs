//! Storage's shared access signatures: what text one signs, and what it allows.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use super::BlobRefusal;
use crate::model::time::Timestamp;

/// The service versions that changed what is signed.
const OLDEST: &str = "2015-04-05";
const SIGNS_RESOURCE: &str = "2018-11-09";
const SIGNS_ENCRYPTION_SCOPE: &str = "2020-12-06";

/// A request that has a signature among its parameters.
pub struct SignedRequest<'a> {
    pub parameters: &'a BTreeMap<String, String>,
    pub method: &'a str,
    pub container: Option<&'a str>,
    pub blob: Option<&'a str>,
    /// Whether it demands that there be no such blob yet.
    pub only_creates: bool,
}

/// A date alone, or with minutes or seconds, in UTC.
fn time(text: &str) -> Option<Timestamp> {
    let whole = match text.len() {
        10 => format!("{text}T00:00:00Z"),
        17 => text.replace('Z', ":00Z"),
        _ => text.into(),
    };
    let time = humantime::parse_rfc3339(&whole).ok()?;
    Some(Timestamp(0).plus(time.duration_since(UNIX_EPOCH).ok()?))
}

impl SignedRequest<'_> {
    pub fn field(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    /// The other kind is a service SAS, for one container or one blob.
    fn is_for_account(&self) -> bool {
        !self.field("ss").is_empty()
    }

    /// What the account's key must have signed, for the signature to hold at `now`.
    pub fn signed_text(&self, account: &str, now: Timestamp) -> Result<String, &'static str> {
        let version = self.field("sv");
        if version < OLDEST || !self.field("si").is_empty() || !self.field("skoid").is_empty() {
            return Err(
                "hubsim takes no SAS from before 2015-04-05, of a stored policy, or of a delegation key.",
            );
        }
        let start = if self.field("st").is_empty() { Some(now) } else { time(self.field("st")) };
        let (start, expiry) =
            start.zip(time(self.field("se"))).ok_or("Its start or expiry is not a UTC time.")?;
        if !(start..expiry).contains(&now) {
            return Err("Signature not valid in the specified time frame.");
        }
        let lines =
            |names: &[&str]| names.iter().flat_map(|name| [self.field(name), "\n"]).collect::<String>();
        let since = |first, names| if version >= first { lines(names) } else { String::new() };
        let scope = since(SIGNS_ENCRYPTION_SCOPE, &["ses"]);
        if self.is_for_account() {
            return Ok(format!(
                "{account}\n{}{scope}",
                lines(&["sp", "ss", "srt", "st", "se", "sip", "spr", "sv"])
            ));
        }
        let resource = match (self.field("sr"), self.container, self.blob) {
            ("c", Some(container), _) => container.into(),
            ("b", Some(container), Some(blob)) => format!("{container}/{blob}"),
            _ => return Err("The SAS is not for this kind of resource."),
        };
        Ok([
            lines(&["sp", "st", "se"]),
            format!("/blob/{account}/{resource}\n"),
            lines(&["si", "sip", "spr", "sv"]),
            since(SIGNS_RESOURCE, &["sr", "snapshot"]),
            scope,
            lines(&["rscc", "rscd", "rsce", "rscl"]),
            self.field("rsct").into(),
        ]
        .concat())
    }

    /// Whether a good signature allows the request.
    pub fn check_permission(&self) -> Result<(), BlobRefusal> {
        let (kind, comp) =
            (self.blob.map_or(self.container.map_or('s', |_| 'c'), |_| 'o'), self.field("comp"));
        let any_of = match (self.method, kind, comp) {
            ("GET", 's' | 'c', "list") => "l",
            ("GET" | "HEAD", ..) => "r",
            ("DELETE", ..) => "d",
            (_, 'c', "") | (_, 'o', "block") => "cw",
            (_, 'o', "" | "blocklist") if self.only_creates => "cw",
            _ => "w",
        };
        let (code, part) = match self.is_for_account() {
            true if !self.field("ss").contains('b') => ("AuthorizationServiceMismatch", "service"),
            true if !self.field("srt").contains(kind) => {
                ("AuthorizationResourceTypeMismatch", "resource type")
            }
            // Of its container, a service SAS can only list the blobs.
            false if kind != 'o' && any_of != "l" => ("AuthorizationFailure", "kind of SAS"),
            _ if self.field("sp").contains(|letter| any_of.contains(letter)) => return Ok(()),
            _ => ("AuthorizationPermissionMismatch", "permission"),
        };
        Err(BlobRefusal::NotPermitted { code, part })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_leave_out_its_seconds_or_its_whole_time_of_day() {
        let texts = ["1970-01-02", "1970-01-01T00:01Z", "1970-01-01T00:00:01.5000000Z", "", "tomorrow!!"];
        let millis = texts.map(|text| time(text).map(|time| time.0));
        assert_eq!(millis, [Some(86_400_000), Some(60_000), Some(1500), None, None]);
    }
}
