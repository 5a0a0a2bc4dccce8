//! A disk in memory that can lose its power at any step, and then keeps, drops, zeroes or tears what was not synced.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rand::RngExt;
use rand::rngs::StdRng;

use super::disk::{Disk, DiskFile};

const SECTOR: usize = 512;
const ROOT: usize = 0;

#[derive(Clone, Default)]
struct Content {
    bytes: Vec<u8>,
    names: BTreeMap<String, usize>,
}

#[derive(Clone)]
enum Edit {
    Write(usize, Vec<u8>),
    SetLength(usize),
    /// Names that come and go at once, as in a rename.
    Link(Vec<(String, Option<usize>)>),
}

impl Content {
    fn apply(&mut self, edit: &Edit) {
        match edit {
            Edit::Write(at, bytes) => {
                self.grow(at + bytes.len());
                self.bytes[*at..][..bytes.len()].copy_from_slice(bytes);
            }
            Edit::SetLength(length) => {
                self.bytes.truncate(*length);
                self.grow(*length);
            }
            Edit::Link(links) => links.iter().for_each(|(name, node)| {
                self.names.remove(name);
                self.names.extend(node.map(|node| (name.clone(), node)));
            }),
        }
    }

    // `resize` goes byte by byte in a build without optimisation.
    fn grow(&mut self, length: usize) {
        self.bytes.append(&mut vec![0; length.saturating_sub(self.bytes.len())]);
    }

    fn apply_badly(&mut self, edit: &Edit, rng: &mut StdRng) {
        match (edit, rng.random_range(0..5)) {
            (_, 0 | 1) => {}
            (Edit::Write(at, bytes), 2) => self.grow(at + bytes.len()),
            (Edit::Write(at, bytes), 3) if *at >= self.bytes.len() => {
                self.apply(&Edit::Write(*at, bytes[..rng.random_range(0..=bytes.len())].into()));
            }
            (Edit::Write(at, bytes), _) => {
                let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - at % SECTOR));
                let mut at = *at;
                for sector in [first].into_iter().chain(rest.chunks(SECTOR)) {
                    if rng.random() {
                        self.apply(&Edit::Write(at, sector.into()));
                    }
                    at += sector.len();
                }
            }
            _ => self.apply(edit),
        }
    }
}

/// A file or a directory.
#[derive(Clone, Default)]
struct Node {
    seen: Content,
    synced: Content,
    unsynced: Vec<Edit>,
}

/// All that a machine holds at one moment, in its memory and on its disk.
#[derive(Clone)]
pub struct Image {
    nodes: Vec<Node>,
    boot: u32,
}

impl Default for Image {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], boot: 0 }
    }
}

impl Image {
    pub fn lose_power(&mut self, rng: &mut StdRng) {
        let luck = [0.0, 0.5, 0.9][rng.random_range(0..3)];
        for Node { seen, synced, unsynced } in &mut self.nodes {
            for edit in unsynced.drain(..) {
                if rng.random_bool(luck) { synced.apply(&edit) } else { synced.apply_badly(&edit, rng) }
            }
            seen.clone_from(synced);
        }
        self.boot += 1;
    }
}

struct State {
    image: Image,
    /// Each change and each sync is a step.
    steps_left: usize,
    at_the_end: Option<Image>,
    /// The bytes by which files may still grow.
    room: usize,
}

impl State {
    fn step(&mut self) {
        if self.steps_left == 0 {
            self.at_the_end.get_or_insert_with(|| self.image.clone());
        }
        self.steps_left = self.steps_left.saturating_sub(1);
    }

    fn edit(&mut self, node: usize, edit: Edit) {
        self.step();
        self.image.nodes[node].seen.apply(&edit);
        self.image.nodes[node].unsynced.push(edit);
    }

    fn edit_file(&mut self, node: usize, length: usize, edit: Edit) -> io::Result<()> {
        let growth = length.saturating_sub(self.image.nodes[node].seen.bytes.len());
        self.room = self.room.checked_sub(growth).ok_or(ErrorKind::StorageFull)?;
        self.edit(node, edit);
        Ok(())
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        let child = |node: usize, name: &std::ffi::OsStr| {
            self.image.nodes[node].seen.names.get(name.to_str()?).copied()
        };
        path.iter().try_fold(ROOT, child).ok_or(ErrorKind::NotFound.into())
    }

    fn link(&mut self, path: &Path, node: Option<usize>) -> io::Result<()> {
        let parent = self.find(path.parent().unwrap())?;
        self.edit(parent, Edit::Link(vec![(name_of(path), node)]));
        Ok(())
    }

    fn make(&mut self, path: &Path) -> io::Result<usize> {
        self.find(path).or_else(|_| {
            self.image.nodes.push(Node::default());
            let node = self.image.nodes.len() - 1;
            self.link(path, Some(node)).map(|()| node)
        })
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap().to_string_lossy().into()
}

/// What a sync of this path, from the data directory, does: `Ok(false)` is to say that it worked and do nothing.
pub type SyncRule = fn(&Path) -> io::Result<bool>;

/// It goes on working past its last step, but only what it held then is handed on.
#[derive(Clone)]
pub struct SimulatedDisk {
    root: PathBuf,
    state: Arc<Mutex<State>>,
    /// Syncs wait while it is locked for writing.
    pub on_sync: Arc<RwLock<SyncRule>>,
}

impl SimulatedDisk {
    pub fn new(root: &Path, image: Image, steps: usize) -> Self {
        let state =
            Arc::new(Mutex::new(State { image, steps_left: steps, at_the_end: None, room: usize::MAX }));
        Self { root: root.into(), state, on_sync: Arc::new(RwLock::new(|_| Ok(true))) }
    }

    pub fn set_room(&self, bytes: usize) {
        self.state.lock().room = bytes;
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().at_the_end.is_some()
    }

    /// As it was at its last step, or as it is now.
    pub fn image(&self) -> Image {
        let state = self.state.lock();
        state.at_the_end.as_ref().unwrap_or(&state.image).clone()
    }

    fn inside<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap()
    }

    fn sync_node(&self, path: &Path, node: usize) -> io::Result<()> {
        let is_done = self.on_sync.read()(self.inside(path))?;
        let mut state = self.state.lock();
        state.step();
        let Node { synced, unsynced, .. } = &mut state.image.nodes[node];
        if is_done {
            unsynced.drain(..).for_each(|edit| synced.apply(&edit));
        }
        Ok(())
    }
}

impl std::fmt::Debug for SimulatedDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SimulatedDisk")
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let node = self.state.lock().find(self.inside(path))?;
        Ok(Arc::new(SimulatedFile { disk: self.clone(), path: path.into(), node }))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.state.lock().make(self.inside(path))?;
        self.open(path).and_then(|file| file.set_len(0).map(|()| file))
    }

    fn create_directories(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state.lock();
        Vec::from_iter(self.inside(path).ancestors())
            .iter()
            .rev()
            .try_for_each(|path| state.make(path).map(drop))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let state = self.state.lock();
        let node = state.find(self.inside(directory)).into_iter();
        Ok(node.flat_map(|node| state.image.nodes[node].seen.names.keys().cloned()).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "only a rename within a directory is atomic");
        let (mut state, from) = (self.state.lock(), self.inside(from));
        let (parent, node) = (state.find(from.parent().unwrap())?, state.find(from)?);
        state.edit(parent, Edit::Link(vec![(name_of(from), None), (name_of(to), Some(node))]));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (mut state, path) = (self.state.lock(), self.inside(path));
        let Ok(node) = state.find(path) else { return Ok(()) };
        state.room = state.room.saturating_add(state.image.nodes[node].seen.bytes.len());
        state.link(path, None)
    }

    fn sync(&self, paths: &[PathBuf]) -> io::Result<()> {
        paths.iter().try_for_each(|path| {
            let node = self.state.lock().find(self.inside(path));
            node.map_or(Ok(()), |node| self.sync_node(path, node))
        })
    }

    fn boot(&self) -> Option<String> {
        Some(self.state.lock().image.boot.to_string())
    }
}

#[derive(Debug)]
struct SimulatedFile {
    disk: SimulatedDisk,
    path: PathBuf,
    node: usize,
}

impl DiskFile for SimulatedFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.disk.state.lock().image.nodes[self.node].seen.bytes.len() as u64)
    }

    fn read_at(&self, position: u64, into: &mut [u8]) -> io::Result<()> {
        let state = self.disk.state.lock();
        let bytes = &state.image.nodes[self.node].seen.bytes;
        io::Read::read_exact(&mut bytes.get(position as usize..).unwrap_or_default(), into)
    }

    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let bytes = Vec::from_iter(parts.iter().map(|part| &**part)).concat();
        let at = position as usize;
        self.disk.state.lock().edit_file(self.node, at + bytes.len(), Edit::Write(at, bytes))
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        self.disk.state.lock().edit_file(self.node, length as usize, Edit::SetLength(length as usize))
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.sync_node(&self.path, self.node)
    }

    fn is_removed(&self) -> bool {
        false
    }
}
