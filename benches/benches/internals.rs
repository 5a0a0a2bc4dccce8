//! The codec, the store and the partition hash, each by itself.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use hubsim_benches::load::payload;
use hubsim_benches::{BATCH_EVENTS, EVENT_BYTES};
use hubsim_emulator::PartitionHash;
use hubsim_emulator::internals::{Partition, Transfer};

/// Appends to one partition before it is replaced, so that the disk is not filled.
const APPENDS: u64 = 1000;

fn transfer(events: u64) -> Transfer {
    let (format, payload) = payload(EVENT_BYTES, events);
    Transfer::new(payload, format)
}

fn codec(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("codec");
    for events in [1, BATCH_EVENTS] {
        let (mut transfer, mut out) = (transfer(events), Vec::new());
        group.throughput(Throughput::Elements(events));
        group.bench_function(format!("parse/{events}"), |timer| {
            timer.iter(|| black_box(&mut transfer).parse())
        });
        let mut partition = Partition::temporary();
        partition.append(&transfer);
        assert_eq!(partition.read(), events);
        partition.deliver(&mut out);
        assert!(out.len() > EVENT_BYTES * events as usize);
        group.bench_function(format!("deliver/{events}"), |timer| {
            timer.iter(|| partition.deliver(black_box(&mut out)))
        });
    }
}

fn store(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("store");
    for events in [1, BATCH_EVENTS] {
        let transfer = transfer(events);
        let filled = |appends: u64| {
            let (mut partition, started) = (Partition::temporary(), Instant::now());
            (0..appends).for_each(|_| partition.append(&transfer));
            (started.elapsed(), partition)
        };
        group.throughput(Throughput::Elements(events));
        group.bench_function(format!("append/{events}"), |timer| {
            timer.iter_custom(|appends| {
                let rounds = (0..appends).step_by(APPENDS as usize).map(|done| APPENDS.min(appends - done));
                rounds.map(|appends| filled(appends).0).sum()
            });
        });
        let (_, mut partition) = filled(APPENDS);
        group.throughput(Throughput::Elements(events * APPENDS));
        group.bench_function(format!("read/{events}"), |timer| {
            timer.iter(|| assert_eq!(partition.read(), events * APPENDS))
        });
    }
}

fn hash(criterion: &mut Criterion) {
    let keys: Vec<_> = (0..1000).map(|device| format!("device-{device}")).collect();
    let mut group = criterion.benchmark_group("hash");
    group.throughput(Throughput::Elements(keys.len() as u64));
    for (name, rule) in [("current", PartitionHash::Current), ("classic", PartitionHash::Classic)] {
        group.bench_function(name, |timer| {
            timer.iter(|| keys.iter().map(|key| rule.partition(black_box(key), 32)).sum::<u32>())
        });
    }
}

fn main() {
    let brief = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2));
    let mut criterion = brief.sample_size(30).configure_from_args();
    for group in [codec, store, hash] {
        group(&mut criterion);
    }
    criterion.final_summary();
}
