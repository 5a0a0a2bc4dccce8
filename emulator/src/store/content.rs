//! The content of blobs. Each upload is one file, a piece, which never changes. The catalogue says whose it is.

use std::collections::BTreeSet;
use std::io::IoSlice;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::disk::{Disk, DiskFile};
use super::error::At;
use super::{Store, StoreError};
use crate::model::blob::Block;

const READ_BYTES: u64 = 256 << 10;

/// The file of a piece that no blob keeps goes with its last reader.
pub struct Piece {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    kept: AtomicBool,
}

impl Piece {
    pub fn set_kept(&self, kept: bool) {
        self.kept.store(kept, Ordering::Release);
    }

    /// `part` counts from the start of the piece.
    pub fn reader(self: &Arc<Self>, block: &Block, part: Range<u64>) -> PieceReader {
        let (checksum, unread) =
            (block.checksum, if block.checksum.is_some() { 0..block.size } else { part.clone() });
        PieceReader {
            piece: self.clone(),
            file: None,
            part,
            unread,
            checksum,
            so_far: crc32fast::Hasher::new(),
        }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        if !self.kept.load(Ordering::Acquire) {
            // What stays is swept up when its account is next loaded.
            let _ = self.disk.remove(&self.path);
        }
    }
}

/// The whole piece must pass its checksum before the last bytes of any part are given.
pub struct PieceReader {
    piece: Arc<Piece>,
    file: Option<Arc<dyn DiskFile>>,
    part: Range<u64>,
    unread: Range<u64>,
    checksum: Option<u32>,
    so_far: crc32fast::Hasher,
}

impl PieceReader {
    fn read(&mut self) -> Result<Vec<u8>, StoreError> {
        let (path, mut given) = (&self.piece.path, Vec::new());
        let damaged = |position, what| StoreError::Damaged { path: path.clone(), position, what };
        let file = self.file.take().map_or_else(|| self.piece.disk.open(path), Ok).at(path)?;
        while !self.unread.is_empty() && (given.is_empty() || self.part.is_empty()) {
            let position = self.unread.start;
            let wanted = READ_BYTES.min(self.unread.end - position);
            let bytes = file.read(position, wanted).at(path)?;
            if (bytes.len() as u64) < wanted {
                return Err(damaged(position + bytes.len() as u64, "the file ends too soon"));
            }
            self.so_far.update(&bytes);
            self.unread.start += wanted;
            let within = |at: u64| at.saturating_sub(position).min(wanted) as usize;
            given.extend_from_slice(&bytes[within(self.part.start)..within(self.part.end)]);
            self.part.start = self.unread.start.clamp(self.part.start, self.part.end);
        }
        self.file = Some(file);
        match self.checksum.filter(|_| self.unread.is_empty()) {
            Some(sum) if sum != self.so_far.clone().finalize() => {
                Err(damaged(0, "what follows fails its checksum"))
            }
            _ => Ok(given),
        }
    }
}

impl Iterator for PieceReader {
    type Item = Result<Vec<u8>, StoreError>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.part.is_empty()).then(|| self.read().inspect_err(|_| self.part = 0..0))
    }
}

pub struct PieceWriter {
    store: Arc<Store>,
    piece: Arc<Piece>,
    file: Arc<dyn DiskFile>,
    block: Block,
    checksum: crc32fast::Hasher,
}

impl PieceWriter {
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), StoreError> {
        self.file.write_at(self.block.size, &mut [IoSlice::new(bytes)]).at(&self.piece.path)?;
        self.block.size += bytes.len() as u64;
        self.checksum.update(bytes);
        Ok(())
    }

    /// The piece is on the disk by the end of the next commit.
    pub fn finish(self) -> (Block, Arc<Piece>) {
        self.store.note_created(&self.piece.path);
        (Block { checksum: Some(self.checksum.finalize()), ..self.block }, self.piece)
    }
}

impl Store {
    fn pieces_path(&self, account: u64) -> PathBuf {
        self.path().join("blobs").join(account.to_string())
    }

    /// One that a blob keeps.
    pub fn piece(&self, account: u64, number: u64) -> Arc<Piece> {
        let path = self.pieces_path(account).join(number.to_string());
        Arc::new(Piece { disk: self.disk.clone(), path, kept: AtomicBool::new(true) })
    }

    pub fn new_piece(self: &Arc<Self>, account: u64, number: u64) -> Result<PieceWriter, StoreError> {
        self.catalogue.require_reserve()?;
        let (directory, piece) = (self.pieces_path(account), self.piece(account, number));
        piece.set_kept(false);
        let file = self.disk.create_directories(&directory).and_then(|()| self.disk.create(&piece.path));
        let (file, block) =
            (file.at(&piece.path)?, Block { id: None, piece: number, size: 0, checksum: None });
        Ok(PieceWriter { store: self.clone(), piece, file, block, checksum: crc32fast::Hasher::new() })
    }

    /// Removes the pieces that a crash left without a blob.
    pub fn keep_only_pieces(&self, account: u64, kept: &BTreeSet<u64>) -> Result<(), StoreError> {
        self.keep_only(self.pieces_path(account), kept)
    }

    pub fn remove_pieces(&self, account: u64) -> Result<(), StoreError> {
        let directory = self.pieces_path(account);
        self.disk.remove(&directory).at(&directory)
    }

    pub fn keep_only_pieces_of(&self, accounts: &BTreeSet<u64>) -> Result<(), StoreError> {
        self.keep_only(self.path().join("blobs"), accounts)
    }

    fn keep_only(&self, directory: PathBuf, kept: &BTreeSet<u64>) -> Result<(), StoreError> {
        let names = self.disk.list(&directory).at(&directory)?;
        let mut strays = names.iter().filter(|name| name.parse().is_ok_and(|number| !kept.contains(&number)));
        strays.try_for_each(|name| self.disk.remove(&directory.join(name)).at(&directory))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_reads_back_and_none_does_from_a_damaged_piece() {
        let store = Store::open(&Default::default()).unwrap();
        let (mut writer, bytes) =
            (store.new_piece(1, 1).unwrap(), Vec::from_iter((0..700_000).map(|at| (at % 251) as u8)));
        writer.write(&bytes).unwrap();
        let (block, piece) = writer.finish();
        let read = |part: &Range<usize>| {
            Result::<Vec<_>, _>::from_iter(piece.reader(&block, part.start as u64..part.end as u64))
        };
        let parts = [0..700_000, 1..2, 262_143..262_145, 0..262_144, 524_288..700_000, 300_000..600_000];
        parts
            .iter()
            .for_each(|part| assert!(read(part).unwrap().concat() == bytes[part.clone()], "{part:?}"));
        store.disk.open(&piece.path).unwrap().write_at(400_000, &mut [IoSlice::new(&[255])]).unwrap();
        parts.iter().for_each(|part| assert!(read(part).is_err(), "{part:?}"));
    }
}
