//! The checkpoint doctor: what is in a Blob container, whether it will survive geo-replication, and mending it.
//!
//! It uses only the public protocol and the filters that released SDKs send, so it works on Azure too.

mod advice;
mod diagnosis;
mod forecast;
mod inventory;
mod lookup;
mod repair;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hubsim_client::{BlobStore, ClientOptions, DEFAULT_CONSUMER_GROUP};
use serde::Serialize;

pub use advice::Upcoming;
pub use diagnosis::CheckpointStatus;
pub use forecast::Forecast;
pub use inventory::{CheckpointInventory, CheckpointSelection, OtherBlob, StoredCheckpoint};
pub use repair::{CheckpointChange, RepairPlan, ResetTo};

use diagnosis::Diagnosis;
use lookup::Hub;

/// Python's default, which is the longest of any SDK's.
const OWNERSHIP_EXPIRY: Duration = Duration::from_secs(180);
/// Lookups for several groups can meet on one partition, which takes five readers at most.
const LOOKUPS_AT_ONCE: usize = 4;

/// Why the doctor could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DoctorError {
    /// The store or the hub could not be used.
    #[error(transparent)]
    Client(#[from] hubsim_client::Error),
    /// An argument or a file is wrong.
    #[error("{0}")]
    Invalid(String),
    /// It would not be safe, or would make no sense, as things stand.
    #[error("{0}")]
    Refused(String),
}

/// What was found of one checkpoint.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CheckpointFinding {
    /// The checkpoint as it is stored.
    #[serde(flatten)]
    pub checkpoint: StoredCheckpoint,
    /// What has become of its event.
    pub status: CheckpointStatus,
    /// How that is known, or why it is not.
    pub reason: String,
    /// Whether its partition has nothing new, so that no consumer will write it again.
    pub idle: bool,
    /// Whether some library would not resume from it exactly.
    pub at_risk: bool,
    /// What each library would do on starting from it.
    pub libraries: Vec<Forecast>,
    #[serde(skip)]
    hub: lookup::HubFacts,
    #[serde(skip)]
    diagnosis: Option<Diagnosis>,
}

/// What was found of a container.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Examination {
    /// One for each checkpoint.
    pub checkpoints: Vec<CheckpointFinding>,
    /// Blobs that were not examined.
    pub others: Vec<OtherBlob>,
    /// What to do, in order.
    pub steps: Vec<String>,
    /// Whether nothing needs mending, now or before what is coming.
    pub healthy: bool,
}

type Connect = dyn Fn(&str) -> hubsim_client::Result<ClientOptions> + Send + Sync;

/// Examines and mends the checkpoints of one container. Only [`Doctor::apply`] writes anything.
pub struct Doctor {
    store: BlobStore,
    connect: Box<Connect>,
    selection: CheckpointSelection,
    lookup_group: String,
    ownership_expiry: Duration,
}

impl Doctor {
    /// `connect` gives the options for a hub, by its name.
    pub fn new(
        store: BlobStore,
        selection: CheckpointSelection,
        connect: impl Fn(&str) -> hubsim_client::Result<ClientOptions> + Send + Sync + 'static,
    ) -> Self {
        let lookup_group = DEFAULT_CONSUMER_GROUP.into();
        Self {
            store,
            connect: Box::new(connect),
            selection,
            lookup_group,
            ownership_expiry: OWNERSHIP_EXPIRY,
        }
    }

    /// Reads events through this consumer group. It never attaches with an owner level, and so displaces nobody.
    #[must_use]
    pub fn lookup_group(mut self, group: impl Into<String>) -> Self {
        self.lookup_group = group.into();
        self
    }

    /// Takes a processor to own a partition for this long after it last said so.
    #[must_use]
    pub fn ownership_expiry(mut self, expiry: Duration) -> Self {
        self.ownership_expiry = expiry;
        self
    }

    /// Lists the container, without contacting any hub.
    pub async fn inventory(&self) -> Result<CheckpointInventory, DoctorError> {
        Ok(CheckpointInventory::of(self.store.list_blobs("").await?, &self.selection, self.ownership_expiry))
    }

    /// Looks each checkpoint up in its hub.
    pub async fn examine(&self, upcoming: Option<Upcoming>) -> Result<Examination, DoctorError> {
        let CheckpointInventory { checkpoints, others, .. } = self.inventory().await?;
        let mut by_hub: BTreeMap<String, Vec<StoredCheckpoint>> = BTreeMap::new();
        checkpoints
            .into_iter()
            .for_each(|checkpoint| by_hub.entry(checkpoint.hub.clone()).or_default().push(checkpoint));
        let mut findings = Vec::new();
        for (name, checkpoints) in by_hub {
            let hub = match self.open(&name).await {
                Err(DoctorError::Client(error)) if error.kind() == hubsim_client::ErrorKind::NotFound => {
                    Err(error)
                }
                hub => Ok(hub?),
            };
            let examined = stream::iter(checkpoints).map(|checkpoint| examine_one(hub.as_ref(), checkpoint));
            findings.extend(examined.buffered(LOOKUPS_AT_ONCE).collect::<Vec<_>>().await);
        }
        let (steps, healthy) = advice::advise(&findings, upcoming);
        Ok(Examination { checkpoints: findings, others, steps, healthy })
    }

    async fn open(&self, hub: &str) -> Result<Hub, DoctorError> {
        Ok(Hub::open((self.connect)(hub)?, &self.lookup_group).await?)
    }
}

async fn examine_one(
    hub: Result<&Hub, &hubsim_client::Error>,
    checkpoint: StoredCheckpoint,
) -> CheckpointFinding {
    let looked_up = match hub {
        Ok(hub) => {
            hub.look_up(&checkpoint).await.map(|found| (found.hub, diagnosis::diagnose(&checkpoint, &found)))
        }
        Err(error) => Err(error.clone()),
    };
    match looked_up {
        Ok((hub, diagnosis)) => {
            let libraries = forecast::forecast(&checkpoint, &diagnosis, hub);
            let (status, reason, idle) = (diagnosis.status, diagnosis.reason.clone(), diagnosis.idle);
            let at_risk = forecast::at_risk(&checkpoint, &diagnosis, hub);
            CheckpointFinding {
                checkpoint,
                status,
                reason,
                idle,
                at_risk,
                libraries,
                hub,
                diagnosis: Some(diagnosis),
            }
        }
        Err(error) => CheckpointFinding {
            checkpoint,
            status: CheckpointStatus::Unknown,
            reason: lookup::explain(&error),
            idle: false,
            at_risk: true,
            libraries: Vec::new(),
            hub: lookup::HubFacts::default(),
            diagnosis: None,
        },
    }
}
