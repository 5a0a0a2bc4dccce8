use std::fs;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::committer::MAX_NOTES;
use super::*;
use crate::store::disk::SystemDisk;
use crate::store::migration::FORMAT_KEY;
use crate::store::simulation::{Image, SimulatedDisk};

fn open(directory: &TempDir) -> Result<Catalogue, StoreError> {
    open_on(Arc::new(SystemDisk), directory)
}

fn open_on(disk: Arc<dyn Disk>, directory: &TempDir) -> Result<Catalogue, StoreError> {
    let syncer = Syncer::start(None).unwrap();
    Catalogue::open(Place { disk, syncer, path: directory.path().join("catalogue") })
}

/// A catalogue, on a disk that has this many bytes left.
fn nearly_full(directory: &TempDir, room: usize) -> (Catalogue, SimulatedDisk) {
    let disk = SimulatedDisk::new(directory.path(), Image::default(), usize::MAX);
    let catalogue = open_on(Arc::new(disk.clone()), directory).unwrap();
    catalogue.keep_reserve();
    disk.set_room(room);
    (catalogue, disk)
}

/// More than the catalogue's file has room for as it is.
fn large() -> Change {
    let mut change = Change::default();
    change.put_bytes("large", vec![b'1'; 200_000]);
    change
}

fn putting(key: &str, value: u32) -> Change {
    let mut change = Change::default();
    change.put(key, &value);
    change
}

fn everything(catalogue: &Catalogue) -> BTreeMap<String, u32> {
    catalogue.scan("").unwrap().into_iter().filter(|(key, _)| key != FORMAT_KEY).collect()
}

/// What a kill at this moment would leave.
fn copy_of(directory: &TempDir) -> TempDir {
    let copy = TempDir::new().unwrap();
    fs::create_dir(copy.path().join("catalogue")).unwrap();
    fs::copy(file_in(directory), file_in(&copy)).unwrap();
    copy
}

fn file_in(directory: &TempDir) -> PathBuf {
    directory.path().join("catalogue/records.redb")
}

#[test]
fn reads_see_notes_at_once_and_a_crash_keeps_all_up_to_the_last_commit() {
    let (directory, mut rng) = (TempDir::new().unwrap(), StdRng::seed_from_u64(1));
    let (catalogue, mut current) = (open(&directory).unwrap(), BTreeMap::new());
    let mut committed = current.clone();
    for step in 0..400 {
        let key = format!("{}/{}", rng.random_range(0..3), rng.random_range(0..4));
        let mut change = putting(&key, step);
        current.insert(key.clone(), step);
        if rng.random_bool(0.4) {
            change.remove(&key);
            current.remove(&key);
        }
        if rng.random_bool(0.1) {
            catalogue.commit(change).wait_blocking().unwrap();
            committed = current.clone();
        } else {
            catalogue.note(change);
        }
        assert_eq!(everything(&catalogue), current);
        assert_eq!(catalogue.get(&key).unwrap(), current.get(&key).copied());
        let under: Vec<_> = current.keys().filter(|key| key.starts_with("1/")).cloned().collect();
        assert_eq!(catalogue.keys("1/").unwrap(), under);
        if step % 40 == 0 {
            assert_eq!(everything(&open(&copy_of(&directory)).unwrap()), committed);
        }
    }
}

#[test]
fn a_flush_that_fails_keeps_its_notes_for_the_next() {
    let directory = TempDir::new().unwrap();
    let (catalogue, disk) = nearly_full(&directory, 0);
    catalogue.note(putting("kept", 1));
    assert!(catalogue.commit(large()).wait_blocking().is_err());
    disk.set_room(usize::MAX);
    catalogue.flush().wait_blocking().unwrap();
    drop(catalogue);
    assert_eq!(everything(&open_on(Arc::new(disk), &directory).unwrap()), [("kept".into(), 1)].into());
}

#[test]
fn notes_do_not_pile_up_in_memory() {
    let directory = TempDir::new().unwrap();
    let catalogue = open(&directory).unwrap();
    (0..MAX_NOTES).for_each(|key| catalogue.note(putting(&key.to_string(), 0)));
    // It finishes what is due, and nothing else.
    drop(catalogue);
    assert_eq!(everything(&open(&directory).unwrap()).len(), MAX_NOTES);
}

#[test]
fn a_kill_while_the_file_is_first_made_is_not_damage() {
    let directory = TempDir::new().unwrap();
    fs::create_dir(directory.path().join("catalogue")).unwrap();
    fs::write(file_in(&directory).with_extension("new"), [0; 5000]).unwrap();
    assert_eq!(everything(&open(&directory).unwrap()), BTreeMap::new());
}

#[test]
fn damage_to_the_last_commit_before_a_kill_is_not_taken_for_an_unfinished_one() {
    let directory = TempDir::new().unwrap();
    let catalogue = open(&directory).unwrap();
    catalogue.commit(putting("the last key", 1)).wait_blocking().unwrap();
    let killed = copy_of(&directory);
    let mut bytes = fs::read(file_in(&killed)).unwrap();
    let at = memchr::memmem::find(&bytes, b"the last key").unwrap();
    bytes[at] ^= 1;
    fs::write(file_in(&killed), bytes).unwrap();
    assert!(open(&killed).is_err());
}

#[test]
fn the_reserve_goes_only_to_what_frees_room_and_comes_back_before_any_event() {
    let directory = TempDir::new().unwrap();
    let (catalogue, disk) = nearly_full(&directory, 0);
    assert!(catalogue.commit(large()).wait_blocking().is_err());
    catalogue.require_reserve().unwrap();
    catalogue.commit_to_free(large()).wait_blocking().unwrap();
    catalogue.keep_reserve();
    assert!(catalogue.require_reserve().is_err());
    disk.set_room(2 << 20);
    catalogue.keep_reserve();
    catalogue.require_reserve().unwrap();
}

#[test]
fn a_damaged_file_is_refused_by_name_or_is_read_whole() {
    let (directory, mut rng) = (TempDir::new().unwrap(), StdRng::seed_from_u64(2));
    let catalogue = open(&directory).unwrap();
    (0..300).for_each(|key| catalogue.note(putting(&format!("{key:0>100}"), key)));
    catalogue.flush().wait_blocking().unwrap();
    let expected = everything(&catalogue);
    drop(catalogue);

    let whole = fs::read(file_in(&directory)).unwrap();
    let in_use: Vec<_> = (0..whole.len()).filter(|at| whole[*at] != 0).collect();
    let cut = [0, 1, 100, 4096, whole.len() / 2, whole.len() - 1].map(|length| whole[..length].to_vec());
    let places = (0..320).step_by(4).chain((0..100).map(|_| in_use[rng.random_range(0..in_use.len())]));
    let flipped = places.map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 0xff;
        bytes
    });
    let mut refused = 0;
    for bytes in cut.into_iter().chain(flipped) {
        fs::write(file_in(&directory), bytes).unwrap();
        match open(&directory) {
            Ok(catalogue) => assert_eq!(everything(&catalogue), expected),
            Err(error) => {
                assert!(error.to_string().contains("catalogue"), "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 100, "{refused}");
}
