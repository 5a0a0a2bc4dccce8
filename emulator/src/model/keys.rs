//! Shared access keys and their rights, and the set of them that an emulator has.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ring::{digest, hmac};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::names;

/// The key name and key that Microsoft's emulator documents, which existing test suites carry as literals.
const WELL_KNOWN: (&str, &str) = ("RootManageSharedAccessKey", "SAS_KEY_VALUE");
const LONGEST: usize = 256;

/// Whether credentials are checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Auth {
    /// Any credential is taken, and so is none.
    #[default]
    Open,
    /// Signature, audience, expiry and rights are checked.
    Strict,
}

impl FromStr for Auth {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match names::key(text).as_str() {
            "open" => Ok(Self::Open),
            "strict" => Ok(Self::Strict),
            _ => Err("expected open or strict".into()),
        }
    }
}

/// Something that a key allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Right {
    /// Sending events.
    Send,
    /// Reading events.
    Listen,
    /// Both of those, and the admin API.
    Manage,
}

impl FromStr for Right {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match names::key(text.trim()).as_str() {
            "send" => Ok(Self::Send),
            "listen" => Ok(Self::Listen),
            "manage" => Ok(Self::Manage),
            // Not quoted: after a stray colon, this is part of a key.
            _ => Err("a key's rights are send, listen and manage, as in reader=KEY:listen".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rights(u8);

impl Rights {
    pub fn of(rights: impl IntoIterator<Item = Right>) -> Self {
        let bits = |right| match right {
            Right::Send => 0b001,
            Right::Listen => 0b010,
            Right::Manage => 0b111,
        };
        Self(rights.into_iter().fold(0, |all, right| all | bits(right)))
    }

    pub fn list(self) -> Vec<Right> {
        let some = [Right::Send, Right::Listen].into_iter().filter(|right| self.allow(*right));
        if self.allow(Right::Manage) { vec![Right::Manage] } else { some.collect() }
    }

    pub fn allow(self, right: Right) -> bool {
        let wanted = Self::of([right]).0;
        self.0 & wanted == wanted
    }
}

/// A shared access key: a name, a secret and its rights. It parses from `NAME=KEY[:RIGHT,...]`.
#[derive(Clone)]
pub struct Key {
    name: String,
    secret: String,
    pub(crate) rights: Rights,
}

impl Key {
    /// A key with every right.
    pub fn new(name: impl Into<String>, secret: impl Into<String>) -> Self {
        Self { name: name.into(), secret: secret.into(), rights: Rights::of([Right::Manage]) }
    }

    /// Gives it these rights and no others.
    #[must_use]
    pub fn rights(self, rights: impl IntoIterator<Item = Right>) -> Self {
        Self { rights: Rights::of(rights), ..self }
    }

    /// What a connection string calls `SharedAccessKeyName`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has that right.
    pub fn allows(&self, right: Right) -> bool {
        self.rights.allow(right)
    }

    pub(crate) fn secret(&self) -> &str {
        &self.secret
    }

    /// The key is its text, as in Azure: it is never decoded from Base64.
    pub(crate) fn sign(&self, text: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes()), text.as_bytes())
    }

    /// In constant time.
    pub(crate) fn signed(&self, text: &str, signature: &[u8]) -> bool {
        self.sign(text).as_ref().ct_eq(signature).into()
    }

    /// In constant time, and by digests so that not even the length shows.
    pub(crate) fn has_secret(&self, secret: &str) -> bool {
        let hash = |text: &str| digest::digest(&digest::SHA256, text.as_bytes());
        hash(&self.secret).as_ref().ct_eq(hash(secret).as_ref()).into()
    }

    /// Both parts have to fit in a connection string. No message shows a part that could be the secret.
    pub(crate) fn check(&self) -> Result<(), String> {
        let fits = |text: &str, allowed: fn(char) -> bool| {
            (1..=LONGEST).contains(&text.len()) && text.chars().all(allowed)
        };
        if !fits(&self.name, |c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(format!("a key's name is 1 to {LONGEST} letters, digits and \"._-\""));
        }
        if !fits(&self.secret, |c| c.is_ascii_graphic() && !";:".contains(c)) {
            return Err(format!("a key is 1 to {LONGEST} ASCII characters, with no space, ';' or ':'"));
        }
        if self.rights == Rights::default() {
            return Err("a key needs at least one of the rights send, listen and manage".into());
        }
        Ok(())
    }
}

/// The key that Microsoft's emulator documents: `RootManageSharedAccessKey=SAS_KEY_VALUE`.
impl Default for Key {
    fn default() -> Self {
        Self::new(WELL_KNOWN.0, WELL_KNOWN.1)
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, rest) = text.trim().split_once('=').ok_or("expected NAME=KEY or NAME=KEY:RIGHTS")?;
        // The padding of a key in Base64, which was given alone or first.
        if rest.starts_with('=') {
            return Err("expected NAME=KEY, with the name first".into());
        }
        let (secret, rights) = rest.split_once(':').unwrap_or((rest, "manage"));
        let rights: Vec<Right> = rights.split(',').map(str::parse).collect::<Result<_, _>>()?;
        let key = Self::new(name, secret).rights(rights);
        key.check().map(|()| key)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Every key of an emulator.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    /// Unless it is chosen, a key of the user's own is checked, and the well-known one is not.
    pub auth: Option<Auth>,
    /// With none, the well-known key stands in.
    given: Vec<Key>,
}

impl Keys {
    /// It replaces one of the same name.
    pub fn add(&mut self, key: Key) {
        match self.given.iter_mut().find(|other| other.name.eq_ignore_ascii_case(&key.name)) {
            Some(other) => *other = key,
            None => self.given.push(key),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        self.given.iter().try_for_each(Key::check)?;
        if !self.given.is_empty() && !self.given.iter().any(|key| key.allows(Right::Manage)) {
            return Err("one key must have the manage right, for the admin API: add --key admin=KEY".into());
        }
        Ok(())
    }

    /// Hides the user's keys, and that of any connection string, in a client's text. SDKs may change its case.
    pub fn hide_in(&self, text: &str) -> String {
        const FIELD: &str = "sharedaccesskey=";
        let lower = text.to_ascii_lowercase();
        let fields = lower.split(FIELD).skip(1).filter_map(|rest| rest.split([';', '\'', '"', ' ']).next());
        let own = self.given.iter().map(|key| key.secret.to_ascii_lowercase());
        // A short one would hide ordinary words.
        own.chain(fields.map(String::from)).filter(|secret| secret.len() >= 8).fold(
            text.into(),
            |mut text, secret| {
                let places =
                    Vec::from_iter(text.to_ascii_lowercase().rmatch_indices(&secret).map(|(at, _)| at));
                places.into_iter().for_each(|at| text.replace_range(at..at + secret.len(), "(hidden)"));
                text
            },
        )
    }

    pub fn are_checked(&self) -> bool {
        self.auth.map_or(!self.given.is_empty(), |auth| auth == Auth::Strict)
    }

    /// Whether they keep anybody out.
    pub fn are_secret(&self) -> bool {
        self.are_checked() && self.root().secret != WELL_KNOWN.1
    }

    /// Where none is checked, anyone may ask for a connection string, so they all have the well-known secret.
    pub fn all(&self) -> Vec<Key> {
        let shown = |key: &Key| Key {
            secret: if self.are_checked() { &key.secret } else { WELL_KNOWN.1 }.into(),
            ..key.clone()
        };
        if self.given.is_empty() { vec![Key::default()] } else { self.given.iter().map(shown).collect() }
    }

    /// The one in the emulator's own connection string.
    pub fn root(&self) -> Key {
        self.all().into_iter().find(|key| key.allows(Right::Manage)).unwrap_or_default()
    }

    /// A key that is good in every namespace.
    pub fn named(&self, name: &str) -> Option<Key> {
        self.all().into_iter().find(|key| key.name.eq_ignore_ascii_case(name))
    }

    /// The key whose name chooses a namespace or an alias. It is derived, so that it needs no storing and does not
    /// give the root key away.
    pub fn of_namespace(&self, name: &str) -> Key {
        let derived = || self.derive(&format!("namespace/{}", names::key(name)));
        self.named(name).unwrap_or_else(|| Key::new(name, derived().unwrap_or_else(|| WELL_KNOWN.1.into())))
    }

    /// A secret for one purpose, in Base64. `None` where the well-known one for that purpose should be used.
    pub fn derive(&self, purpose: &str) -> Option<String> {
        self.are_secret().then(|| BASE64_STANDARD.encode(self.root().sign(purpose)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_may_end_in_base64_padding_and_has_every_right_unless_told() {
        let key: Key = "root=c2VjcmV0==".parse().unwrap();
        assert!(key.has_secret("c2VjcmV0==") && !key.has_secret("c2VjcmV0="));
        assert!([Right::Send, Right::Listen, Right::Manage].into_iter().all(|right| key.allows(right)));
        let key: Key = "app=c2VjcmV0==:Send,listen".parse().unwrap();
        assert!(key.allows(Right::Send) && key.allows(Right::Listen) && !key.allows(Right::Manage));
    }

    #[test]
    fn no_error_or_debug_text_shows_a_secret() {
        for bad in ["hunter2", "a=hunter2;", "a=hunter2:hunter2", "hunter2/+=", "a=hunter2:", "=hunter2"] {
            assert!(!bad.parse::<Key>().unwrap_err().contains("hunter2"), "{bad}");
        }
        assert!(!format!("{:?}", Key::new("a", "hunter2")).contains("hunter2"));
    }

    #[test]
    fn own_keys_retire_the_well_known_one_and_each_namespace_gets_another() {
        let mut keys = Keys { auth: Some(Auth::Strict), given: Vec::new() };
        assert!(keys.named(WELL_KNOWN.0).is_some() && keys.of_namespace("a").has_secret(WELL_KNOWN.1));
        keys.add(Key::new("admin", "secret"));
        assert!(keys.named(WELL_KNOWN.0).is_none());
        let secrets = ["a", "A", "b"].map(|name| keys.of_namespace(name).secret);
        assert!(secrets[0] == secrets[1] && secrets[0] != secrets[2] && secrets[0] != "secret");
    }
}
