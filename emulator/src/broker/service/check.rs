//! Checking and repairing a data directory that no emulator is using.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use crate::api::{DamagedBlob, DataReport, LostEvents, PartitionDamage};
use crate::broker::blob::Account;
use crate::broker::entities::HubRecord;
use crate::broker::namespace::NamespaceRecord;
use crate::model::segments::Hole;
use crate::store::{Log, Options, Store, StoreError};

/// Looking first keeps a mistyped path from becoming a data directory.
fn open_to_change(path: &Path) -> Result<Arc<Store>, StoreError> {
    drop(Store::inspect(path)?);
    Store::open(&Options { directory: Some(path.into()), ..Options::default() })
}

fn lost(holes: &[Hole], earlier: bool) -> impl Iterator<Item = LostEvents> {
    holes.iter().map(move |hole| LostEvents {
        first_sequence: hole.first.0,
        next_sequence: hole.until.0,
        events: hole.events,
        earlier,
        description: hole.to_string(),
    })
}

/// Reads every local chunk and every blob. Without `repair`, no file changes.
pub fn check_data(path: &Path, repair: bool) -> Result<DataReport, StoreError> {
    let store = if repair { open_to_change(path)? } else { Store::inspect(path)? };
    let (mut report, mut accounts) =
        (DataReport { repaired: repair, ..DataReport::default() }, BTreeSet::new());
    for NamespaceRecord { name: namespace, blob_account, .. } in NamespaceRecord::stored(&store)? {
        for hub in HubRecord::of_namespace(&store, &namespace)? {
            for partition in 0..hub.partitions {
                let found = Log::examine(&store, hub.partition_key(partition), repair)?;
                let lost = Vec::from_iter(lost(&found.earlier_holes, true).chain(lost(&found.holes, false)));
                report.partitions_read += 1;
                if !(found.damage.is_empty() && lost.is_empty()) {
                    let damage = found.damage.iter().map(ToString::to_string).collect();
                    let (namespace, hub) = (namespace.clone(), hub.name.clone());
                    report.partitions.push(PartitionDamage { namespace, hub, partition, damage, lost });
                }
            }
        }
        // In format 1 the catalogue holds the content, and has been checked by opening it.
        if accounts.insert(blob_account) && store.is_migrated()? {
            let damaged = Account::examine(&store, blob_account, repair)?.into_iter();
            report.blobs.extend(damaged.map(|(blob, why)| DamagedBlob {
                namespace: namespace.clone(),
                blob,
                damage: why.to_string(),
            }));
        }
    }
    if repair { store.end_run().map(|()| report) } else { Ok(report) }
}

/// Makes the remote objects from before a directory was copied or moved its own to delete.
pub fn claim_data(path: &Path) -> Result<(), StoreError> {
    open_to_change(path)?.claim_remote_objects()
}
