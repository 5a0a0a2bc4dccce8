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
    /// The URL of the admin API.
    pub http: String,
    /// AMQP over plain TCP, as `host:port`.
    pub amqp: Option<String>,
}

/// In exactly the spelling that every SDK accepts.
pub(crate) fn connection_string(authority: &str, key_name: &str) -> String {
    let authority = authority.strip_suffix(":5672").unwrap_or(authority);
    format!(
        "Endpoint=sb://{authority};SharedAccessKeyName={key_name};SharedAccessKey={ROOT_KEY};UseDevelopmentEmulator=true;"
    )
}

/// No web page can set a header that starts with `Sec-`, so this one shows that a request is not from a page.
pub(crate) const NOT_A_BROWSER: &str = "sec-hubsim-client";
