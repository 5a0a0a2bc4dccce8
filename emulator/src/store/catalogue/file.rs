//! The catalogue's one file: a redb table of text keys and bytes.

use std::io::{self, IoSlice};
use std::sync::Arc;

use redb::backends::InMemoryBackend;
use redb::{BackendError, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::{Change, Place};
use crate::store::FORMAT;
use crate::store::disk::DiskFile;
use crate::store::migration::FORMAT_KEY;
use crate::store::syncer::Syncer;

const NAME: &str = "records.redb";
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
/// redb's default is a gigabyte; the catalogue is read once at start-up, and mostly written after that.
const CACHE_BYTES: usize = 1 << 20;

type Result<T> = std::result::Result<T, redb::Error>;

pub struct RecordFile(Database);

impl Place {
    pub(in crate::store) fn has_catalogue(&self) -> bool {
        self.disk.exists(&self.path.join(NAME))
    }

    fn existing_file(&self) -> Result<Arc<dyn DiskFile>> {
        let file = self.disk.open(&self.path.join(NAME))?;
        if file.len()? == 0 { Err(redb::Error::Corrupted(format!("{NAME} is empty"))) } else { Ok(file) }
    }
}

impl RecordFile {
    /// Checks every checksum, since redb may panic on a damaged file that it has been left to trust.
    fn on(backend: impl StorageBackend) -> Result<Self> {
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        Ok(Self(builder.create_with_backend(backend)?))
    }

    pub fn open(place: &Place) -> Result<Self> {
        if place.has_catalogue() {
            // Whoever made it may have been killed before its name was synced.
            place.path.ancestors().take(2).for_each(|directory| place.syncer.note_written(directory));
            return Self::on(Backend { file: place.existing_file()?, syncer: place.syncer.clone() });
        }
        let mut first = Change::default();
        first.put(FORMAT_KEY, &FORMAT);
        Self::create(place, &first)
    }

    pub fn open_copy(place: &Place) -> Result<Self> {
        let (bytes, copy) = (place.existing_file()?.read(0, u64::MAX)?, InMemoryBackend::new());
        copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, &bytes)).map_err(io::Error::other)?;
        Self::on(copy)
    }

    /// It has another name until it is whole, so that a kill here is not taken for damage.
    pub fn create(place: &Place, records: &Change) -> Result<Self> {
        let (disk, path) = (&place.disk, place.path.join(NAME));
        let unfinished = path.with_extension("new");
        disk.create_directories(&place.path)?;
        let made = Self::on(Backend { file: disk.create(&unfinished)?, syncer: place.syncer.clone() })?;
        made.write(&[records])?;
        disk.rename(&unfinished, &path)?;
        let directories = Vec::from_iter(place.path.ancestors().take(2).map(Into::into));
        place.syncer.sync_by(|| disk.sync(&directories)).map_err(io::Error::other)?;
        Ok(made)
    }

    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let table = self.0.begin_read()?.open_table(RECORDS)?;
        Ok(table.get(key)?.map(|value| value.value().into()))
    }

    pub fn each_under(&self, prefix: &str, mut visit: impl FnMut(&str, &[u8])) -> Result<()> {
        let table = self.0.begin_read()?.open_table(RECORDS)?;
        for entry in table.range(prefix..)? {
            let (key, value) = entry?;
            if !key.value().starts_with(prefix) {
                break;
            }
            visit(key.value(), value.value());
        }
        Ok(())
    }

    /// In order, and all or none.
    pub fn write(&self, changes: &[&Change]) -> Result<()> {
        let mut transaction = self.0.begin_write()?;
        // Otherwise damage to the last commit would be taken for a crash in the middle of it, and silently undone.
        transaction.set_two_phase_commit(true);
        let mut table = transaction.open_table(RECORDS)?;
        for (key, value) in changes.iter().flat_map(|change| &change.0) {
            match value {
                Some(value) => table.insert(key.as_str(), value.as_slice())?,
                None => table.remove(key.as_str())?,
            };
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    /// Gives back the room that a failed write has taken. Each commit halves the file's unused end.
    pub fn trim(&self) -> Result<()> {
        (0..8).try_for_each(|_| self.write(&[]))
    }
}

/// It takes no lock, since the data directory has one.
struct Backend {
    file: Arc<dyn DiskFile>,
    syncer: Arc<Syncer>,
}

impl std::fmt::Debug for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.file.fmt(f)
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> std::result::Result<u64, BackendError> {
        Ok(self.file.len()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> std::result::Result<(), BackendError> {
        Ok(self.file.read_at(offset, out)?)
    }

    fn set_len(&self, len: u64) -> std::result::Result<(), BackendError> {
        Ok(self.file.set_len(len)?)
    }

    fn sync_data(&self) -> std::result::Result<(), BackendError> {
        Ok(self.syncer.sync_by(|| self.file.sync()).map_err(io::Error::other)?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> std::result::Result<(), BackendError> {
        Ok(self.file.write_at(offset, &mut [IoSlice::new(data)])?)
    }
}
