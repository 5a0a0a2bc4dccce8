//! Where a storage account is, and how to get in.
//!
//! Credentials come from this text alone, never from the environment or a metadata service. No error and no
//! `Debug` output repeats any of the text, since any part of a mistyped one may be a key.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, PathBuf};

use super::names::{nearest, printable};
use super::refusal::Refusal;

const DEFAULT_CONTAINER: &str = "hubsim-tier";
const MAX_TEXT_BYTES: usize = 8 << 10;
const AZURE_KEYS: &[&str] = &[
    "AccountName",
    "AccountKey",
    "SharedAccessSignature",
    "BlobEndpoint",
    "Container",
    "DefaultEndpointsProtocol",
    "EndpointSuffix",
    "QueueEndpoint",
    "TableEndpoint",
    "FileEndpoint",
];
const S3_KEYS: &[&str] = &["Bucket", "Region", "Endpoint", "AccessKeyId", "SecretAccessKey", "SessionToken"];

#[derive(Clone)]
pub enum Location {
    /// A directory inside the data directory, for rehearsals.
    Scratch,
    Directory(PathBuf),
    Azure(AzureLocation),
    S3(S3Location),
}

#[derive(Clone)]
pub struct AzureLocation {
    pub endpoint: String,
    pub account: String,
    pub container: String,
    pub secret: AzureSecret,
}

#[derive(Clone)]
pub enum AzureSecret {
    Key(String),
    Signature(String),
}

#[derive(Clone)]
pub struct S3Location {
    pub endpoint: String,
    pub region: String,
    pub bucket: String,
    pub key_id: String,
    pub secret: String,
    pub token: Option<String>,
}

fn invalid(why: impl fmt::Display) -> Refusal {
    Refusal::Invalid(format!("the account's location cannot be used: {why}"))
}

struct Fields<'a>(BTreeMap<&'static str, &'a str>);

impl<'a> Fields<'a> {
    fn read(text: &'a str, known: &[&'static str]) -> Result<Self, Refusal> {
        let mut fields = BTreeMap::new();
        for (number, part) in (1..).zip(text.split(';').map(str::trim).filter(|part| !part.is_empty())) {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            let Some(key) = known.iter().find(|known| known.eq_ignore_ascii_case(key.trim())) else {
                let hint = nearest(key, known.iter().copied()).map_or_else(
                    || format!("the keys are {}", known.join(", ")),
                    |meant| format!("did you mean {meant}?"),
                );
                return Err(invalid(format!("its part {number} has an unknown key; {hint}")));
            };
            if value.trim().is_empty() || !value.trim().bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(invalid(format!("{key} needs a value, in ASCII and without spaces")));
            }
            if fields.insert(*key, value.trim()).is_some() {
                return Err(invalid(format!("{key} is given twice")));
            }
        }
        Ok(Self(fields))
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).copied()
    }

    fn require(&self, key: &str) -> Result<&'a str, Refusal> {
        self.get(key).ok_or_else(|| invalid(format!("{key} is missing")))
    }

    /// A value that becomes part of a URL.
    fn word(&self, key: &str) -> Result<Option<&'a str>, Refusal> {
        let plain = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        match self.get(key) {
            Some(word) if !plain(word) => {
                Err(invalid(format!("{key} may hold only letters, digits and \"-._\"")))
            }
            word => Ok(word),
        }
    }
}

fn endpoint(key: &str, url: &str) -> Result<String, Refusal> {
    let rest = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://")).unwrap_or_default();
    let plain = |c: char| c.is_ascii_alphanumeric() || "-._:/[]".contains(c);
    if rest.is_empty() || rest.starts_with(['/', ':']) || !rest.chars().all(plain) {
        return Err(invalid(format!("{key} must be an http:// or https:// URL, with no user and no query")));
    }
    Ok(url.trim_end_matches('/').into())
}

impl Location {
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let text = text.trim();
        let has = |key: &str| {
            text.split(';')
                .any(|part| part.split('=').next().is_some_and(|own| own.trim().eq_ignore_ascii_case(key)))
        };
        if text.len() > MAX_TEXT_BYTES {
            Err(invalid("it is longer than 8KiB"))
        } else if text.eq_ignore_ascii_case("scratch") {
            Ok(Self::Scratch)
        } else if let Some(path) = text.strip_prefix("dir:").filter(|path| !path.is_empty()) {
            Ok(Self::Directory(path.into()))
        } else if has("Bucket") {
            Self::s3(&Fields::read(text, S3_KEYS)?)
        } else if has("AccountName") || has("BlobEndpoint") {
            Self::azure(&Fields::read(text, AZURE_KEYS)?)
        } else {
            Err(invalid(
                "give dir:PATH, scratch, an Azure Storage connection string with AccountName or BlobEndpoint, or \
                 Bucket=NAME;AccessKeyId=ID;SecretAccessKey=KEY for S3",
            ))
        }
    }

    /// Where it is, as `dir:PATH` or a URL.
    pub fn place(&self) -> String {
        if let Self::Directory(path) = self { format!("dir:{}", path.display()) } else { self.to_string() }
    }

    /// Whether it is at a place, as [`Self::place`] gives them, or inside it.
    pub fn is_under(&self, place: &str) -> bool {
        match self {
            Self::Directory(path) => place
                .strip_prefix("dir:")
                .and_then(|place| path.strip_prefix(place).ok())
                .is_some_and(|rest| rest.components().all(|part| matches!(part, Component::Normal(_)))),
            _ => (self.to_string() + "/").strip_prefix(place.trim_end_matches('/')).is_some_and(|rest| {
                rest.starts_with('/')
                    && !rest.starts_with("//")
                    && !rest.contains("..")
                    && place.contains("://")
            }),
        }
    }

    fn azure(fields: &Fields<'_>) -> Result<Self, Refusal> {
        let account = fields.word("AccountName")?;
        let secret = match (fields.get("AccountKey"), fields.get("SharedAccessSignature")) {
            (Some(key), None) => fields.require("AccountName").map(|_| AzureSecret::Key(key.into()))?,
            (None, Some(signature)) => AzureSecret::Signature(signature.trim_start_matches('?').into()),
            _ => return Err(invalid("it needs either AccountKey or SharedAccessSignature")),
        };
        let endpoint = match fields.get("BlobEndpoint") {
            Some(url) => endpoint("BlobEndpoint", url)?,
            None => {
                let scheme = fields.word("DefaultEndpointsProtocol")?.unwrap_or("https");
                let suffix = fields.word("EndpointSuffix")?.unwrap_or("core.windows.net");
                let url = format!("{scheme}://{}.blob.{suffix}", fields.require("AccountName")?);
                endpoint("the endpoint", &url)?
            }
        };
        let container = fields.word("Container")?.unwrap_or(DEFAULT_CONTAINER).into();
        Ok(Self::Azure(AzureLocation {
            endpoint,
            account: account.unwrap_or_default().into(),
            container,
            secret,
        }))
    }

    fn s3(fields: &Fields<'_>) -> Result<Self, Refusal> {
        let region = fields.word("Region")?.unwrap_or("us-east-1");
        let amazon = format!("https://s3.{region}.amazonaws.com");
        Ok(Self::S3(S3Location {
            endpoint: endpoint("Endpoint", fields.get("Endpoint").unwrap_or(&amazon))?,
            region: region.into(),
            bucket: fields.word("Bucket")?.unwrap_or_default().into(),
            key_id: fields.require("AccessKeyId")?.into(),
            secret: fields.require("SecretAccessKey")?.into(),
            token: fields.get("SessionToken").map(String::from),
        }))
    }
}

/// The place, without its credentials.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scratch => f.write_str("scratch"),
            Self::Directory(path) => write!(f, "dir:{}", printable(&path.to_string_lossy())),
            Self::Azure(azure) => write!(f, "{}/{}", azure.endpoint, azure.container),
            Self::S3(s3) => write!(f, "{}/{}", s3.endpoint, s3.bucket),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_shown_without_its_credentials() {
        let cases = [
            ("scratch", "scratch"),
            ("dir:/mnt/big disk", "dir:/mnt/big disk"),
            ("AccountName=a;AccountKey=SECRET==;", "https://a.blob.core.windows.net/hubsim-tier"),
            ("blobendpoint=http://h:1/a/; SharedAccessSignature=?sig=SECRET; Container=c", "http://h:1/a/c"),
            ("Bucket=b;Region=r;AccessKeyId=i;SecretAccessKey=SECRET", "https://s3.r.amazonaws.com/b"),
        ];
        for (text, shown) in cases {
            assert_eq!(Location::parse(text).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_bad_location_is_refused_with_its_cause_and_none_of_its_text() {
        let cases = [
            ("SECRET", "give dir:PATH"),
            ("AccountName=a", "either AccountKey or"),
            ("Bucket=b", "AccessKeyId is missing"),
            ("Bucket=b;AccessKeyId=i", "SecretAccessKey is missing"),
            ("AccountName=a;AcountKey=SECRET", "did you mean AccountKey?"),
            ("AccountName=a;SECRET==", "part 2 has an unknown key"),
            ("AccountName=a;AccountKey=SECRET;AccountKey=SECRET", "given twice"),
            ("BlobEndpoint=http://h/a?sig=SECRET;SharedAccessSignature=s", "no query"),
            ("AccountName=a;AccountKey=SECRET;Container=../b", "only letters"),
            ("Bucket=b;AccessKeyId=i\r\nX: SECRET;SecretAccessKey=s", "without spaces"),
        ];
        for (text, cause) in cases {
            let error = Location::parse(text).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains("SECRET"), "{text}: {error}");
        }
    }
}
