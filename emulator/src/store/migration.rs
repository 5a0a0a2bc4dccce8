//! From format 1, whose catalogue also held the content of blobs and the keys of storage accounts.
//!
//! Nothing is lost if this is interrupted: the old catalogue stays until the new one takes its name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Change, FORMAT, Store, StoreError};

/// The directory's own file says 2 from before a migration starts, to keep older releases out. This says it is done.
pub(super) const FORMAT_KEY: &str = "format";

/// The account and the piece that a key such as `blob/7/piece/12/0003` holds a slice of.
fn slice_of(key: &str) -> Option<(u64, u64)> {
    let ["blob", account, "piece", piece, _] = key.split('/').collect::<Vec<_>>()[..] else { return None };
    account.parse().ok().zip(piece.parse().ok())
}

impl Store {
    /// Whether the catalogue is of the current format.
    pub fn is_migrated(&self) -> Result<bool, StoreError> {
        Ok(self.catalogue.get::<u32>(FORMAT_KEY)?.is_some())
    }

    pub(super) fn migrate(self: &Arc<Self>) -> Result<(), StoreError> {
        if self.is_migrated()? {
            return Ok(());
        }
        tracing::info!("bringing {} from format 1 to format {FORMAT}", self.path().display());
        let (mut records, mut pieces) = (Change::default(), BTreeMap::<_, Vec<String>>::new());
        for key in self.catalogue.keys("")? {
            match slice_of(&key) {
                Some(piece) => pieces.entry(piece).or_default().push(key),
                None => records.put_bytes(&key, self.catalogue.bytes(&key)?),
            }
        }
        for ((account, number), slices) in pieces {
            let mut writer = self.new_piece(account, number)?;
            slices.iter().try_for_each(|key| writer.write(&self.catalogue.bytes(key)?))?;
            writer.finish().1.set_kept(true);
        }
        self.plan_keys_apart(&mut records)?;
        records.put(FORMAT_KEY, &FORMAT);
        // A new file, since the old one's free pages would still hold the keys.
        self.catalogue.replace_all(&records)
    }
}
