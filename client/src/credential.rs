//! Where tokens come from: a shared key, a ready-made signature, or the user's provider.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::hmac;

use crate::Result;

const SIGNATURE_LIFETIME: Duration = Duration::from_secs(3600);
const EVENT_HUBS_SCOPE: &str = "https://eventhubs.azure.net/.default";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A source of bearer tokens, such as Microsoft Entra ID.
#[async_trait]
pub trait TokenProvider: Send + Sync + 'static {
    /// A token for an OAuth `scope`. This is called for every storage request and before each token
    /// expires, so it should cache.
    async fn token(&self, scope: &str) -> Result<AccessToken>;
}

/// A token and its expiry. It is also a [`TokenProvider`] that always gives itself.
#[derive(Clone)]
pub struct AccessToken {
    pub(crate) text: String,
    pub(crate) expires: SystemTime,
}

impl AccessToken {
    /// A token that is good until `expires`.
    pub fn new(text: impl Into<String>, expires: SystemTime) -> Self {
        Self { text: text.into(), expires }
    }

    /// The token's type, as the claims node spells it.
    pub(crate) fn kind(&self) -> &'static str {
        if self.text.starts_with("SharedAccessSignature ") {
            "servicebus.windows.net:sastoken"
        } else {
            "jwt"
        }
    }
}

impl fmt::Debug for AccessToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessToken").field("expires", &self.expires).finish_non_exhaustive()
    }
}

#[async_trait]
impl TokenProvider for AccessToken {
    async fn token(&self, _scope: &str) -> Result<AccessToken> {
        Ok(self.clone())
    }
}

#[derive(Clone)]
pub(crate) enum Credential {
    Key { name: String, key: String },
    Signature(String),
    Provider(Arc<dyn TokenProvider>),
}

impl Credential {
    pub async fn token(&self, audience: &str) -> Result<AccessToken> {
        let expires = SystemTime::now() + SIGNATURE_LIFETIME;
        match self {
            Self::Key { name, key } => Ok(AccessToken::new(signature(audience, name, key, expires), expires)),
            // It cannot be renewed, so its real expiry would only make us present it more often.
            Self::Signature(text) => Ok(AccessToken::new(text, expires)),
            Self::Provider(provider) => provider.token(EVENT_HUBS_SCOPE).await,
        }
    }
}

fn signature(resource: &str, name: &str, key: &str, expires: SystemTime) -> String {
    let resource = escape(resource);
    let expiry = expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let signed = escape(&sign(key.as_bytes(), &format!("{resource}\n{expiry}")));
    format!("SharedAccessSignature sr={resource}&sig={signed}&se={expiry}&skn={}", escape(name))
}

/// Base64 of HMAC-SHA256.
pub(crate) fn sign(key: &[u8], text: &str) -> String {
    BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()))
}

/// Percent-encodes all but the characters that mean nothing anywhere in a URL.
pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_as_the_python_sdk_does() {
        let expires = UNIX_EPOCH + Duration::from_secs(2_000_000_000);
        assert_eq!(
            signature("sb://localhost/eh1", "RootManageSharedAccessKey", "SAS_KEY_VALUE", expires),
            "SharedAccessSignature sr=sb%3A%2F%2Flocalhost%2Feh1&sig=6lUdmsa83qrU8ycjYU%2FJHgWhmOXl4xo2meqNSXC4EB4%3D\
             &se=2000000000&skn=RootManageSharedAccessKey"
        );
    }
}
