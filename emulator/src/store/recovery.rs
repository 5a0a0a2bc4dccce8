//! Bringing one partition's files back to a state that the log can carry on from.
//!
//! It verifies all that the catalogue does not know to be synced. Every intact record stays, unless a failover cut
//! it. What is damaged is set aside in a file of its own, and the numbers of lost events become holes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::chunk::{Chunk, ChunkMeta, chunk_path, index_path};
use super::error::{At, StoreError};
use super::scan::Scan;
use super::{Ending, Store};
use crate::model::position::Boundary;
use crate::model::producers::Producers;
use crate::model::segments::{Hole, SegmentHistory};

pub struct Recovery<'a> {
    pub store: &'a Store,
    pub directory: &'a Path,
    pub history: &'a SegmentHistory,
    pub begin: Boundary,
    /// The last chunk in the remote tier.
    pub copied: Option<&'a ChunkMeta>,
    pub closed: &'a BTreeMap<u64, ChunkMeta>,
    /// The open chunk, as far as it is known to be synced.
    pub open: Option<ChunkMeta>,
    pub ending: Ending,
    /// Whether to verify what is known to be synced too.
    pub thorough: bool,
}

enum Fix {
    Remove,
    /// Keeps this many bytes.
    Truncate(u64),
    /// The file becomes this head, if it needs a new one, and these stretches of itself.
    Rewrite(Vec<u8>, Vec<Range<u64>>),
}

/// What recovery has found, and would do.
#[derive(Default)]
pub struct Plan {
    pub closed: BTreeMap<u64, ChunkMeta>,
    pub open: Option<Chunk>,
    pub next_id: u64,
    pub holes: Vec<Hole>,
    pub damage: Vec<StoreError>,
    /// The closed chunks that were read, and need an index.
    scanned: Vec<Chunk>,
    /// Each with whether the file is damaged.
    fixes: Vec<(PathBuf, Fix, bool)>,
    /// The furthest that the log is known to have got.
    reached: Boundary,
    /// Whether it may have gone beyond that.
    ends_in_damage: bool,
}

impl Recovery<'_> {
    pub fn plan(&self) -> Result<Plan, StoreError> {
        let trash = self.store.trash.under(self.directory);
        let names = self.store.disk.list(self.directory).at(self.directory)?;
        let present = names.iter().filter_map(|name| name.strip_suffix(".chunk")?.parse::<u32>().ok());
        let mut chunks: BTreeMap<u64, (Option<ChunkMeta>, bool)> =
            present.map(|id| (id.into(), (None, true))).collect();
        for meta in self.open.iter().chain(self.closed.values()) {
            chunks.entry(meta.id).or_default().0 = Some(*meta);
        }
        let next_id =
            chunks.keys().copied().chain(self.copied.map(|meta| meta.id)).max().map_or(0, |id| id + 1);
        let mut plan = Plan { next_id, ..Plan::default() };
        chunks.retain(|id, _| !trash.contains(&chunk_path(self.directory, *id)));

        // The last chunk is read even if it was closed, for its producers.
        let last = chunks.iter().rfind(|(_, (_, is_present))| *is_present).map(|(id, _)| *id);
        for (id, (known, is_present)) in chunks {
            let path = chunk_path(self.directory, id);
            match known {
                _ if self.copied.is_some_and(|copied| id <= copied.id) => {
                    self.take_copied(&mut plan, path, known)?
                }
                Some(meta) if !is_present => {
                    if meta.end.sequence > self.begin.sequence || self.ending != Ending::Stopped {
                        plan.damage.push(StoreError::Damaged { path, position: 0, what: "it is missing" });
                    }
                    (plan.reached, plan.ends_in_damage) = (plan.reached.later(meta.end), true);
                }
                Some(meta) if self.closed.contains_key(&id) && !self.thorough && Some(id) != last => {
                    plan.holes.extend(Hole::before(&self.end_of(&plan), &meta.start));
                    plan.close_open();
                    plan.closed.insert(id, meta);
                    plan.ends_in_damage = false;
                }
                _ => self.take_read(&mut plan, id, known)?,
            }
        }

        let end = self.end_of(&plan);
        match self.ending {
            Ending::Killed if !plan.ends_in_damage => plan.holes.extend(Hole::after(&end, &plan.reached)),
            Ending::Stopped => plan.holes.extend(Hole::after(&end, &plan.reached)),
            Ending::Killed | Ending::PowerLost => {
                plan.holes.push(self.history.unknown_hole(&end, &plan.reached))
            }
        }
        plan.holes.retain(|hole| hole.until > self.begin.sequence && !self.history.has_hole(hole));
        Ok(plan)
    }

    fn end_of(&self, plan: &Plan) -> Boundary {
        let last = plan.open.as_ref().map(|open| &open.meta).or(plan.closed.values().next_back());
        last.into_iter().chain(self.copied).fold(self.begin, |end, meta| end.later(meta.end))
    }

    /// The remote tier has this chunk, so a file that is not in order can go at no loss.
    fn take_copied(
        &self,
        plan: &mut Plan,
        path: PathBuf,
        known: Option<ChunkMeta>,
    ) -> Result<(), StoreError> {
        let Some(meta) = known.filter(|_| self.store.disk.exists(&path)) else {
            plan.fixes.push((path, Fix::Remove, false));
            return Ok(());
        };
        let mut trial = Plan::default();
        if self.thorough {
            self.take_read(&mut trial, meta.id, known)?;
        }
        if trial.damage.is_empty() {
            plan.closed.insert(meta.id, meta);
        } else {
            plan.damage.append(&mut trial.damage);
            plan.fixes.push((path, Fix::Remove, false));
        }
        Ok(())
    }

    /// The chunk as far as it need not be read. `None` if its head is cut short.
    fn trusted(&self, id: u64, synced: u64, length: u64) -> Result<Option<Chunk>, StoreError> {
        let disk = &*self.store.disk;
        let head = Chunk::read_head(disk, &chunk_path(self.directory, id), id)?;
        let is_believed = |indexed: &Chunk| indexed.meta.bytes <= synced.min(length) && !self.thorough;
        Ok(head.map(|head| {
            Chunk::read_index(disk, &index_path(self.directory, id)).filter(is_believed).unwrap_or(head)
        }))
    }

    /// An empty chunk that goes on from what the plan has so far.
    fn successor(&self, plan: &Plan, id: u64) -> (Chunk, Vec<u8>) {
        let indexed = || {
            Chunk::read_index(
                &*self.store.disk,
                &index_path(self.directory, *plan.closed.keys().next_back()?),
            )
        };
        let producers =
            plan.open.clone().or_else(indexed).map_or_else(Producers::default, |chunk| chunk.producers);
        Chunk::new(id, self.end_of(plan), self.history.current().segment, producers)
    }

    fn take_read(&self, plan: &mut Plan, id: u64, known: Option<ChunkMeta>) -> Result<(), StoreError> {
        let path = chunk_path(self.directory, id);
        let file = self.store.files.get(&path).at(&path)?;
        let (length, synced) = (file.len().at(&path)?, known.map_or(0, |meta| meta.bytes));
        let (trusted, bad_head) = match self.trusted(id, synced, length) {
            Ok(Some(chunk)) if self.history.has_abandoned_before(chunk.meta.segment, &chunk.meta.start) => {
                (None, None)
            }
            // A kill came between making the file and writing its head.
            Ok(None) if known.is_none() => (None, None),
            Ok(None) => (None, Some("its head is cut short")),
            Ok(chunk) => (chunk, None),
            Err(StoreError::Damaged { what, .. }) => (None, Some(what)),
            Err(error) => return Err(error),
        };
        if trusted.is_none() && bad_head.is_none() {
            plan.fixes.push((path, Fix::Remove, false));
            return Ok(());
        }

        let (before, mut new_head) = (self.end_of(plan), Vec::new());
        let (start, from) = match trusted {
            Some(chunk) => (chunk.clone(), chunk.meta.bytes),
            None => {
                let (chunk, head) = self.successor(plan, id);
                new_head = head;
                (chunk, 0)
            }
        };
        let has_records = start.meta.bytes > start.meta.records_from;
        if has_records {
            plan.holes.extend(Hole::before(&before, &start.meta.start));
        }
        let reached = if has_records { start.meta.end.later(before) } else { before };
        let mut scan = Scan::run(&*file, (start, from), reached, self.history).at(&path)?;
        plan.reached =
            known.into_iter().chain([scan.chunk.meta]).fold(plan.reached, |far, meta| far.later(meta.end));
        match scan.torn_at {
            _ if length < synced => scan.note_damage(length, "the file ends here, and was once longer"),
            Some(position) if position < synced => {
                scan.note_damage(position, "the record there is incomplete")
            }
            Some(position) => {
                tracing::warn!("{}: dropped a torn last record at byte {position}", path.display())
            }
            None => {}
        }
        let damage = bad_head.map(|what| (0, what)).or(scan.damage);
        plan.damage.extend(damage.map(|(position, what)| StoreError::Damaged {
            path: path.clone(),
            position,
            what,
        }));

        let is_empty = !has_records && scan.kept.is_empty();
        plan.ends_in_damage =
            scan.ends_in_damage || (is_empty && (plan.ends_in_damage || bad_head.is_some()));
        // An empty chunk says where the log ends, so it must not speak of events that are lost.
        if is_empty && Hole::before(&before, &scan.chunk.meta.start).is_some() {
            (scan.chunk, new_head) = self.successor(plan, id);
        }
        let is_in_one_piece = scan.kept.len() <= 1 && scan.kept.iter().all(|kept| kept.start == from);
        if !new_head.is_empty() {
            plan.fixes.push((path, Fix::Rewrite(new_head, scan.kept), damage.is_some()));
        } else if !is_in_one_piece {
            let stretches = std::iter::once(0..from).chain(scan.kept).collect();
            plan.fixes.push((path, Fix::Rewrite(new_head, stretches), damage.is_some()));
        } else if scan.chunk.meta.bytes < length || damage.is_some() {
            plan.fixes.push((path, Fix::Truncate(scan.chunk.meta.bytes), damage.is_some()));
        }
        plan.holes.append(&mut scan.holes);
        plan.close_open();
        plan.open = Some(scan.chunk);
        Ok(())
    }
}

impl Plan {
    fn close_open(&mut self) {
        if let Some(chunk) = self.open.take() {
            self.closed.insert(chunk.meta.id, chunk.meta);
            self.scanned.push(chunk);
        }
    }

    pub fn changes_files(&self) -> bool {
        !self.fixes.is_empty()
    }

    /// Changes the files. They are on the disk by the end of the next commit.
    pub fn apply(&self, store: &Store, directory: &Path) -> Result<(), StoreError> {
        let disk = &*store.disk;
        for (path, fix, is_damaged) in &self.fixes {
            let index = path.with_extension("index");
            disk.remove(&index).at(&index)?;
            store.syncer.note_written(directory);
            let old = || store.files.get(path).at(path);
            let set_aside = |from: u64| {
                let (old, aside) = (old()?, path.with_extension("damaged"));
                let copy = || disk.create(&aside)?.append_from(&*old, from.min(old.len()?)..old.len()?);
                if *is_damaged { copy().at(&aside) } else { Ok(()) }
            };
            match fix {
                Fix::Remove => store.remove_chunk(path)?,
                Fix::Truncate(length) => {
                    set_aside(*length).and_then(|()| old()?.set_len(*length).at(path))?
                }
                Fix::Rewrite(head, stretches) => {
                    set_aside(0)?;
                    let (old, unfinished) = (old()?, path.with_extension("new"));
                    let new = disk.write(&unfinished, head).at(&unfinished)?;
                    stretches
                        .iter()
                        .try_for_each(|kept| new.append_from(&*old, kept.clone()))
                        .at(&unfinished)?;
                    store.syncer.sync_by(|| new.sync())?;
                    store.files.close(path);
                    disk.rename(&unfinished, path).at(path)?;
                }
            }
        }
        for chunk in &self.scanned {
            let index = index_path(directory, chunk.meta.id);
            // It only spares a walk, and the disk may be full.
            let _ = chunk.write_index(disk, &index);
            store.syncer.note_written(&index);
        }
        // After a kill, what was read may be in memory only.
        for chunk in self.scanned.iter().chain(&self.open) {
            store.note_created(&chunk_path(directory, chunk.meta.id));
        }
        Ok(())
    }
}
