//! `hubsim token`. It needs only a key, and no running emulator.

use std::time::{Duration, SystemTime};

use hubsim_emulator::Key;

use super::Common;
use crate::failure::Failure;

const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(clap::Args)]
pub struct Args {
    /// The hub, or a path or URI below it, that a SAS token is limited to [default: the whole namespace]
    #[arg(conflicts_with = "jwt")]
    entity: Option<String>,
    /// The key to sign with, whose rights the token gets [default: that of --admin-key]
    #[arg(long, value_name = "NAME=KEY")]
    key: Option<String>,
    /// Make a JWT, for a token credential, instead of a SAS token
    #[arg(long)]
    jwt: bool,
    /// The service that the JWT is for [default: https://eventhubs.azure.net]
    #[arg(long, requires = "jwt", value_name = "URI")]
    audience: Option<String>,
    /// How long it lasts; 0s makes one that has expired
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = humantime::parse_duration)]
    ttl: Duration,
}

/// Keys are read here and not by clap, whose errors repeat the value.
pub fn parse_key(source: &str, text: &str) -> Result<Key, Failure> {
    text.parse().map_err(|why| Failure::usage(format!("{source}: {why}")))
}

pub fn run(args: Args, common: &Common) -> Result<(), Failure> {
    let key = args.key.map_or_else(|| common.admin_key(), |text| parse_key("--key", &text))?;
    if args.ttl > LONGEST {
        return Err(Failure::usage("--ttl: a token lasts at most 100 years"));
    }
    let expires = SystemTime::now() + args.ttl;
    let token = match args.entity.unwrap_or_default() {
        _ if args.jwt => key.jwt(args.audience.as_deref().unwrap_or("https://eventhubs.azure.net"), expires),
        uri if uri.contains("://") => key.sas_token(&uri, expires),
        path => key.sas_token(&format!("sb://localhost/{path}"), expires),
    };
    let expires_on = expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    common.show(&serde_json::json!({ "token": token, "expires_on": expires_on }), |_| &token)
}
