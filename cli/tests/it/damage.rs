//! A damaged data directory, and `hubsim data`.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::process::{Ran, Serving, hubsim, run};

/// The hubs `a` and `b`, each with the events `event-0` to `event-4`, after a clean stop.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        let mut serving = site.serve();
        for (hub, number) in ["a", "b"].into_iter().flat_map(|hub| (0..5).map(move |number| (hub, number))) {
            serving.says(&format!("send {hub} event-{number}"));
        }
        serving.terminate();
        site
    }

    fn serve(&self) -> Serving {
        Serving::by(hubsim().args(["--hub", "a:1;b:1", "--data"]).arg(self.0.path()))
    }

    fn data(&self, command: &str) -> Ran {
        run(hubsim().args(["data", command]).arg(self.0.path()))
    }

    fn chunk(&self) -> PathBuf {
        self.0.path().join("chunks/1/0/0000000000.chunk")
    }

    fn spoil(&self, text: &str) {
        let mut bytes = fs::read(self.chunk()).unwrap();
        let at = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
        bytes[at] ^= 1;
        fs::write(self.chunk(), bytes).unwrap();
    }
}

fn numbers(serving: &Serving, hub: &str) -> Vec<u64> {
    let number =
        |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["sequence"].as_u64().unwrap();
    serving.says(&format!("tail {hub} --no-follow --json")).lines().map(number).collect()
}

#[test]
fn damage_stops_a_reader_of_its_partition_at_once_and_a_repair_keeps_the_rest() {
    let site = Site::new();
    assert_eq!(site.data("check").out, "Read 2 partitions. Nothing needs repair.\n");
    site.spoil("event-2");
    let mut serving = site.serve();
    let ran = serving.run("tail a --no-follow");
    assert!(ran.status == 1 && ran.err.contains("hubsim data check"), "{ran:?}");
    assert_eq!(serving.says("journal --json").matches("\"attached\"").count(), 1, "it is not tried again");
    assert_eq!(numbers(&serving, "b"), [0, 1, 2, 3, 4]);
    assert!(site.data("check").err.contains("in use"));
    serving.terminate();

    let before = fs::read(site.chunk()).unwrap();
    let ran = site.data("check");
    assert!(ran.status == 1 && ran.out.contains("Partition 0 of 'a'") && !ran.out.contains("'b'"), "{ran:?}");
    assert_eq!(fs::read(site.chunk()).unwrap(), before);
    assert_eq!(site.data("repair").status, 0);
    let ran = site.data("check");
    assert!(ran.status == 0 && ran.out.contains("written off before"), "{ran:?}");
    assert_eq!(numbers(&site.serve(), "a"), [0, 1, 3, 4]);
}

#[test]
fn the_numbers_of_a_chunk_that_is_gone_or_zeroed_are_never_given_again() {
    for zeroed in [false, true] {
        let site = Site::new();
        let length = fs::read(site.chunk()).unwrap().len();
        if zeroed { fs::write(site.chunk(), vec![0; length]) } else { fs::remove_file(site.chunk()) }
            .unwrap();
        let found: serde_json::Value =
            serde_json::from_str(&run(hubsim().args(["data", "check", "--json"]).arg(site.0.path())).out)
                .unwrap();
        assert_eq!(found["partitions"][0]["lost"][0]["events"], 5, "{found}");
        let mut serving = site.serve();
        serving.says("send a new");
        assert_eq!((numbers(&serving, "a"), numbers(&serving, "b").len()), (vec![5], 5));
        serving.terminate();
        assert!(serving.log().contains("0000000000.chunk is damaged"), "{}", serving.log());
    }
}

#[test]
#[cfg(unix)]
fn a_chunk_that_is_removed_or_replaced_while_it_is_open_loses_nothing() {
    for is_replaced in [false, true] {
        let site = Site::new();
        let (serving, older) = (site.serve(), fs::read(site.chunk()).unwrap());
        serving.says("send a opens-the-file");
        fs::remove_file(site.chunk()).unwrap();
        if is_replaced {
            fs::write(site.chunk(), older).unwrap();
        }
        serving.says("send a after");
        drop(serving);
        assert_eq!(numbers(&site.serve(), "a"), [0, 1, 2, 3, 4, 5, 6]);
    }
}

#[test]
fn a_directory_that_holds_no_data_is_refused_and_left_empty() {
    let site = Site(TempDir::new().unwrap());
    for command in ["check", "repair", "claim"] {
        assert_eq!(site.data(command).status, 1);
    }
    assert_eq!(fs::read_dir(site.0.path()).unwrap().count(), 0);
}
