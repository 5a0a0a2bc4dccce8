use std::fs;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::*;

fn open(directory: &TempDir) -> Result<Catalogue, StoreError> {
    Catalogue::open(directory.path().join("catalogue"), true)
}

fn putting(key: &str, value: u32) -> Change {
    let mut change = Change::default();
    change.put(key, &value);
    change
}

fn everything(catalogue: &Catalogue) -> BTreeMap<String, u32> {
    catalogue.scan("").unwrap().into_iter().collect()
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
            catalogue.commit(change).unwrap();
            committed = current.clone();
        } else {
            catalogue.note(change).unwrap();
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
    let catalogue = open(&directory).unwrap();
    catalogue.note(putting("kept", 1)).unwrap();
    let refused = catalogue.write(&putting("refused", 2), |_, _| Err(redb::Error::PreviousIo));
    assert!(refused.is_err());
    catalogue.flush().unwrap();
    assert_eq!(everything(&open(&copy_of(&directory)).unwrap()), [("kept".into(), 1)].into());
}

#[test]
fn notes_do_not_pile_up_in_memory() {
    let directory = TempDir::new().unwrap();
    let catalogue = open(&directory).unwrap();
    (0..=MAX_NOTES).for_each(|key| catalogue.note(putting(&key.to_string(), 0)).unwrap());
    assert_eq!(everything(&open(&copy_of(&directory)).unwrap()).len(), MAX_NOTES + 1);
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
    catalogue.commit(putting("the last key", 1)).unwrap();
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
    let (catalogue, reserve) = (open(&directory).unwrap(), directory.path().join("catalogue.reserve"));
    catalogue.keep_reserve();
    let needing_the_room = || {
        let full =
            |_: &RecordFile, _: &[&Change]| Err(std::io::Error::from(std::io::ErrorKind::StorageFull).into());
        catalogue.write(&putting("key", 1), if reserve.exists() { full } else { RecordFile::write })
    };
    assert!(needing_the_room().is_err() && reserve.exists());
    catalogue.even_if_full(needing_the_room).unwrap();
    assert!(!reserve.exists());
    catalogue.require_reserve().unwrap();
    assert!(reserve.exists());
}

#[test]
fn a_damaged_file_is_refused_by_name_or_is_read_whole() {
    let (directory, mut rng) = (TempDir::new().unwrap(), StdRng::seed_from_u64(2));
    let catalogue = open(&directory).unwrap();
    (0..300).for_each(|key| catalogue.note(putting(&format!("{key:0>100}"), key)).unwrap());
    catalogue.flush().unwrap();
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
        match Catalogue::open(directory.path().join("catalogue"), false) {
            Ok(catalogue) => assert_eq!(everything(&catalogue), expected),
            Err(error) => {
                assert!(error.to_string().contains("catalogue"), "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 100, "{refused}");
}
