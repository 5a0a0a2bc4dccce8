//! The namespace under a run: an emulator behind a delaying network, or someone else's.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use futures_util::{StreamExt, TryStreamExt, stream};
use hubsim_client::{
    BlobStore, ClientOptions, Consumer, DEFAULT_CONSUMER_GROUP, PartitionProperties, RetryOptions,
};
use hubsim_emulator::{Admin, NewHub};

use super::part::Part;
use super::{ProfileError, Result};
use crate::profile::plan::Target;
use crate::profile::report::{EMULATOR, NETWORK};
use crate::profile::spec::Spec;
use crate::profile::worker::CONTAINER;
use crate::profile::worker::protocol::{Addresses, EmulatorJob, Job};

/// Each hub's partitions at one time, by the hub's key in the file.
pub(super) type Marks = BTreeMap<String, Vec<PartitionProperties>>;

pub(super) struct Service {
    /// For what is measured.
    pub distant: Addresses,
    /// For setting up and checking.
    pub direct: Addresses,
    pub admin: Option<Admin>,
    pub parts: Vec<Part>,
}

impl Service {
    pub async fn start(spec: &Spec, target: &Target, program: &[OsString]) -> Result<Self> {
        if let Target::Remote { connection_string, .. } = target {
            let direct = Addresses { connection_string: connection_string.clone(), ..Addresses::default() };
            return Ok(Self { distant: direct.clone(), direct, admin: None, parts: Vec::new() });
        }
        let hubs = spec.hubs.iter().map(|(key, hub)| {
            let groups =
                spec.readers_of(key).map(|(name, processor)| processor.group.as_ref().unwrap_or(name));
            let groups = groups.filter(|group| !group.eq_ignore_ascii_case(DEFAULT_CONSUMER_GROUP));
            groups.fold(NewHub::new(spec.hub_name(key), hub.partitions), |hub, group| hub.group(group))
        });
        let replication = spec.replication.or(spec.failover.map(|_| Default::default()));
        let job = Job::Emulator(EmulatorJob { hubs: hubs.collect(), hash: spec.partition_hash, replication });
        let (emulator, direct): (_, Addresses) = Part::start(EMULATOR.into(), program, None, job).await?;
        if let Some(text) = &direct.blob_connection_string {
            let named = spec.processors.values().filter_map(|processor| processor.container.as_deref());
            for container in named.chain([CONTAINER]).collect::<BTreeSet<_>>() {
                let created = async { BlobStore::new(text, container)?.create_container().await };
                created.await.map_err(ProfileError::of(format!("the container {container}")))?;
            }
        }
        let admin = direct.http.as_deref().map(Admin::new).transpose().map_err(ProfileError::from)?;
        let mut service = Self { distant: direct.clone(), direct, admin, parts: vec![emulator] };
        if !spec.round_trip.is_zero() {
            let targets: Vec<String> =
                service.direct.amqp.iter().chain(&service.direct.blob).cloned().collect();
            let job = Job::Network { targets: targets.clone(), round_trip: spec.round_trip };
            let (network, ports): (_, Vec<u16>) = Part::start(NETWORK.into(), program, None, job).await?;
            service.parts.push(network);
            let distant = &mut service.distant;
            for text in distant.blob_connection_string.iter_mut().chain([&mut distant.connection_string]) {
                targets.iter().zip(&ports).for_each(|(target, port)| *text = redirected(text, target, *port));
            }
        }
        Ok(service)
    }

    pub async fn marks(&self, spec: &Spec) -> Result<Marks> {
        let mut marks = Marks::new();
        for key in spec.hubs.keys() {
            let name = spec.hub_name(key);
            let partitions =
                self.partitions(name).await.map_err(ProfileError::of(format!("the hub {name}")))?;
            marks.insert(key.clone(), partitions);
        }
        Ok(marks)
    }

    async fn partitions(&self, hub: &str) -> hubsim_client::Result<Vec<PartitionProperties>> {
        let options = ClientOptions::new(&self.direct.connection_string, hub)?;
        let consumer =
            Consumer::open(options.retry(RetryOptions::default().max_retries(4)), DEFAULT_CONSUMER_GROUP)
                .await?;
        let ids = consumer.hub_properties().await?.partition_ids;
        let asking: Vec<_> = ids.iter().map(|id| consumer.partition_properties(id)).collect();
        stream::iter(asking).buffered(4).try_collect().await
    }
}

/// A connection string with the relay's port in place of the one in `target`.
fn redirected(text: &str, target: &str, relay: u16) -> String {
    let port = target.rsplit(':').next().unwrap_or_default();
    let spellings = ["localhost", "127.0.0.1"].into_iter().flat_map(|host| [";", "/"].map(|end| (host, end)));
    spellings.fold(text.into(), |text: String, (host, end)| {
        text.replace(&format!("//{host}:{port}{end}"), &format!("//127.0.0.1:{relay}{end}"))
    })
}
