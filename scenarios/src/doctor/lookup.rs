//! Asking a hub about its events. Every reader here is shared, and takes one event.

use std::time::{Duration, SystemTime};

use hubsim_client::unstable::{OnInvalidOffset, Quirks};
use hubsim_client::{
    ClientOptions, Consumer, Error, ErrorKind, EventPosition, Generation, PartitionProperties, ReadOptions,
    Result,
};

use super::inventory::{OffsetKind, StoredCheckpoint};

/// Only events that are known to exist are asked for, so this is reached only if one has just expired.
const PATIENCE: Duration = Duration::from_secs(30);

/// Where one event is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Seen {
    pub offset: String,
    pub sequence: i64,
    pub segment: Option<u64>,
    pub enqueued: SystemTime,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HubFacts {
    pub replicated: bool,
    pub promoted: bool,
}

/// What the hub says of one checkpoint's sequence number.
pub(super) struct Found {
    pub hub: HubFacts,
    pub partition: PartitionProperties,
    /// The first event at or after it.
    pub event: Option<Seen>,
    /// That event's offset as an old library is told it, if the checkpoint's own is numeric.
    pub numeric_offset: Option<String>,
}

pub(super) struct Hub {
    pub partitions: Vec<String>,
    pub replicated: bool,
    geo_aware: Consumer,
    old: Consumer,
}

pub(super) fn explain(error: &Error) -> String {
    match error.kind() {
        ErrorKind::Stolen | ErrorKind::QuotaExceeded => {
            format!("the lookup group is in use, so name an unused one with --lookup-group ({error})")
        }
        _ => format!("it could not be looked up: {error}"),
    }
}

async fn event_from(consumer: &Consumer, partition: &str, sequence: i64) -> Result<Seen> {
    let position = EventPosition::sequence_number(sequence).inclusive();
    let mut events = consumer.read_with(partition, position, ReadOptions::default().prefetch(1)).await?;
    loop {
        let next = tokio::time::timeout(PATIENCE, events.next()).await.ok().flatten();
        let event =
            next.ok_or_else(|| Error::new(ErrorKind::Timeout, format!("event {sequence} did not arrive")))??;
        // A service may start earlier than asked, to be safe.
        if event.sequence_number() >= sequence {
            let (offset, sequence) = (event.offset().into(), event.sequence_number());
            return Ok(Seen { offset, sequence, segment: event.segment(), enqueued: event.enqueued_time() });
        }
    }
}

impl Hub {
    pub async fn open(options: ClientOptions, group: &str) -> Result<Self> {
        let mut plain = Quirks::from(Generation::GlobalOffset);
        (plain.management_capability, plain.on_invalid_offset) = (true, OnInvalidOffset::Fail);
        let options = options.identifier("hubsim-doctor");
        let geo_aware = Consumer::open(options.clone().quirks(plain), group).await?;
        let properties = geo_aware.hub_properties().await?;
        (plain.capability, plain.management_capability) = (false, false);
        let old = Consumer::open(options.quirks(plain), group).await?;
        Ok(Self {
            partitions: properties.partition_ids,
            replicated: properties.geo_replication_factor > 1,
            geo_aware,
            old,
        })
    }

    /// No property says so until the new primary has taken an event. The refusal of a numeric offset does.
    async fn is_promoted(&self, partition: &PartitionProperties) -> Result<bool> {
        if !self.replicated || partition.last_segment > Some(super::diagnosis::LAST_UNPROMOTED_SEGMENT) {
            return Ok(self.replicated);
        }
        match self
            .geo_aware
            .read_with(&partition.id, EventPosition::offset("0"), ReadOptions::default().prefetch(1))
            .await
        {
            Err(error) if error.kind() == ErrorKind::InvalidOffset => Ok(true),
            Err(error) if error.kind() != ErrorKind::InvalidArgument => Err(error),
            Ok(_) | Err(_) => Ok(false),
        }
    }

    pub async fn look_up(&self, checkpoint: &StoredCheckpoint) -> Result<Found> {
        let id = &checkpoint.partition;
        let partition = self.geo_aware.partition_properties(id).await?;
        let hub = HubFacts { replicated: self.replicated, promoted: self.is_promoted(&partition).await? };
        let retained = partition.first_sequence_number..=partition.last_sequence_number;
        let (mut event, mut numeric_offset) = (None, None);
        if let Some(sequence) =
            checkpoint.sequence_number.filter(|number| !partition.is_empty && retained.contains(number))
        {
            event = Some(event_from(&self.geo_aware, id, sequence).await?);
            if self.replicated && checkpoint.offset_kind() == OffsetKind::Numeric {
                // A namespace may refuse old links altogether.
                numeric_offset = event_from(&self.old, id, sequence).await.ok().map(|event| event.offset);
            }
        }
        Ok(Found { hub, partition, event, numeric_offset })
    }

    /// The last retained event of those at the start of a partition for which `early` holds.
    pub async fn last_where(&self, id: &str, early: impl Fn(&Seen) -> bool) -> Result<Option<Seen>> {
        let partition = self.geo_aware.partition_properties(id).await?;
        let (mut low, mut high, mut last) =
            (partition.first_sequence_number, partition.last_sequence_number, None);
        while low <= high && !partition.is_empty {
            let middle = low + (high - low) / 2;
            match event_from(&self.geo_aware, id, middle).await? {
                event if early(&event) => (low, last) = (event.sequence + 1, Some(event)),
                _ => high = middle - 1,
            }
        }
        Ok(last)
    }
}
