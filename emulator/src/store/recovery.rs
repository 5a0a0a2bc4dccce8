//! Bringing one partition's files back to a state that the log can carry on from.
//!
//! A crash can leave a torn last record, a chunk that the catalogue has not heard of, or a cut half made. All
//! three are mended. Anything else that is wrong is damage: it is reported, and nothing is changed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use super::chunk::{Chunk, ChunkMeta, Headers, chunk_path, index_path};
use super::error::{At, StoreError};
use super::files::read_at;
use super::record::{HEADER_BYTES, Header, Record};
use super::{Store, unless_missing};
use crate::model::position::SequenceNumber;
use crate::model::segments::SegmentHistory;

pub struct Recovery<'a> {
    pub store: &'a Store,
    pub directory: &'a Path,
    pub history: &'a SegmentHistory,
}

impl Recovery<'_> {
    /// Returns the chunk to append to, and leaves all the others in `closed`.
    pub fn run(&self, closed: &mut BTreeMap<u64, ChunkMeta>) -> Result<Option<Chunk>, StoreError> {
        let mut ids = self.chunk_ids()?;
        let mut open = None;
        while let Some(id) =
            ids.pop_if(|id| open.is_none() && closed.last_key_value().is_none_or(|(last, _)| *id >= *last))
        {
            closed.remove(&id);
            open = self.newest(id)?;
            if open.is_none() {
                self.remove(id)?;
            }
        }
        for id in ids {
            if let std::collections::btree_map::Entry::Vacant(unknown) = closed.entry(id) {
                let path = chunk_path(self.directory, id);
                let headless = || StoreError::Damaged { path, position: 0, what: "its head is cut short" };
                unknown.insert(self.walk(self.known(id)?.ok_or_else(headless)?, None, false)?.meta);
            }
        }
        Ok(open)
    }

    pub fn remove(&self, id: u64) -> Result<(), StoreError> {
        for path in [index_path(self.directory, id), chunk_path(self.directory, id)] {
            self.store.files.close_under(&path);
            unless_missing(fs::remove_file(&path)).at(&path)?;
        }
        Ok(())
    }

    fn chunk_ids(&self) -> Result<Vec<u64>, StoreError> {
        let entries = match fs::read_dir(self.directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.at(self.directory)?,
        };
        let mut ids = Vec::new();
        for entry in entries {
            let name = entry.at(self.directory)?.file_name();
            ids.extend(
                name.to_str()
                    .and_then(|name| name.strip_suffix(".chunk")?.parse::<u32>().ok())
                    .map(u64::from),
            );
        }
        ids.sort_unstable();
        Ok(ids)
    }

    /// As much of a chunk as is known without walking it.
    fn known(&self, id: u64) -> Result<Option<Chunk>, StoreError> {
        match Chunk::read_index(&index_path(self.directory, id)) {
            Some(indexed) => Ok(Some(indexed)),
            None => Chunk::read_head(&chunk_path(self.directory, id), id),
        }
    }

    /// The newest chunk, cut back if a failover has abandoned its end. `None` if nothing of it should stay.
    fn newest(&self, id: u64) -> Result<Option<Chunk>, StoreError> {
        let Some(known) = self.known(id)? else { return Ok(None) };
        let chunk = self.walk(known, None, true)?;
        let cut = self.history.lowest_cut_after(chunk.meta.segment).map(|cut| cut.diverged_at);
        match cut.filter(|cut| *cut < chunk.meta.end.sequence) {
            None => Ok(Some(chunk)),
            Some(cut) if cut < chunk.meta.start.sequence => Ok(None),
            Some(cut) => {
                let index = index_path(self.directory, id);
                unless_missing(fs::remove_file(&index)).at(&index)?;
                self.known(id)?.map(|head| self.walk(head, Some(cut), true)).transpose()
            }
        }
    }

    /// Reads on from what is known of `chunk`, and truncates the file at `cut` or at a torn last record.
    fn walk(&self, mut chunk: Chunk, cut: Option<SequenceNumber>, newest: bool) -> Result<Chunk, StoreError> {
        let path = chunk_path(self.directory, chunk.meta.id);
        let damaged = |position, what| StoreError::Damaged { path: path.clone(), position, what };
        let file = self.store.files.get(&path).at(&path)?;
        let length = file.metadata().at(&path)?.len();
        if length < chunk.meta.bytes {
            return Err(damaged(length, "the file ends here, and was once longer"));
        }
        let mut headers = Headers::new(&file, length);
        while chunk.meta.bytes < length {
            let position = chunk.meta.bytes;
            let header = headers.at(position).at(&path)?;
            if header.zip(cut).is_some_and(|(header, cut)| header.first.sequence >= cut) {
                break;
            }
            let whole = match header {
                Some(header) if header.first.sequence < chunk.meta.end.sequence => {
                    return Err(damaged(position, "the record there is out of order"));
                }
                Some(header) => match (position + header.len() as u64).cmp(&length) {
                    std::cmp::Ordering::Less => Some(header),
                    std::cmp::Ordering::Equal => {
                        is_intact(&file, position, &header).at(&path)?.then_some(header)
                    }
                    std::cmp::Ordering::Greater => None,
                },
                None if has_header_after(&mut headers, position, length).at(&path)? => {
                    return Err(damaged(position, "the record header there fails its checksum"));
                }
                None => None,
            };
            match whole {
                Some(header) => chunk.push(&header),
                None if !newest => return Err(damaged(position, "the record there is incomplete")),
                None => {
                    tracing::warn!("{}: dropped a torn last record at byte {position}", path.display());
                    break;
                }
            }
        }
        if chunk.meta.bytes < length {
            file.set_len(chunk.meta.bytes).at(&path)?;
        }
        Ok(chunk)
    }
}

fn is_intact(file: &File, position: u64, header: &Header) -> std::io::Result<bool> {
    let mut bytes = vec![0; header.len()];
    read_at(file, position, &mut bytes)?;
    Ok(Record { header, body: &bytes[HEADER_BYTES..] }.is_intact())
}

/// Tells damage in the middle of a file from rubbish at its end.
fn has_header_after(headers: &mut Headers<'_>, position: u64, length: u64) -> std::io::Result<bool> {
    for later in position + 1..length {
        if headers.at(later)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
