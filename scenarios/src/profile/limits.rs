//! Refuses a profile that cannot work, before anything starts.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use super::spec::{COMMAND_VARIABLES, Command, Processor, Producer, Routing, Spec};
use crate::MAX_PARTITIONS;
use crate::application::check_variable;
use crate::toml_file::unknown;

/// Each reader keeps one bit for every event, to find the missing ones.
pub(super) const MAX_EVENTS: u64 = 1_000_000_000;
pub(super) const MAX_DEVICES: u64 = 100_000;
const MAX_PROCESSES: usize = 128;
/// Leaves room for an event's properties within the service's 1 MiB.
const MAX_BODY: usize = 1_000_000;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MINUTE: Duration = Duration::from_secs(60);

type Checked = Result<(), String>;

fn within<T: PartialOrd + Display>(key: impl Display, value: T, least: T, most: T) -> Checked {
    let fits = value >= least && value <= most;
    fits.then_some(()).ok_or_else(|| format!("`{key}` must be from {least} to {most}, not {value}"))
}

fn lasting(key: impl Display, value: Duration, least: Duration, most: Duration) -> Checked {
    let [value_text, least_text, most_text] = [value, least, most].map(humantime::format_duration);
    let fits = (least..=most).contains(&value);
    fits.then_some(())
        .ok_or_else(|| format!("`{key}` must be from {least_text} to {most_text}, not {value_text}"))
}

fn refuse_if(wrong: bool, why: impl Display) -> Checked {
    if wrong { Err(why.to_string()) } else { Ok(()) }
}

/// `cores` is how many this machine has.
pub(super) fn check(spec: &Spec, cores: usize) -> Checked {
    refuse_if(spec.version != 1, format!("this hubsim reads profiles of version 1, not {}", spec.version))?;
    refuse_if(
        spec.hubs.is_empty(),
        "there is no hub; add one, such as [hubs.telemetry] with `partitions = 4`",
    )?;
    within("the number of hubs", spec.hubs.len(), 1, 100)?;
    within("repeat", spec.repeat, 1, 100)?;
    lasting("duration", spec.duration, Duration::from_millis(100), DAY)?;
    lasting("patience", spec.patience, Duration::from_millis(100), DAY)?;
    lasting("round_trip", spec.round_trip, Duration::ZERO, Duration::from_secs(2))?;
    spec.throughput_units.map_or(Ok(()), |units| within("throughput_units", units, 1, 40))?;
    check_cores("cores", spec.cores, cores)?;
    check_names(spec)?;
    for (name, hub) in &spec.hubs {
        within(format!("hubs.{name}.partitions"), hub.partitions, 1, MAX_PARTITIONS)?;
    }
    let processes = spec.producers.values().map(|producer| producer.processes as f64).sum::<f64>()
        + spec.processors.values().map(|processor| processor.instances as f64).sum::<f64>();
    for (name, producer) in &spec.producers {
        check_producer(spec, &format!("producers.{name}"), producer)?;
    }
    for (name, processor) in &spec.processors {
        check_processor(spec, &format!("processors.{name}"), processor, spec.cores.unwrap_or(cores))?;
    }
    refuse_if(
        processes > MAX_PROCESSES as f64,
        format!("it needs {processes} processes, and the limit is {MAX_PROCESSES}"),
    )?;
    spec.paths().map_err(|hub| format!("the same events would reach the hub `{hub}` twice, or in a loop"))?;
    check_replication(spec)?;
    if let Some(deadline) = spec.deadline {
        lasting("deadline.within", deadline.within, Duration::from_millis(1), 365 * DAY)?;
    }
    let limits = spec.thresholds;
    let numbers = [
        limits.min_ingress,
        limits.min_egress,
        limits.min_events_per_cpu_second,
        limits.max_backlog,
        limits.max_skew,
        limits.max_repeated,
    ];
    let bad = numbers.into_iter().flatten().find(|number| !number.is_finite() || *number < 0.0);
    bad.map_or(Ok(()), |number| Err(format!("a threshold must be a number from 0 up, not {number}")))
}

fn check_cores(key: impl Display, asked: Option<usize>, available: usize) -> Checked {
    let Some(asked) = asked else { return Ok(()) };
    refuse_if(!cfg!(target_os = "linux"), format!("`{key}` can only be set on Linux"))?;
    within(key, asked, 1, available).map_err(|why| format!("{why}: only {available} can be had here"))
}

/// Names become parts of dotted keys, addresses and blob names.
fn check_names(spec: &Spec) -> Checked {
    let endpoints = spec.processors.values().flat_map(|processor| processor.endpoints.keys());
    for name in spec.hubs.keys().chain(spec.producers.keys()).chain(spec.processors.keys()).chain(endpoints) {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        refuse_if(
            !plain || !(1..=50).contains(&name.len()),
            format!("the name `{name:.60}` must be 1 to 50 letters, digits, hyphens or underscores"),
        )?;
    }
    let mut seen = BTreeSet::new();
    for hub in spec.hubs.keys().map(|key| spec.hub_name(key)) {
        refuse_if(!seen.insert(hub.to_lowercase()), format!("two hubs are called `{hub}`"))?;
    }
    let mut seen = BTreeSet::new();
    for (name, processor) in &spec.processors {
        let (hub, group) = (spec.hub_of(&processor.hub), processor.group.as_ref().unwrap_or(name));
        refuse_if(
            !seen.insert((hub, group.to_lowercase())),
            format!("two processors read `{hub}` as the group `{group}`; use `instances` to share one group"),
        )?;
    }
    Ok(())
}

fn check_hub(spec: &Spec, key: &str, hub: &str) -> Checked {
    refuse_if(hub.is_empty(), format!("`{key}` needs a `hub`, since there are several"))?;
    let known: Vec<_> = spec.hubs.keys().map(String::as_str).collect();
    refuse_if(!known.contains(&hub), format!("`{key}`: {}", unknown("hub", hub, &known)))
}

fn check_producer(spec: &Spec, key: &str, producer: &Producer) -> Checked {
    check_hub(spec, key, spec.hub_of(&producer.hub))?;
    within(format!("{key}.devices"), producer.devices, 1, MAX_DEVICES)?;
    within(format!("{key}.rate"), producer.rate, 0.0, 1e7)?;
    within(format!("{key}.batch"), producer.batch, 1, 10_000)?;
    within(format!("{key}.processes"), producer.processes, 1, producer.devices)?;
    refuse_if(
        producer.rate > 0.0 && producer.events > 0,
        format!("`{key}` takes `rate` or `events`, not both"),
    )?;
    let events = producer.backlog.saturating_add(producer.live_events(spec.duration));
    refuse_if(events == 0, format!("`{key}` sends nothing; give it a `rate`, `events` or a `backlog`"))?;
    refuse_if(events > MAX_EVENTS, format!("`{key}` would send {events} events; the limit is {MAX_EVENTS}"))?;
    within(format!("the length of {key}.sizes"), producer.sizes.len(), 1, 100)?;
    for (size, _) in producer.mix() {
        within(format!("{key}.sizes"), size, 0, MAX_BODY)?;
    }
    let weights = &producer.weights;
    refuse_if(
        !weights.is_empty() && (weights.len() != producer.sizes.len() || weights.iter().all(|w| *w == 0)),
        format!("`{key}.weights` needs one number for each of `sizes`, and not all 0"),
    )?;
    refuse_if(
        producer.route == Routing::SourceKey,
        format!("`{key}.route` cannot be `source-key`, which is for forwarding"),
    )
}

fn check_processor(spec: &Spec, key: &str, processor: &Processor, cores: usize) -> Checked {
    let hub = spec.hub_of(&processor.hub);
    check_hub(spec, key, hub)?;
    within(format!("{key}.instances"), processor.instances, 1, spec.hubs[hub].partitions as usize)
        .map_err(|why| format!("{why}: each needs a partition of its own"))?;
    check_cores(format!("{key}.cores"), processor.cores, cores)?;
    within(format!("{key}.batch"), processor.batch, 1, 50_000)?;
    within(format!("{key}.prefetch"), processor.prefetch, 1, 50_000)?;
    for (name, value) in
        [("batch_wait", processor.batch_wait), ("work", processor.work), ("wait", processor.wait)]
    {
        lasting(format!("{key}.{name}"), value, Duration::ZERO, MINUTE)?;
    }
    for target in processor.forward.keys() {
        check_hub(spec, &format!("{key}.forward"), target)?;
    }
    within(format!("the number of {key}.endpoints"), processor.endpoints.len(), 0, 100)?;
    for (name, endpoint) in &processor.endpoints {
        let key = format!("{key}.endpoints.{name}");
        within(format!("{key}.count"), endpoint.count, 1, 100)?;
        within(format!("{key}.parallelism"), endpoint.parallelism, 1, 100_000)?;
        within(format!("{key}.batch"), endpoint.batch, 1, 50_000)?;
        lasting(format!("{key}.latency"), endpoint.latency, Duration::ZERO, MINUTE)?;
    }
    let Some(command) = &processor.command else {
        refuse_if(processor.container.is_some(), format!("`{key}.container` is only for a `command`"))?;
        return refuse_if(!processor.env.is_empty(), format!("`{key}.env` is only for a `command`"));
    };
    for (name, value) in &processor.env {
        check_variable(name, value, COMMAND_VARIABLES).map_err(|why| format!("`{key}.env`: {why}"))?;
    }
    let empty = match command {
        Command::Line(line) => line.trim().is_empty(),
        Command::Words(words) => words.is_empty(),
    };
    refuse_if(empty, format!("`{key}.command` is empty"))?;
    let outputs = processor.forward.len() + processor.endpoints.len();
    let simulated = outputs > 0 || processor.work + processor.wait > Duration::ZERO;
    refuse_if(
        simulated,
        format!("`{key}` has a `command`, so it takes no `work`, `wait`, `forward` or `endpoints`"),
    )
}

fn check_replication(spec: &Spec) -> Checked {
    if let Some(replication) = spec.replication {
        lasting("replication.delay", replication.delay, Duration::ZERO, Duration::from_secs(20))?;
    }
    refuse_if(
        spec.failover.is_some_and(|failover| failover.at >= spec.paced_duration()),
        "`failover.at` must fall within the `duration` of a producer that has a `rate`",
    )
}

/// A processor that no event reaches would pass every check.
pub(super) fn check_traffic(spec: &Spec) -> Checked {
    refuse_if(
        spec.producers.is_empty(),
        "there is no producer; add one, such as [producers.devices] with `rate = 3`",
    )?;
    for (name, processor) in &spec.processors {
        let hub = spec.hub_of(&processor.hub);
        refuse_if(
            spec.paths_to(hub).is_empty(),
            format!("`processors.{name}` reads `{hub}`, which nothing sends to"),
        )?;
    }
    Ok(())
}

/// What only the run's own emulator can do.
pub(super) fn check_remote(spec: &Spec) -> Checked {
    let ours = [
        ("throughput_units", spec.throughput_units.is_some()),
        ("replication", spec.replication.is_some()),
        ("failover", spec.failover.is_some()),
        ("command", spec.processors.values().any(|processor| processor.command.is_some())),
    ];
    ours.iter().try_for_each(|(key, used)| {
        refuse_if(*used, format!("`{key}` needs the profile's own emulator, so not a connection string"))
    })
}

pub(super) fn check_disk(spec: &Spec, free: u64) -> Checked {
    /// Headers, properties and index entries of one stored event, generously.
    const OVERHEAD: f64 = 400.0;
    let (events, bytes) = spec.volume();
    let needed = bytes + events * OVERHEAD;
    refuse_if(
        needed > free as f64,
        format!(
            "a run would store about {:.1} GB, and {} has {:.1} GB free",
            needed / 1e9,
            std::env::temp_dir().display(),
            free as f64 / 1e9
        ),
    )
}
