//! The emulator that a drill runs on, and the namespaces, hub and container that it makes there.

use std::net::Ipv4Addr;
use std::time::Duration;

use hubsim_client::{ClientOptions, RetryOptions};
use hubsim_emulator::{Admin, AdminError, Builder, Emulator, Endpoints, Listener, NewHub, Port};
use tempfile::TempDir;

use super::Halt;
use super::observer::Observer;
use super::store::Store;
use crate::drill::{Drill, DrillError, DrillOptions, Step};

/// The drill's own readers use this group, so that they neither displace the consumer nor count as it.
pub const AUDIT_GROUP: &str = "hubsim-audit";

pub struct Stage {
    /// Declared before its directory, so that it stops before that goes.
    own: Option<Emulator>,
    builder: Option<(Builder, TempDir)>,
    /// For the namespace that the drill's clients reach now.
    pub admin: Admin,
    /// Every namespace that they have reached, or will.
    pub namespaces: Vec<Admin>,
    pub connection_string: String,
    pub blob_connection_string: String,
    pub hub: NewHub,
    /// Whether readers see only what is replicated.
    pub hides_unreplicated: bool,
    alias: Option<String>,
    to_delete: Vec<String>,
}

fn unavailable(error: impl ToString) -> DrillError {
    DrillError::Unavailable(error.to_string())
}

/// A refusal is the drill's mistake. Anything else is the emulator's absence.
fn blame(error: AdminError, mistake: impl FnOnce(AdminError) -> DrillError) -> DrillError {
    if error.code().is_some() { mistake(error) } else { unavailable(error) }
}

impl Stage {
    pub async fn open(options: &DrillOptions) -> Result<Self, DrillError> {
        let (mut own, mut builder, mut to_delete) = (None, None, Vec::new());
        let admin = match &options.admin {
            Some(admin) => {
                let name = options
                    .namespace
                    .clone()
                    .unwrap_or_else(|| format!("drill-{:08x}", rand::random::<u32>()));
                match admin.create_namespace(&name).await {
                    Err(error) if error.code() == Some("exists") && options.namespace.is_some() => {}
                    made => drop(made.map_err(unavailable)?),
                }
                to_delete.extend(options.namespace.is_none().then(|| name.clone()));
                admin.in_namespace(name)
            }
            None => {
                let data = TempDir::with_prefix("hubsim-drill-").map_err(unavailable)?;
                let described = describe(options).data(data.path());
                let emulator = own.insert(described.clone().start().await.map_err(unavailable)?);
                builder = Some((described, data));
                emulator.admin().clone()
            }
        };
        let namespace = admin.namespace().await.map_err(unavailable)?;
        let admin = admin.in_namespace(namespace.name);
        Ok(Self {
            own,
            builder,
            namespaces: vec![admin.clone()],
            admin,
            connection_string: namespace.connection_string,
            blob_connection_string: namespace.blob_connection_string,
            hub: NewHub::new("", 0),
            hides_unreplicated: false,
            alias: None,
            to_delete,
        })
    }

    pub async fn prepare(
        &mut self,
        drill: &Drill,
        options: &DrillOptions,
    ) -> Result<(Store, Observer), DrillError> {
        let plan = &drill.plan;
        self.hub = NewHub::new(plan.hub(), plan.partitions()).group(AUDIT_GROUP);
        if !plan.group().eq_ignore_ascii_case(hubsim_client::DEFAULT_CONSUMER_GROUP) {
            self.hub.groups.push(plan.group().into());
        }
        let place = plan.hub.as_ref().map_or(0..0, |hub| hub.span());
        let hub =
            self.make_hub(options).await.map_err(|error| blame(error, |why| drill.mistake(place, why)))?;
        self.set_policies(drill, options).await?;
        if let Some(geo) = &plan.geo {
            let enabled = self.admin.enable_geo(geo.get_ref().clone()).await;
            enabled.map_err(|error| blame(error, |why| drill.mistake(geo.span(), why)))?;
        }
        // Tried on the emulator itself, so that a bad fault is reported now, and by the one set of rules.
        for (index, step) in plan.steps.iter().enumerate() {
            let Step::Fault(fault) = step.get_ref() else { continue };
            let tried = self.admin.add_fault((**fault).clone()).await;
            let tried = tried.map_err(|error| blame(error, |why| drill.mistake_in_step(index, why)))?;
            self.admin.remove_fault(&tried.name).await.map_err(unavailable)?;
        }
        if plan.has_step(|step| *step == Step::AliasFailover) {
            self.pair().await.map_err(unavailable)?;
        }
        let store = Store::open(drill, options, &self.blob_connection_string).await?;
        Ok((store, Observer::start(self, plan, hub).await.map_err(unavailable)?))
    }

    /// Returns its incarnation.
    async fn make_hub(&self, options: &DrillOptions) -> Result<u64, AdminError> {
        // The drill's own emulator starts with Microsoft's `eh1`, which the drill may want to name.
        if options.admin.is_none() && self.admin.hub(&self.hub.name).await.is_ok() {
            self.admin.delete_hub(&self.hub.name).await?;
        }
        Ok(self.admin.create_hub(self.hub.clone()).await?.incarnation)
    }

    async fn set_policies(&mut self, drill: &Drill, options: &DrillOptions) -> Result<(), DrillError> {
        for (name, value) in &drill.plan.policies {
            let set = self.admin.set_policies([(name.as_str(), value.get_ref().as_str())]).await;
            set.map_err(|error| blame(error, |why| drill.mistake(value.span(), why)))?;
        }
        let chosen = options.policies.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let policies = self.admin.set_policies(chosen).await;
        let policies = policies.map_err(|error| blame(error, |why| DrillError::Invalid(why.to_string())))?;
        self.hides_unreplicated = policies.iter().any(|policy| policy.value == "replicated-only");
        Ok(())
    }

    async fn pair(&mut self) -> Result<(), AdminError> {
        let name = format!("drill-{:08x}", rand::random::<u32>());
        let secondary = format!("{name}-secondary");
        let alias = self.admin.pair_alias(&name, &secondary).await?;
        (self.connection_string, self.blob_connection_string) =
            (alias.connection_string, alias.blob_connection_string);
        self.namespaces.push(self.admin.in_namespace(&secondary));
        self.to_delete.push(secondary);
        self.alias = Some(name);
        Ok(())
    }

    pub async fn fail_over_alias(&mut self) -> Result<(), AdminError> {
        let alias = self.admin.fail_over_alias(self.alias.as_deref().unwrap_or_default()).await?;
        self.admin = self.admin.in_namespace(alias.primary);
        self.hides_unreplicated = false;
        Ok(())
    }

    pub fn endpoints(&self) -> Option<&Endpoints> {
        self.own.as_ref().map(Emulator::endpoints)
    }

    /// For the drill's own clients, which try again quickly and for long.
    pub fn client(&self, identifier: &str) -> hubsim_client::Result<ClientOptions> {
        let retry = RetryOptions::default().delay(Duration::from_millis(10), Duration::from_millis(100));
        let retry = retry.max_retries(600).attempt_timeout(Duration::from_secs(15));
        Ok(ClientOptions::new(&self.connection_string, &self.hub.name)?.identifier(identifier).retry(retry))
    }

    pub async fn restart(&mut self) -> Result<(), Halt> {
        let Some(((builder, _), old)) = self.builder.as_ref().zip(self.own.take()) else {
            return Err(Halt::Broke("a drill can restart only an emulator of its own".into()));
        };
        let builder = on_ports_of(builder.clone(), old.endpoints());
        let _ = tokio::task::spawn_blocking(move || drop(old)).await;
        // Another program's outgoing connection can hold one of the ports for a moment.
        let mut tries = 0..50;
        loop {
            match builder.clone().start().await {
                Ok(emulator) => break self.own = Some(emulator),
                Err(_) if tries.next().is_some() => tokio::time::sleep(Duration::from_millis(200)).await,
                Err(error) => return Err(Halt::Blind(format!("the emulator did not start again: {error}"))),
            }
        }
        Ok(())
    }

    pub async fn close(&mut self) {
        if let Some(emulator) = self.own.take() {
            let _ = tokio::task::spawn_blocking(move || drop(emulator)).await;
        } else if self.builder.is_none() && !self.to_delete.is_empty() {
            // With the emulator gone there is nothing to tidy, and the report already says so.
            if let Some(alias) = &self.alias {
                let _ = self.admin.delete_alias(alias).await;
            }
            for namespace in &self.to_delete {
                let _ = self.admin.delete_namespace(namespace).await;
            }
        }
    }
}

fn describe(options: &DrillOptions) -> Builder {
    // SDKs take no other port for TLS without a change to their code.
    let builder = Emulator::builder().port(Listener::Amqps, Port::Number(if options.tls { 5671 } else { 0 }));
    match options.advertised_host.as_deref() {
        None | Some("localhost" | "127.0.0.1") => builder,
        Some(host) => builder.bind(Ipv4Addr::UNSPECIFIED.into()).allow_host(host),
    }
}

fn on_ports_of(builder: Builder, endpoints: &Endpoints) -> Builder {
    let addresses = [
        (Listener::Http, Some(&endpoints.http)),
        (Listener::Amqp, endpoints.amqp.as_ref()),
        (Listener::Amqps, endpoints.amqps.as_ref()),
        (Listener::Blob, endpoints.blob.as_ref()),
        (Listener::Kafka, endpoints.kafka.as_ref()),
    ];
    addresses.into_iter().fold(builder, |builder, (listener, address)| {
        let port = address.and_then(|address| address.rsplit(':').next()?.parse().ok());
        builder.port(listener, port.unwrap_or(Port::Off))
    })
}
