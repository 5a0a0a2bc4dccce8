//! The catalogue's one file: a redb table of text keys and bytes.

use std::fs::{self, File};
use std::path::Path;

use redb::backends::FileBackend;
use redb::{BackendError, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::Change;

const NAME: &str = "records.redb";
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
/// redb's default is a gigabyte; the catalogue is read once at start-up, and mostly written after that.
const CACHE_BYTES: usize = 1 << 20;

type Result<T> = std::result::Result<T, redb::Error>;

pub struct RecordFile(Database);

impl RecordFile {
    pub fn exists_in(directory: &Path) -> bool {
        directory.join(NAME).exists()
    }

    /// Checks every checksum, since redb may panic on a damaged file that it has been left to trust.
    pub fn open(directory: &Path, durable: bool) -> Result<Self> {
        let start = |file| {
            let backend = Backend { file: FileBackend::new(file), durable };
            let mut builder = Database::builder();
            builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
            builder.create_with_backend(backend).map(Self)
        };
        let (path, mut options) = (directory.join(NAME), File::options());
        options.read(true).write(true);
        if path.exists() {
            let file = options.open(path)?;
            if file.metadata()?.len() == 0 {
                return Err(redb::Error::Corrupted(format!("{NAME} is empty")));
            }
            return Ok(start(file)?);
        }
        // Under another name until it is whole, so that a kill here is not taken for damage.
        let unfinished = path.with_extension("new");
        let made = start(options.create(true).truncate(true).open(&unfinished)?)?;
        made.write(&[])?;
        fs::rename(unfinished, path)?;
        if durable && cfg!(unix) {
            directory.ancestors().take(2).try_for_each(|parent| File::open(parent)?.sync_all())?;
        }
        Ok(made)
    }

    pub fn get<T>(&self, key: &str, take: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let table = self.0.begin_read()?.open_table(RECORDS)?;
        Ok(table.get(key)?.map(|value| take(value.value())))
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

/// It takes no lock, since the data directory has one, and never waits for the disk unless it is `durable`.
#[derive(Debug)]
struct Backend {
    file: FileBackend,
    durable: bool,
}

impl StorageBackend for Backend {
    fn len(&self) -> std::result::Result<u64, BackendError> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> std::result::Result<(), BackendError> {
        self.file.read(offset, out)
    }

    fn set_len(&self, len: u64) -> std::result::Result<(), BackendError> {
        self.file.set_len(len)
    }

    fn sync_data(&self) -> std::result::Result<(), BackendError> {
        if self.durable { self.file.sync_data() } else { Ok(()) }
    }

    fn write(&self, offset: u64, data: &[u8]) -> std::result::Result<(), BackendError> {
        self.file.write(offset, data)
    }
}
