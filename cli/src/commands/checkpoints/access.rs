//! Reaching a container and its hubs: the emulator's, or any others. Secrets can come from variables.

use std::time::{Duration, SystemTime};

use hubsim_client::{AccessToken, BlobStore, ClientOptions, ConnectionString, Error, ErrorKind};
use hubsim_scenarios::unstable::{CheckpointSelection, Doctor};

use crate::commands::Common;
use crate::commands::target::impatient;
use crate::failure::Failure;
use crate::output::note;

#[derive(clap::Args)]
pub struct Access {
    /// A storage connection string, or an account's URL with a token in HUBSIM_STORE_TOKEN [default: the emulator's]
    #[arg(long, env = "HUBSIM_STORE", hide_env_values = true, value_name = "TEXT")]
    store: Option<String>,
    /// The container that processors keep their checkpoints in
    #[arg(long, env = "HUBSIM_CONTAINER", value_name = "NAME")]
    container: String,
    /// The hubs' connection string, or their host name with a token in HUBSIM_HUB_TOKEN [default: the emulator's]
    #[arg(long, env = "HUBSIM_CONNECTION_STRING", hide_env_values = true, value_name = "TEXT")]
    connection_string: Option<String>,
    /// Only this hub
    #[arg(long)]
    hub: Option<String>,
    /// Only this consumer group
    #[arg(long)]
    group: Option<String>,
    /// Only this partition
    #[arg(long)]
    partition: Option<String>,
    /// The host name in the blobs' names, if processors reach the namespace under another
    #[arg(long, value_name = "HOST")]
    written_as: Option<String>,
    /// The consumer group to read events through; no processor should be using it
    #[arg(long, value_name = "GROUP", default_value = "$Default")]
    lookup_group: String,
    /// How long a processor owns a partition after it last said so
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = humantime::parse_duration)]
    ownership_expiry: Duration,
}

fn token(variable: &str) -> Result<AccessToken, Failure> {
    let text = std::env::var(variable).map_err(|_| {
        Failure::usage(format!("that is not a connection string, so it needs a token in {variable}"))
    })?;
    // The service is the judge of when it really expires.
    Ok(AccessToken::new(text.trim(), SystemTime::now() + Duration::from_secs(3600)))
}

impl Access {
    /// Says where a change is about to go, unless that is the emulator.
    pub async fn announce_change(&self, common: &Common) -> Result<(), Failure> {
        if self.store.is_some() {
            note(format!(
                "Writing to the container '{}' at {}.",
                self.container,
                self.store(common).await?.origin()
            ));
        }
        Ok(())
    }

    async fn store(&self, common: &Common) -> Result<BlobStore, Failure> {
        let text = match &self.store {
            Some(text) => text.clone(),
            None => common.admin()?.namespace().await?.blob_connection_string,
        };
        let store = if text.contains('=') {
            BlobStore::new(&text, &self.container)
        } else {
            BlobStore::with_token_provider(&text, &self.container, token("HUBSIM_STORE_TOKEN")?)
        };
        store.map_err(Failure::usage)
    }

    fn assemble(
        &self,
        store: BlobStore,
        (host, port): (Option<String>, Option<u16>),
        connect: impl Fn(&str) -> Result<ClientOptions, Error> + Send + Sync + 'static,
    ) -> Doctor {
        let mut selection = CheckpointSelection::default();
        (selection.host, selection.hub) = (self.written_as.clone().or(host), self.hub.clone());
        (selection.group, selection.partition) = (self.group.clone(), self.partition.clone());
        selection.port = port;
        Doctor::new(store, selection, connect)
            .lookup_group(&self.lookup_group)
            .ownership_expiry(self.ownership_expiry)
    }

    /// For the commands that never look at a hub, and so need no way to reach one.
    pub async fn store_only(&self, common: &Common) -> Result<Doctor, Failure> {
        Ok(self.assemble(self.store(common).await?, (None, None), |_| {
            Err(Error::new(ErrorKind::NotAllowed, "no hub was given"))
        }))
    }

    pub async fn doctor(&self, common: &Common) -> Result<Doctor, Failure> {
        let store = self.store(common).await?;
        let text = match &self.connection_string {
            Some(text) => text.clone(),
            None => common.admin()?.namespace().await?.connection_string,
        };
        if text.contains('=') {
            let parsed = text.parse::<ConnectionString>().map_err(Failure::usage)?;
            let address = (Some(parsed.host().to_owned()), Some(parsed.port()));
            return Ok(
                self.assemble(store, address, move |hub| ClientOptions::new(&text, hub).map(impatient))
            );
        }
        let token = token("HUBSIM_HUB_TOKEN")?;
        Ok(self.assemble(store, (Some(text.clone()), None), move |hub| {
            ClientOptions::with_token_provider(&text, hub, token.clone()).map(impatient)
        }))
    }
}
