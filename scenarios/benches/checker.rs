//! The checker's time and memory as a history grows. Each size runs in a process of its own, for its peak memory.

use std::process::Command;
use std::time::Instant;

use hubsim_scenarios::Evidence;
use hubsim_scenarios::internals::{Attach, Fact, History, Span, Track, check};

const PARTITIONS: u32 = 32;
const BATCH: u64 = 100;

/// Far more broken than a real run: the consumer's record has a fact for each event, and in every batch it drops
/// one event and handles another twice.
fn history(events: u64) -> History {
    let track = |partition| Track { life: 0, partition };
    let attach =
        |partition| Fact::Attached(Box::new(Attach { track: track(partition), ..Attach::default() }));
    let mut history: History = (0..PARTITIONS).map(attach).collect();
    for batch in 0..events / BATCH {
        let (track, first) = (track(batch as u32 % PARTITIONS), batch / u64::from(PARTITIONS) * BATCH);
        let span = Span { track, segment: 0, first, last: first + BATCH - 1 };
        history.record(Fact::Stored(span));
        history.record(Fact::Acknowledged(span));
        for number in (span.first + 1..=span.last).chain([span.last]) {
            history.record(Fact::Processed {
                instance: 0,
                span: Span::one(track, (0, number)),
                key: Some(0),
            });
        }
    }
    history
}

fn measure(events: u64) {
    let began = Instant::now();
    let counts = check(&history(events), Evidence::Processed).counts;
    let seconds = began.elapsed().as_secs_f64();
    assert_eq!(
        (counts.acknowledged, counts.skipped, counts.repeated),
        (events, events / BATCH, events / BATCH)
    );
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    let bytes = peak.map_or(f64::NAN, |kibibytes: f64| kibibytes * 1024.0);
    let events = events as f64;
    println!("{events:>10} {seconds:>8.2} {:>9.0} {:>12.0}", seconds * 1e9 / events, bytes / events);
}

fn main() -> std::io::Result<()> {
    if let Some(events) = std::env::args().nth(1).and_then(|events| events.parse().ok()) {
        measure(events);
        return Ok(());
    }
    println!("    events  seconds  ns/event  bytes/event");
    for events in ["100000", "1000000", "10000000"] {
        assert!(Command::new(std::env::current_exe()?).arg(events).status()?.success());
    }
    Ok(())
}
