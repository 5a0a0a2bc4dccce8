//! The emulator's memory, file descriptors and disk: sampled from outside, and judged for growth.

use std::fs::{File, Metadata};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::{HUB, Result, Stage, plan};

const BETWEEN_SAMPLES: Duration = Duration::from_secs(2);
/// In a shorter run the journal, which has a cap, is still filling when the calm is half over.
const SHORTEST_JUDGED: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy)]
pub struct Sample {
    at: Duration,
    /// In the order of `MEASURES`.
    values: [f64; 4],
}

struct Measure {
    name: &'static str,
    /// A kill frees memory and descriptors, so for those the two ends of the calm's second half are compared. A
    /// disk keeps what kills leave behind, so there the storm is compared with the end.
    survives_kills: bool,
    allowed_growth: f64,
}

const MEASURES: [Measure; 4] = [
    Measure { name: "memory (MB)", survives_kills: false, allowed_growth: 2.0 },
    Measure { name: "descriptors", survives_kills: false, allowed_growth: 6.0 },
    Measure { name: "data directory (MB)", survives_kills: true, allowed_growth: 3.0 },
    Measure { name: "storage accounts (MB)", survives_kills: true, allowed_growth: 5.0 },
];

/// Files that go while they are being listed are left out.
pub fn files(directory: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
    let entries = walkdir::WalkDir::new(directory).into_iter().flatten();
    let described = entries.filter_map(|entry| entry.metadata().ok().map(|file| (entry.into_path(), file)));
    described.filter(|(_, file)| file.is_file())
}

pub async fn watch(stage: Arc<Stage>, pid: watch::Receiver<Option<u32>>) -> Result<()> {
    let mut table = File::create(stage.directory.join("usage.csv"))?;
    writeln!(table, "seconds,{}", MEASURES.map(|measure| measure.name).join(","))?;
    let disk =
        |name| files(&stage.directory.join(name)).map(|(_, file)| file.len()).sum::<u64>() as f64 / 1e6;
    loop {
        tokio::time::sleep(BETWEEN_SAMPLES).await;
        let Some((bytes, open)) = pid.borrow().and_then(held_by) else { continue };
        let (at, values) = (stage.now(), [bytes as f64 / 1e6, open as f64, disk("data"), disk("tier")]);
        writeln!(table, "{},{}", at.as_secs(), values.map(|value| format!("{value:.1}")).join(","))?;
        stage.record.lock().usage.push(Sample { at, values });
    }
}

/// Bytes of its own memory, and descriptors. Mapped files are left out: the kernel drops their pages when it
/// likes, which would hide a leak.
fn held_by(pid: u32) -> Option<(u64, usize)> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = |name| {
        let rest = status.lines().find_map(|line| line.strip_prefix(name))?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    };
    let open = std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count();
    Some(((kib("RssAnon:")? + kib("VmSwap:")?) * 1024, open))
}

fn median(samples: &[Sample], measure: usize, window: &Range<Duration>) -> Option<f64> {
    let within = samples.iter().filter(|sample| window.contains(&sample.at));
    let mut values: Vec<f64> = within.map(|sample| sample.values[measure]).collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// Prints the medians, and returns the measures that grew.
pub fn judge(samples: &[Sample], length: Duration) -> Vec<String> {
    let (storm, sixth) = (plan::storm(length), (length - plan::storm(length)) / 6);
    let windows = [storm / 4..storm / 2, length - sixth * 3..length - sixth * 2, length - sixth..length];
    let titles =
        windows.clone().map(|window| format!("{}-{} s", window.start.as_secs(), window.end.as_secs()));
    println!("\n{:22}{:>14}{:>14}{:>14}{:>8}", "median", titles[0], titles[1], titles[2], "peak");
    let mut failures = Vec::new();
    for (index, Measure { name, survives_kills, allowed_growth }) in MEASURES.into_iter().enumerate() {
        let [Some(early), Some(settled), Some(last)] =
            windows.each_ref().map(|at| median(samples, index, at))
        else {
            failures.push(format!("{name}: there are too few samples"));
            continue;
        };
        let peak = samples.iter().map(|sample| sample.values[index]).fold(0.0, f64::max);
        println!("{name:22}{early:14.1}{settled:14.1}{last:14.1}{peak:8.1}");
        let from = if survives_kills { early.min(settled) } else { settled };
        if last > from + allowed_growth {
            failures.push(format!("{name} grew from {from:.1} to {last:.1}, by more than {allowed_growth}"));
        }
    }
    if length < SHORTEST_JUDGED {
        println!("This run is too short for flatness to be judged.");
        failures.clear();
    }
    failures
}

/// Purges the hub. Any object or chunk that then stays is one that the emulator has lost track of.
pub async fn leftovers(stage: &Stage) -> Result<Vec<String>> {
    let list = |name| files(&stage.directory.join(name)).map(|(path, _)| path);
    let left = || {
        let chunks =
            list("data/chunks").filter(|path| path.extension().is_some_and(|ending| ending == "chunk"));
        // Each partition may keep the chunk that it would write to next.
        list("tier").chain(chunks.skip(crate::PARTITIONS as usize)).collect::<Vec<_>>()
    };
    stage.admin.purge_hub(HUB).await?;
    stage.wait_for(async || Ok(left().is_empty())).await?;
    let left = left();
    let describe =
        |first: &PathBuf| format!("{} files outlived a purge, such as {}", left.len(), first.display());
    Ok(left.first().map(describe).into_iter().collect())
}

#[test]
fn a_slow_leak_of_any_measure_fails_and_warming_up_does_not() {
    let judged = |value: &dyn Fn(usize, f64) -> f64| {
        let sample = |second| Sample {
            at: Duration::from_secs(second),
            values: std::array::from_fn(|measure| value(measure, second as f64 / 60.0)),
        };
        judge(&(0..1800).map(sample).collect::<Vec<_>>(), Duration::from_secs(1800))
    };
    assert_eq!(judged(&|_, minutes| 20.0 * minutes.min(2.0) + minutes * 60.0 % 7.0 / 7.0), [""; 0]);
    for (leaky, measure) in MEASURES.iter().enumerate() {
        let failures = judged(&|index, minutes| if index == leaky { minutes * 1.1 } else { 30.0 });
        assert!(matches!(&failures[..], [only] if only.starts_with(measure.name)), "{failures:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn memory_that_a_process_fills_is_counted() {
    let filled = std::hint::black_box(vec![1_u8; 200 << 20]);
    assert!(held_by(std::process::id()).unwrap().0 > filled.len() as u64);
}
