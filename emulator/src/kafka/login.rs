//! SASL: PLAIN with a connection string as the password, and OAUTHBEARER.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::connection::{Connection, Outcome};
use super::text;
use crate::api::Operation;
use crate::model::refusal::Refusal;

/// A connection closes this long before its token expires, so that a request is not let in and then refused.
const EXPIRY_MARGIN: Duration = Duration::from_millis(50);
const PLAIN_USER: &str = "$ConnectionString";
const MECHANISMS: [(&str, Mechanism); 2] = [("PLAIN", Mechanism::Plain), ("OAUTHBEARER", Mechanism::Bearer)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Bearer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Login {
    NotBegun,
    /// After version 0 of the handshake, the credential comes with no request around it.
    Bare(Mechanism),
    Wrapped(Mechanism),
    Done,
}

fn field<'a>(connection_string: &'a str, wanted: &str) -> Option<&'a str> {
    let mut fields = connection_string.split(';').filter_map(|field| field.split_once('='));
    fields.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
}

impl Connection {
    pub(super) fn is_logged_in(&self) -> bool {
        self.login == Login::Done || (self.login == Login::NotBegun && self.broker.may_be_anonymous())
    }

    pub(super) fn require_login(&self, key: ApiKey) -> Result<(), String> {
        if matches!(key, ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate) {
            Ok(())
        } else if !self.is_logged_in() {
            Err("the client has not logged in; set security.protocol to SASL_PLAINTEXT or SASL_SSL".into())
        } else if self.expires.is_some_and(|at| at <= Instant::now()) {
            // Closing makes a client that cannot log in twice on one connection come back with its new token.
            Err("the client's token has expired".into())
        } else {
            Ok(())
        }
    }

    pub(super) fn sasl_handshake(&mut self, request: SaslHandshakeRequest) -> SaslHandshakeResponse {
        let response =
            SaslHandshakeResponse::default().with_mechanisms(MECHANISMS.map(|(name, _)| name.into()).into());
        let Some((_, mechanism)) = MECHANISMS.into_iter().find(|(name, _)| request.mechanism == **name)
        else {
            self.refuse("the only SASL mechanisms are PLAIN and OAUTHBEARER".into());
            self.outcome = Outcome::AnswerAndClose;
            return response.with_error_code(ResponseError::UnsupportedSaslMechanism.code());
        };
        self.login = if self.version == 0 { Login::Bare(mechanism) } else { Login::Wrapped(mechanism) };
        response
    }

    pub(super) fn sasl_authenticate(&mut self, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
        let response = SaslAuthenticateResponse::default().with_error_message(None);
        let (error, why) = match self.login {
            Login::Wrapped(mechanism) => match self.log_in(mechanism, &request.auth_bytes) {
                Ok(lifetime) => return response.with_session_lifetime_ms(lifetime),
                Err(Refusal::Unauthorized(why)) => (ResponseError::SaslAuthenticationFailed, why),
                // Clients take any error here as final, and a closed connection as worth another try.
                Err(_) => {
                    self.outcome = Outcome::Close;
                    return response;
                }
            },
            _ => (ResponseError::IllegalSaslState, "No SASL handshake came first.".into()),
        };
        self.outcome = Outcome::AnswerAndClose;
        response.with_error_code(error.code()).with_error_message(Some(text(why)))
    }

    /// Returns in how many milliseconds the client must log in again, or 0 for never.
    pub(super) fn log_in(&mut self, mechanism: Mechanism, message: &[u8]) -> Result<i64, Refusal> {
        let message = String::from_utf8_lossy(message);
        match mechanism {
            Mechanism::Plain => self.log_in_plainly(&message)?,
            Mechanism::Bearer => {
                let token =
                    message.split('\x01').find_map(|pair| pair.strip_prefix("auth=")?.split_once(' '));
                self.broker.client.present_token(token.unwrap_or_default().1.trim())?;
            }
        }
        self.broker.check_tier()?;
        self.login = Login::Done;
        let (now, left) = (Instant::now(), self.broker.client.credentials_last());
        self.expires = left.and_then(|left| now.checked_add(left.saturating_sub(EXPIRY_MARGIN)));
        Ok(left.map_or(0, |left| left.as_millis().max(1) as i64))
    }

    fn log_in_plainly(&mut self, message: &str) -> Result<(), Refusal> {
        let mut parts = message.splitn(3, '\0').skip(1);
        let (user, password) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let authority =
            field(password, "Endpoint").map(|uri| uri.split_once("://").map_or(uri, |(_, rest)| rest));
        self.endpoint = authority.and_then(|authority| authority.trim_end_matches('/').parse().ok());
        let client = &mut self.broker.client;
        if let Some(endpoint) = &self.endpoint {
            client.greeting.host = Some(endpoint.host.clone());
        }
        let key = field(password, "SharedAccessKeyName").zip(field(password, "SharedAccessKey"));
        if (user != PLAIN_USER || key.is_none()) && !self.broker.may_be_anonymous() {
            let why =
                format!("The user must be {PLAIN_USER}, and the password a connection string with a key.");
            return Err(self.broker.client.refuse(Operation::Authenticate, Refusal::Unauthorized(why)));
        }
        let (name, secret) = key.unwrap_or_default();
        self.broker.client.present_key(name, secret)
    }
}
