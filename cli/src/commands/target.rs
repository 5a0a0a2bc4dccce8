//! The hub that `send` and `tail` work on: one in the emulator, or any other by its connection string.

use std::time::Duration;

use hubsim_client::{ClientOptions, ConnectionString, Error, ErrorKind, RetryOptions};

use super::Common;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Target {
    /// The hub's name
    pub hub: String,
    /// Use this namespace, on Azure or anywhere else, instead of the emulator; --admin and --namespace beat its variable
    #[arg(long, env = "HUBSIM_CONNECTION_STRING", hide_env_values = true, value_name = "TEXT")]
    connection_string: Option<String>,
}

impl Target {
    /// A variable may have chosen the place without the user knowing.
    pub fn announce_sending(&self) {
        if let Some(Ok(place)) = self.connection_string.as_ref().map(|text| text.parse::<ConnectionString>())
        {
            crate::output::note(format!("Sending to '{}' at {}:{}.", self.hub, place.host(), place.port()));
        }
    }

    pub async fn options(&self, common: &Common) -> Result<ClientOptions, Failure> {
        let text = match &self.connection_string {
            Some(text) => text.clone(),
            None => common.admin()?.namespace().await?.connection_string,
        };
        ClientOptions::new(text, &self.hub).map(impatient).map_err(Failure::usage)
    }
}

/// Someone is waiting, so a wrong address should fail in seconds.
pub fn impatient(options: ClientOptions) -> ClientOptions {
    options.retry(RetryOptions::default().max_retries(4).attempt_timeout(Duration::from_secs(15)))
}

/// `outcome` says what had been done by then, if anything.
pub fn failure(error: &Error, outcome: &str) -> Failure {
    match error.kind() {
        ErrorKind::TooLarge => Failure::usage(format!("{error}{outcome}")),
        _ => Failure::refused(format!("{error}{outcome}")),
    }
}
