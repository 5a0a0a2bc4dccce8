//! hubsim as a module for the [`testcontainers`] crate.
//!
//! Build the image first: `docker build --file docker/Dockerfile --tag hubsim .` in hubsim's repository.
//! `ImageExt::with_name` and `with_tag` choose another, and `with_env_var` gives any other setting.
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use hubsim_testcontainers::testcontainers::runners::AsyncRunner;
//! use hubsim_testcontainers::{Hubsim, Running};
//!
//! let container = Hubsim::default().hub("orders", 4).regions(["east", "west"]).start().await?;
//! let hubsim = Running::of(&container).await?;
//! println!("point any Event Hubs SDK at {}", hubsim.connection_string());
//! hubsim.admin().pause_replication().await?;
//! # Ok(()) }
//! ```

use std::borrow::Cow;

pub use hubsim_emulator::Admin;
use hubsim_emulator::{Key, NamespaceInfo};
pub use testcontainers;
use testcontainers::core::{ContainerPort, WaitFor};
use testcontainers::{ContainerAsync, CopyToContainer, Image, TestcontainersError};

const READY: &str = "Emulator Service is Successfully Up!";
const CONFIG: &str = "/Eventhubs_Emulator/ConfigFiles/Config.json";
/// It answers every protocol, so it is the only one that needs mapping.
const PORT: ContainerPort = ContainerPort::Tcp(5672);

/// The image, and what to start it with. With nothing set it has the hub `eh1`, as Microsoft's emulator does.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Hubsim {
    flags: Vec<String>,
    config: Option<CopyToContainer>,
    key: Option<(String, String)>,
}

impl Hubsim {
    /// Adds a hub to the default namespace.
    pub fn hub(mut self, name: &str, partitions: u32) -> Self {
        self.flags.push(format!("--hub={name}:{partitions}"));
        self
    }

    /// Turns geo-replication on. The first region is the primary.
    pub fn regions(mut self, regions: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.flags.extend(regions.into_iter().map(|region| format!("--regions={}", region.as_ref())));
        self
    }

    /// Starts from the text of a Config.json.
    pub fn config(self, json: impl Into<Vec<u8>>) -> Self {
        Self { config: Some(CopyToContainer::new(json.into(), CONFIG)), ..self }
    }

    /// Checks credentials, with this as the key that manages everything.
    pub fn strict(self, key_name: impl Into<String>, key: impl Into<String>) -> Self {
        Self { key: Some((key_name.into(), key.into())), ..self }
    }
}

impl Image for Hubsim {
    fn name(&self) -> &str {
        "hubsim"
    }

    fn tag(&self) -> &str {
        "latest"
    }

    fn ready_conditions(&self) -> Vec<WaitFor> {
        vec![WaitFor::message_on_stdout(READY)]
    }

    fn env_vars(&self) -> impl IntoIterator<Item = (impl Into<Cow<'_, str>>, impl Into<Cow<'_, str>>)> {
        self.key.iter().flat_map(|(name, key)| {
            [("HUBSIM_AUTH", "strict".into()), ("HUBSIM_KEY", format!("{name}={key}"))]
        })
    }

    fn copy_to_sources(&self) -> impl IntoIterator<Item = &CopyToContainer> {
        &self.config
    }

    fn cmd(&self) -> impl IntoIterator<Item = impl Into<Cow<'_, str>>> {
        &self.flags
    }

    fn expose_ports(&self) -> &[ContainerPort] {
        &[PORT]
    }
}

/// How to reach a started container from the test. The container stops when it is dropped, so keep that too.
#[derive(Clone, Debug)]
pub struct Running {
    admin: Admin,
    namespace: NamespaceInfo,
}

impl Running {
    /// Asks the container for its default namespace, through whichever port it was given.
    pub async fn of(container: &ContainerAsync<Hubsim>) -> Result<Self, TestcontainersError> {
        let (host, port) = (container.get_host().await?, container.get_host_port_ipv4(PORT).await?);
        Self::at(&format!("{host}:{port}"), container.image()).await
    }

    async fn at(address: &str, image: &Hubsim) -> Result<Self, TestcontainersError> {
        let key = image.key.as_ref().map(|(name, key)| Key::new(name, key)).unwrap_or_default();
        let admin = Admin::new(address).map_err(TestcontainersError::other)?.with_key(key);
        let namespace = admin.namespace().await.map_err(TestcontainersError::other)?;
        Ok(Self { admin, namespace })
    }

    /// For any Event Hubs SDK.
    pub fn connection_string(&self) -> &str {
        &self.namespace.connection_string
    }

    /// For the Storage SDKs, and so for checkpoint stores.
    pub fn blob_connection_string(&self) -> &str {
        &self.namespace.blob_connection_string
    }

    /// Kafka's `bootstrap.servers`. Log in with `PLAIN`, as `$ConnectionString`, with [`Self::connection_string`] as
    /// the password: that is how the emulator learns the mapped port.
    pub fn kafka_bootstrap(&self) -> &str {
        self.admin.url().trim_start_matches("http://")
    }

    /// The same admin API as an embedded emulator has.
    pub fn admin(&self) -> &Admin {
        &self.admin
    }
}

#[cfg(test)]
mod container_tests;
