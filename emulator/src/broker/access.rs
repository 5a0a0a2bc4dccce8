//! Credentials: believing them, holding each connection to what they allow, and ending links when they lapse.

use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::Broker;
use super::client::Client;
use super::clock::real_now;
use super::namespace::Namespace;
use super::signal::LinkSignal;
use crate::api::{Operation, Subject};
use crate::model::access::{Grant, Grants, Need, Scope, Service};
use crate::model::keys::{Key, Keys, Right};
use crate::model::names::{printable, quoted};
use crate::model::refusal::Refusal;
use crate::model::time::Timestamp;
use crate::model::token::{self, Purpose, Token};

/// Azure's managed identities get a day. SDKs renew a token that has less than a few minutes left.
const IDENTITY_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub enum Credential<'a> {
    /// A shared access signature or a JWT.
    Token(&'a str),
    Key {
        name: &'a str,
        secret: &'a str,
    },
}

/// What one connection has been granted, and the links that rest on it. Only strict auth keeps one.
#[derive(Default)]
pub(super) struct Pass {
    grants: Grants,
    links: Vec<Permit>,
}

/// Leave to open one link.
pub(super) struct Permit {
    need: Need,
    until: Timestamp,
    subject: Subject,
    namespace: Weak<Namespace>,
    link: Weak<LinkSignal>,
}

impl Pass {
    /// Takes out the links whose token has expired, with no other in its place.
    fn take_lapsed(&mut self, now: Timestamp) -> Vec<(Permit, Refusal)> {
        let mut lapsed = Vec::new();
        let due = |permit: &mut Permit| permit.until <= now || permit.link.strong_count() == 0;
        for permit in self.links.extract_if(.., due).collect::<Vec<_>>() {
            match self.grants.permit(&permit.need, now) {
                _ if permit.link.strong_count() == 0 => {}
                Ok(until) => self.links.push(Permit { until, ..permit }),
                Err(why) => lapsed.push((permit, why)),
            }
        }
        lapsed
    }
}

impl Broker {
    pub fn keys(&self) -> &Keys {
        &self.shared.settings.keys
    }

    /// The key, and the one namespace that it is good in, if it is not good in all.
    fn key(&self, name: &str) -> Result<(Key, Option<String>), Refusal> {
        if let Some(key) = self.keys().named(name) {
            return Ok((key, None));
        }
        let namespace = self.directory.read().find(name).map(|namespace| namespace.name().to_owned());
        let unknown = || token::invalid_signature(&format!("No key is named {}.", quoted(name)));
        Ok((self.keys().of_namespace(name), Some(namespace.ok_or_else(unknown)?)))
    }

    /// What a credential grants at `service`, and until when.
    pub(super) fn believe(
        &self,
        credential: Credential<'_>,
        service: Service,
        dialled: Option<&str>,
    ) -> Result<(Grant, Timestamp), Refusal> {
        match credential {
            Credential::Key { name, secret } => {
                let (key, namespace) = self.key(name)?;
                if !key.has_secret(secret) {
                    return Err(token::invalid_signature(&format!("That is not the key {}.", quoted(name))));
                }
                Ok((Grant { namespace, scope: Scope::default(), rights: key.rights }, Timestamp::MAX))
            }
            Credential::Token(text) => {
                let token = Token::read(text)?;
                let (key, namespace) = self.key(&token.key_name)?;
                token.verify(&key, real_now())?;
                let scope = match &token.purpose {
                    Purpose::Resource(_) if service == Service::Storage => {
                        return Err(token::invalid_audience("It is an Event Hubs signature."));
                    }
                    Purpose::Resource(uri) => Scope::of_uri(uri),
                    Purpose::Audience(uri) => {
                        service.require_audience(uri, dialled).map(|()| Scope::default())?
                    }
                };
                Ok((Grant { namespace, scope, rights: key.rights }, token.expires))
            }
        }
    }

    /// The admin API reaches every namespace, so it takes only a key that manages them all.
    pub fn admit_admin(
        &self,
        credential: Option<Credential<'_>>,
        dialled: Option<&str>,
    ) -> Result<(), Refusal> {
        if !self.keys().are_checked() {
            return Ok(());
        }
        let missing =
            || Refusal::Unauthorized("MissingToken: The admin API needs a key with the manage right.".into());
        let (grant, _) = self.believe(credential.ok_or_else(missing)?, Service::EventHubs, dialled)?;
        if grant.rights.allow(Right::Manage) && grant.scope.is_whole_namespace() && grant.namespace.is_none()
        {
            return Ok(());
        }
        Err(Refusal::Unauthorized(
            "Unauthorized access. 'Manage' claim(s) for the whole emulator are required to perform this operation."
                .into(),
        ))
    }

    /// What a managed identity is given: a JWT with the rights of the key that it shows, and when that expires.
    pub fn identity_token(
        &self,
        name: &str,
        secret: &str,
        audience: &str,
    ) -> Result<(String, SystemTime), Refusal> {
        if self.keys().are_checked() {
            self.believe(Credential::Key { name, secret }, Service::EventHubs, None)?;
        }
        let expires = real_now().plus(IDENTITY_LIFETIME).into();
        Ok((Key::new(name, secret).jwt(audience, expires), expires))
    }

    pub(super) fn issue_pass(&self) -> Option<Arc<Mutex<Pass>>> {
        let pass = self.keys().are_checked().then(Arc::default)?;
        self.shared.passes.lock().push(Arc::downgrade(&pass));
        Some(pass)
    }

    pub(super) fn end_lapsed_links(&self) {
        let mut passes = Vec::new();
        self.shared.passes.lock().retain(|pass| pass.upgrade().map(|pass| passes.push(pass)).is_some());
        for pass in passes {
            let lapsed = pass.lock().take_lapsed(real_now());
            for (permit, why) in lapsed {
                if let Some((namespace, link)) = permit.namespace.upgrade().zip(permit.link.upgrade()) {
                    link.end(namespace.refuse(Operation::Authenticate, &permit.subject, why, Vec::new()));
                }
            }
        }
    }
}

impl Client {
    /// Takes a SAS token, or any other text as a bearer token. Its key name can choose the namespace.
    pub fn present_token(&mut self, token: &str) -> Result<(), Refusal> {
        self.present(Credential::Token(token), None)
    }

    /// As [`Self::present_token`], where the client also says which entity it means to use.
    pub fn present_token_for(&mut self, token: &str, audience: &str) -> Result<(), Refusal> {
        self.present(Credential::Token(token), Some(audience))
    }

    /// Takes a key's name and the key itself.
    pub fn present_key(&mut self, name: &str, secret: &str) -> Result<(), Refusal> {
        self.present(Credential::Key { name, secret }, None)
    }

    fn present(&mut self, credential: Credential<'_>, audience: Option<&str>) -> Result<(), Refusal> {
        let name = match credential {
            Credential::Token(text) => token::key_name(text),
            Credential::Key { name, .. } => Some(name.into()),
        };
        self.key_name = name.as_deref().map(printable).or(self.key_name.take());
        let (namespace, subject) = (self.namespace(), Subject::default());
        namespace
            .suffer_on_line(Operation::Authenticate, &subject, &self.line)
            .and_then(|()| self.keep_grant(&namespace, credential, audience))
            .map_err(|refusal| namespace.refuse(Operation::Authenticate, &subject, refusal, Vec::new()))
    }

    fn keep_grant(
        &self,
        namespace: &Namespace,
        credential: Credential<'_>,
        audience: Option<&str>,
    ) -> Result<(), Refusal> {
        let Some(pass) = &self.pass else { return Ok(()) };
        let (grant, expires) =
            self.broker.believe(credential, Service::EventHubs, self.greeting.host.as_deref())?;
        if let Some(audience) = audience.map(Scope::of_uri) {
            grant.scope.require_covering(&audience)?;
            // Azure finds a hub missing here already, and Microsoft's live tests of the Python SDK expect it.
            let may_know = grant.namespace.as_deref().is_none_or(|only| only == namespace.name());
            if may_know && !audience.is_whole_namespace() && !namespace.shared.settings.auto_create {
                namespace.state.read().entity(audience.hub())?;
            }
        }
        pass.lock().grants.add(grant, expires, real_now())
    }

    /// Comes before anything is looked up or made, so that a stranger learns and changes nothing. With no
    /// `right`, `path` is a hub that is only asked about. There is a permit only under strict auth.
    pub(super) fn authorize(
        &self,
        namespace: &Arc<Namespace>,
        path: &str,
        right: Option<Right>,
        subject: &Subject,
    ) -> Result<Option<Permit>, Refusal> {
        let permit = self.pass.as_ref().map(|pass| {
            let need = Need { namespace: namespace.name().into(), scope: Scope::of_path(path), right };
            let until = pass.lock().grants.permit(&need, real_now())?;
            let (subject, namespace) = (subject.clone(), Arc::downgrade(namespace));
            Ok::<_, Refusal>(Permit { need, until, subject, namespace, link: Weak::new() })
        });
        let permit = permit.transpose()?;
        namespace.admit_connection(self.id).map(|()| permit)
    }

    /// For what belongs to no hub, such as a Kafka group: `right` over any part of the namespace will do.
    pub(super) fn authorize_anywhere(
        &self,
        namespace: &Arc<Namespace>,
        right: Option<Right>,
    ) -> Result<(), Refusal> {
        let until =
            self.pass.as_ref().and_then(|pass| pass.lock().grants.last_expiry(namespace.name(), right));
        match until {
            Some(until) if until > real_now() => namespace.admit_connection(self.id),
            _ => self.authorize(namespace, "", right, &Subject::default()).map(drop),
        }
    }

    /// How much longer its credentials are good, if they are checked and will ever lapse.
    pub fn credentials_last(&mut self) -> Option<Duration> {
        let namespace = self.namespace();
        let until = self.pass.as_ref()?.lock().grants.last_expiry(namespace.name(), None)?;
        (until < Timestamp::MAX).then(|| until.since(real_now()))
    }

    /// Has the link ended once its permit runs out.
    pub(super) fn bind(&self, permit: Option<Permit>, link: &Arc<LinkSignal>) {
        if let Some((pass, permit)) = self.pass.as_ref().zip(permit) {
            pass.lock().links.push(Permit { link: Arc::downgrade(link), ..permit });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::keys::Rights;

    #[test]
    fn a_link_lasts_as_long_as_the_newest_token_that_covers_it() {
        let grant =
            Grant { namespace: None, scope: Scope::of_path("hub"), rights: Rights::of([Right::Send]) };
        let need = Need { namespace: "ns".into(), scope: Scope::of_path("hub"), right: Some(Right::Send) };
        let (mut pass, link) = (Pass::default(), LinkSignal::new(&Arc::default()));
        let (subject, namespace) = (Subject::default(), Weak::new());
        pass.links.push(Permit {
            need,
            until: Timestamp(10),
            subject,
            namespace,
            link: Arc::downgrade(&link),
        });
        pass.grants.add(grant, Timestamp(20), Timestamp(9)).unwrap();
        let lapsed = [10, 19, 20, 21].map(|now| pass.take_lapsed(Timestamp(now)).len());
        assert_eq!(lapsed, [0, 0, 1, 0]);
    }
}
