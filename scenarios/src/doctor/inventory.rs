//! Sorting a container's blobs into checkpoints, ownership, and whatever else is there.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use hubsim_client::Checkpoint;
use hubsim_client::unstable::StoredBlob;
use serde::Serialize;

/// Which checkpoints to look at. What is `None` is not narrowed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckpointSelection {
    /// The host name that starts the blobs' names. A port after it is ignored, since only Python writes one.
    pub host: Option<String>,
    /// The port by which the hubs are reached.
    pub port: Option<u16>,
    /// The hub.
    pub hub: Option<String>,
    /// The consumer group.
    pub group: Option<String>,
    /// The partition.
    pub partition: Option<String>,
}

fn is_chosen(choice: Option<&str>, name: &str) -> bool {
    choice.is_none_or(|choice| choice.eq_ignore_ascii_case(name))
}

impl CheckpointSelection {
    pub(super) fn has_group(&self, hub: &str, group: &str) -> bool {
        is_chosen(self.hub.as_deref(), hub) && is_chosen(self.group.as_deref(), group)
    }

    pub(super) fn has_partition(&self, id: &str) -> bool {
        is_chosen(self.partition.as_deref(), id)
    }
}

/// A checkpoint blob, as its library wrote it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StoredCheckpoint {
    /// The blob's name.
    pub blob: String,
    /// The hub, in lower case as libraries write it.
    pub hub: String,
    /// The consumer group, likewise.
    pub group: String,
    /// The partition's id.
    pub partition: String,
    /// The offset, as it is stored.
    pub offset: Option<String>,
    /// The sequence number.
    #[serde(rename = "sequence")]
    pub sequence_number: Option<i64>,
    /// The kind of library that writes such checkpoints.
    pub written_by: &'static str,
    /// When it was last written.
    #[serde(with = "humantime_serde")]
    pub written_at: SystemTime,
    /// The processor that owns the partition now, if any does.
    pub owner: Option<String>,
    /// The port in the blob's name, if that is not the one by which the hubs are reached.
    #[serde(skip)]
    pub(super) other_port: Option<u16>,
    #[serde(skip)]
    pub(super) stored: StoredBlob,
    #[serde(skip)]
    pub(super) parsed: Checkpoint,
}

/// A blob that is left alone.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OtherBlob {
    /// Its name.
    pub blob: String,
    /// Why it is not taken for a checkpoint of this namespace.
    pub why: String,
}

/// What a container holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CheckpointInventory {
    /// The selected checkpoints, by hub, group and partition.
    pub checkpoints: Vec<StoredCheckpoint>,
    /// Foreign and malformed blobs.
    pub others: Vec<OtherBlob>,
    /// Living owners, by the name that the partition's checkpoint has or would have.
    #[serde(skip)]
    pub(super) owners: BTreeMap<String, String>,
    /// Everything before the partition id, for each selected group that has any blob.
    #[serde(skip)]
    pub(super) prefixes: Vec<String>,
    #[serde(skip)]
    pub(super) blobs: BTreeMap<String, StoredBlob>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OffsetKind {
    /// `-1`, which every namespace takes from every library.
    Start,
    Numeric,
    Global,
    /// Missing, empty, or .NET's placeholder.
    Absent,
}

impl StoredCheckpoint {
    /// Its hub, group and partition, and a port that tells it from another of theirs.
    pub fn label(&self) -> String {
        let port = self.other_port.map(|port| format!(" (port {port})")).unwrap_or_default();
        format!("{}/{}/{}{port}", self.hub, self.group, self.partition)
    }

    pub(super) fn offset_kind(&self) -> OffsetKind {
        match self.offset.as_deref().unwrap_or_default() {
            "-1" => OffsetKind::Start,
            text if text.parse::<u64>().is_ok() => OffsetKind::Numeric,
            text if text.contains(':') => OffsetKind::Global,
            _ => OffsetKind::Absent,
        }
    }

    /// Reading a segment out of a global offset rests on its first field being that, which Azure does not document.
    pub(super) fn segment(&self) -> Option<u64> {
        self.parsed.segment.or_else(|| self.offset.as_deref()?.split_once(':')?.0.parse().ok())
    }

    fn writer(&self) -> &'static str {
        match (self.offset_kind(), self.parsed.segment, self.parsed.enqueued_time) {
            (OffsetKind::Start, ..) => "a reset",
            (_, _, Some(_)) => "hubsim's resilient client",
            (_, Some(_), None) => "a segment-aware library",
            (OffsetKind::Global, ..) => "a geo-aware library",
            (OffsetKind::Numeric, ..) => "an old library, or any without geo-replication",
            (OffsetKind::Absent, ..) => ".NET 5.11 or Java 5.21",
        }
    }
}

fn split_port(host: &str) -> Option<(&str, u16)> {
    host.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)))
}

fn same_host(stored: &str, wanted: &str) -> bool {
    let bare = |host: &str| {
        let host = split_port(host).map_or(host, |(name, _)| name);
        if matches!(host, "127.0.0.1" | "[::1]") { "localhost".into() } else { host.to_ascii_lowercase() }
    };
    bare(stored) == bare(wanted)
}

impl CheckpointInventory {
    pub(super) fn of(
        blobs: Vec<StoredBlob>,
        selection: &CheckpointSelection,
        ownership_expiry: Duration,
    ) -> Self {
        let blobs: BTreeMap<_, _> = blobs.into_iter().map(|blob| (blob.name.clone(), blob)).collect();
        let (mut checkpoints, mut others, mut owners, mut prefixes) =
            (Vec::new(), Vec::new(), BTreeMap::new(), Vec::new());
        for (name, blob) in &blobs {
            let mut leave = |why: String| others.push(OtherBlob { blob: name.clone(), why });
            let parts: Vec<&str> = name.split('/').collect();
            let [host, hub @ .., group, kind @ ("checkpoint" | "ownership"), partition] = &parts[..] else {
                leave("it is not named as a checkpoint is".into());
                continue;
            };
            let (hub, prefix) =
                (hub.join("/"), format!("{}/checkpoint/", parts[..parts.len() - 2].join("/")));
            let age = blob.last_modified.elapsed().unwrap_or_default();
            if let Some(owner) = blob
                .metadata
                .get("ownerid")
                .filter(|id| *kind == "ownership" && !id.is_empty() && age < ownership_expiry)
            {
                owners.insert(format!("{prefix}{partition}"), owner.clone());
            }
            if !selection.has_group(&hub, group) {
                continue;
            }
            if selection.host.as_ref().is_some_and(|wanted| !same_host(host, wanted)) {
                leave(format!("it belongs to the namespace '{host}'"));
                continue;
            }
            prefixes.push(prefix);
            if *kind == "ownership" || !selection.has_partition(partition) {
                continue;
            }
            match Checkpoint::from_metadata(partition, &blob.metadata) {
                Err(error) => leave(error.to_string()),
                Ok(parsed) => checkpoints.push(StoredCheckpoint {
                    blob: name.clone(),
                    hub,
                    group: (*group).into(),
                    partition: (*partition).into(),
                    offset: parsed.offset.clone(),
                    sequence_number: parsed.sequence_number,
                    written_by: "",
                    written_at: blob.last_modified,
                    owner: None,
                    other_port: split_port(host)
                        .map(|(_, port)| port)
                        .filter(|port| selection.port.is_some_and(|ours| ours != *port)),
                    stored: blob.clone(),
                    parsed,
                }),
            }
        }
        for checkpoint in &mut checkpoints {
            (checkpoint.written_by, checkpoint.owner) =
                (checkpoint.writer(), owners.get(&checkpoint.blob).cloned());
        }
        checkpoints.sort_by_cached_key(|one| {
            (one.hub.clone(), one.group.clone(), one.partition.len(), one.partition.clone())
        });
        prefixes.sort();
        prefixes.dedup();
        Self { checkpoints, others, owners, prefixes, blobs }
    }
}
