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
        let checksum = block.checksum.filter(|_| part == (0..block.size));
        PieceReader { piece: self.clone(), file: None, part, checksum, so_far: crc32fast::Hasher::new() }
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

/// A piece that is read whole must pass its checksum before its last bytes are given.
pub struct PieceReader {
    piece: Arc<Piece>,
    file: Option<Arc<dyn DiskFile>>,
    part: Range<u64>,
    checksum: Option<u32>,
    so_far: crc32fast::Hasher,
}

impl PieceReader {
    fn read(&mut self) -> Result<Vec<u8>, StoreError> {
        let (path, position) = (&self.piece.path, self.part.start);
        let damaged = |what| StoreError::Damaged { path: path.clone(), position, what };
        let file = self.file.take().map_or_else(|| self.piece.disk.open(path), Ok).at(path)?;
        let wanted = READ_BYTES.min(self.part.end - position);
        let bytes = self.file.insert(file).read(position, wanted).at(path)?;
        self.so_far.update(&bytes);
        self.part.start += wanted;
        if (bytes.len() as u64) < wanted {
            Err(damaged("the file ends too soon"))
        } else if self.part.is_empty()
            && self.checksum.is_some_and(|sum| sum != self.so_far.clone().finalize())
        {
            Err(damaged("its content fails its checksum"))
        } else {
            Ok(bytes)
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
