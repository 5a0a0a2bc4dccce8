//! Where a running emulator listens.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The key name and key that Microsoft's emulator documents, which existing test suites carry as literals.
pub(crate) const ROOT_KEY_NAME: &str = "RootManageSharedAccessKey";
pub(crate) const ROOT_KEY: &str = "SAS_KEY_VALUE";

/// How to reach an emulator. This is also the content of the ready file. A listener that is off is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Endpoints {
    /// For the Event Hubs SDKs; it reaches the default namespace.
    pub connection_string: String,
    /// For the Storage SDKs; it reaches the default namespace's account, on the HTTP port if `blob` is off.
    pub blob_connection_string: String,
    /// The URL of the admin API.
    pub http: String,
    /// AMQP over plain TCP, as `host:port`.
    pub amqp: Option<String>,
    /// The Blob endpoint, as `host:port`.
    pub blob: Option<String>,
}

/// In exactly the spelling that every SDK accepts.
pub(crate) fn connection_string(authority: &str, key_name: &str) -> String {
    let authority = authority.strip_suffix(":5672").unwrap_or(authority);
    format!(
        "Endpoint=sb://{authority};SharedAccessKeyName={key_name};SharedAccessKey={ROOT_KEY};UseDevelopmentEmulator=true;"
    )
}

/// Azurite's published account and key, which `UseDevelopmentStorage=true` stands for.
pub(crate) const DEFAULT_ACCOUNT: &str = "devstoreaccount1";
const ACCOUNT_KEY: &str =
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

pub(crate) fn blob_connection_string(authority: &str, account: &str) -> String {
    let account = account.to_ascii_lowercase();
    format!(
        "DefaultEndpointsProtocol=http;AccountName={account};AccountKey={ACCOUNT_KEY};BlobEndpoint=http://{authority}/{account};"
    )
}

/// No web page can set a header that starts with `Sec-`, so this one shows that a request is not from a page.
pub(crate) const NOT_A_BROWSER: &str = "sec-hubsim-client";
