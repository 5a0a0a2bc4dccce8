//! The README and docs/, held to the product: their commands run, their example files load, and their links lead
//! somewhere.
//!
//! Each block runs in order, against an emulator of its own that has the hubs `eh1` and `orders`, or the one that the
//! block starts. A comment on the line before a block, which readers do not see, changes that:
//!
//! | `<!-- test: … -->` | |
//! |---|---|
//! | `parse` | Its commands need something that a test lacks, so only their arguments are checked |
//! | `exit 1` | They end with this status |
//! | `serve FLAGS` | They need an emulator started with these flags |
//! | `file NAME` | The block is a file that later ones on the page use |
#![cfg(unix)]

mod commands;
mod links;
mod page;

use std::path::Path;

use page::Page;

/// Every complaint about a page, each with its place.
fn check(path: &Path) -> Vec<String> {
    let page = Page::read(path);
    let complaints = links::check(path, &page).into_iter().chain(commands::check(&page));
    let name = path.file_name().unwrap().display();
    complaints.map(|(line, why)| format!("{name}:{line}: {why}")).collect()
}

#[test]
fn the_manual_is_true() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut pages: Vec<_> = files.filter(|path| path.extension().is_some_and(|end| end == "md")).collect();
    assert!(pages.len() > 10);
    pages.push(root.join("README.md"));
    let complaints: Vec<String> = std::thread::scope(|scope| {
        let share =
            |pages: &[std::path::PathBuf]| pages.iter().flat_map(|path| check(path)).collect::<Vec<_>>();
        let threads: Vec<_> =
            pages.chunks(pages.len() / 4).map(|pages| scope.spawn(move || share(pages))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn each_kind_of_planted_mistake_is_caught_and_its_sound_twin_is_not() {
    let config = "```json\n{\"UserConfig\": {\"NamespaceConfig\": [{\"Entities\": []}]}}\n```";
    let profile = "```toml\n[hubs.a]\npartitions = 2\n[producers.b]\nevents = 5\n```";
    // A sound page, what is replaced to spoil it, and what the complaint says.
    let cases = [
        ("```sh\nhubsim send eh1 hi --key a\n```", ["--key", "--kee"], "--kee"),
        ("```sh\nhubsim send eh1 hi\n```", ["eh1", "eh2"], "exited with 1"),
        ("```sh\nhubsim --hub a:1\nhubsim hub show a\n```", ["show a", "show eh1"], "exited with 1"),
        ("```console\n$ seq 3 | hubsim send eh1\nSent 3 events …\n```", ["3 events", "4 events"], "4 events"),
        ("<!-- test: exit 1 -->\n```sh\nhubsim hub show x\n```", ["show x", "show eh1"], "exited with 0"),
        ("<!-- test: parse -->\n```sh\nhubsim geo failover --to x\n```", [" --to x", ""], "--to"),
        ("<!-- test: parse -->\n```sh\nhubsim health\n```", ["parse", "prase"], "prase"),
        ("```sh\nhubsim drill run upgrade \\\n  --seed 2 -- python app.py\n```", ["2", "two"], "two"),
        ("```yaml\n- run: hubsim drill run upgrade --report out\n```", ["--report", "--out"], "--out"),
        ("Use `hubsim hub update NAME --partitions N`.", ["update", "change"], "change"),
        ("| Flag |\n|---|\n| `--fsync` |", ["fsync", "flush"], "--flush"),
        ("```toml\nsteps = [{ start = \"new\" }, { send = 1 }]\n```", ["send", "sned"], "sned"),
        (profile, ["events", "evnets"], "evnets"),
        (config, ["Entities", "Entitys"], "Entitys"),
        ("[here](page.md)", ["page.md", "gone.md"], "gone.md"),
        ("# A `b`, c\n[here](page.md#a-b-c)", ["#a-b-c", "#a-b"], "#a-b"),
    ];
    let directory = tempfile::tempdir().unwrap();
    let complaints = |text: &str| {
        let path = directory.path().join("page.md");
        std::fs::write(&path, text).unwrap();
        check(&path).join("\n")
    };
    for (sound, [right, wrong], expected) in cases {
        assert_eq!(complaints(sound), "", "{sound}");
        let found = complaints(&sound.replace(right, wrong));
        assert!(found.contains(expected), "{wrong:?} in {sound}: {found}");
    }
}
