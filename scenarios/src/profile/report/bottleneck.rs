//! Which part held a run back, and by what. It looks upstream first, since a late send makes every reader late.

use super::judge::Machine;
use super::metrics::number;
use super::results::{Bottleneck, EMULATOR, NETWORK, ProcessorResult, ProducerResult, Run, processor_part};
use crate::profile::spec::Spec;
use crate::profile::worker::protocol::Activity;

const GENERATOR: &str = "load generator";
/// A thread, or the machine, that has work for this share of the time has none to spare.
const FLAT_OUT: f64 = 0.8;
/// Beyond any ordinary wait for a timer or a core.
const LATE_MS: f64 = 100.0;
/// A wait this long means that a queue has built up.
const QUEUED_MS: f64 = 500.0;
/// What one throughput unit lets out in a second.
const UNIT_EGRESS: (f64, f64) = (4096.0, 2_097_152.0);

fn named(part: impl Into<String>, limit: &str, evidence: String) -> Bottleneck {
    Bottleneck { part: part.into(), limit: limit.into(), evidence }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn is_held(producer: &ProducerResult) -> bool {
    producer.unsent > 0 || producer.send_delay_p99_ms > QUEUED_MS
}

/// Set if the load that the profile describes was not offered, through the generator's own fault.
pub(super) fn generator_behind(run: &Run) -> Option<Bottleneck> {
    let late = run.producers.iter().filter(|producer| producer.offered > 0.0).find(|producer| {
        producer.own_delay_p99_ms > LATE_MS || (is_held(producer) && producer.busy > FLAT_OUT)
    })?;
    let evidence = format!(
        "the load generator fell behind: `{}` sent up to {} ms late and was busy {} of the time, so the figures \
         say little about the processors; lower its `rate`, raise its `processes`, or free the machine",
        late.name,
        number(late.send_delay_p99_ms.max(late.own_delay_p99_ms)),
        percent(late.busy)
    );
    Some(named(GENERATOR, "cpu", evidence))
}

pub(super) fn find(spec: &Spec, run: &Run, machine: Machine) -> Option<Bottleneck> {
    let paced = run.producers.iter().find(|producer| producer.offered > 0.0 && is_held(producer));
    let flat = run
        .producers
        .iter()
        .find(|producer| producer.offered == 0.0 && producer.acknowledged + producer.unsent > 0);
    generator_behind(run)
        .or_else(|| paced.map(|producer| of_sends(spec, run, producer, machine)))
        .or_else(|| laggard(spec, run).map(|processor| of_processor(spec, run, processor, machine)))
        .or_else(|| flat.map(|producer| of_sends(spec, run, producer, machine)))
}

fn service(spec: &Spec, machine: Machine) -> &'static str {
    match spec.throughput_units {
        Some(_) => "throughput units",
        None if machine.ours => EMULATOR,
        None => "namespace",
    }
}

fn of_sends(spec: &Spec, run: &Run, producer: &ProducerResult, machine: Machine) -> Bottleneck {
    let (name, emulator) = (&producer.name, run.cpu_of(EMULATOR) / producer.seconds.max(1e-3));
    let late = format!("sends of `{name}` waited up to {} ms", number(producer.send_delay_p99_ms));
    if spec.failover.is_some() && spec.throughput_units.is_none() {
        named("failover", "outage", format!("{late} around the failover"))
    } else if producer.throttled > 0 {
        named(
            service(spec, machine),
            "ingress",
            format!("{} sends of `{name}` were refused as busy", number(producer.throttled as f64)),
        )
    } else if emulator > FLAT_OUT && emulator > producer.busy {
        named(EMULATOR, "cpu", format!("it used {} cores while `{name}` waited for it", number(emulator)))
    } else if producer.busy > FLAT_OUT {
        named(
            GENERATOR,
            "cpu",
            format!(
                "`{name}` was busy {} of the time, so the namespace could take more",
                percent(producer.busy)
            ),
        )
    } else {
        let sync = spec
            .replication
            .is_some_and(|replication| replication.sync && replication.delay > spec.round_trip);
        let part = if sync {
            "replication"
        } else if machine.ours {
            NETWORK
        } else {
            "namespace"
        };
        let advice = "with one send in flight on each route; raise its `batch`, or its `devices`";
        named(part, "round-trip", format!("`{name}` mostly waited for acknowledgements, {advice}"))
    }
}

/// The processor that ended furthest behind what fed it, among those that did not keep up.
fn laggard<'a>(spec: &Spec, run: &'a Run) -> Option<&'a ProcessorResult> {
    let sent = run.producers.iter().map(|producer| producer.seconds).fold(0.0, f64::max);
    let acknowledged = |percentile: &str| {
        run.producers
            .iter()
            .filter_map(|producer| producer.latency_ms.get(percentile).copied())
            .fold(0.0, f64::max)
    };
    let lag = |processor: &ProcessorResult| {
        let feeds = |forwarder: &&ProcessorResult| {
            spec.processors[&forwarder.name].forward.keys().any(|hub| spec.hub_name(hub) == processor.hub)
        };
        processor.seconds
            - run.processors.iter().filter(feeds).map(|forwarder| forwarder.seconds).fold(sent, f64::max)
    };
    let behind = |processor: &&ProcessorResult| {
        let limits = [("p50", spec.thresholds.max_latency_p50), ("p99", spec.thresholds.max_latency_p99)];
        let over_its_limit = limits.into_iter().any(|(percentile, limit)| {
            let both = processor.latency_ms.get(percentile).zip(limit);
            both.is_some_and(|(ms, limit)| {
                *ms > limit.as_secs_f64() * 1e3 && *ms > 2.0 * acknowledged(percentile)
            })
        });
        processor.backlog > 0 || !processor.finished || lag(processor) * 1e3 > QUEUED_MS || over_its_limit
    };
    // Those that did not finish all have the same lag.
    let rank = |processor: &ProcessorResult| (processor.check.unread, (lag(processor) * 1e3) as i64);
    run.processors.iter().filter(behind).max_by_key(|processor| rank(processor))
}

pub(super) fn of_processor(
    spec: &Spec,
    run: &Run,
    processor: &ProcessorResult,
    machine: Machine,
) -> Bottleneck {
    let (part, settings) = (processor_part(&processor.name), &spec.processors[&processor.name]);
    let seconds = processor.seconds.max(1e-3);
    let cores = run.cpu_of(&part) / seconds;
    let share = |activity: Activity| processor.time.get(&activity).copied().unwrap_or(0.0);
    let spent = |activity: Activity, doing: &str| {
        format!("its partitions spent {} of their time {doing}", percent(share(activity)))
    };
    let most = processor.time.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(activity, _)| activity.clone());
    let machine_use = run.parts.iter().map(|part| part.cpu_seconds).sum::<f64>()
        / run.seconds.max(1e-3)
        / machine.cores as f64;
    let by_cpu = || {
        if run.cpu_of(EMULATOR)
            > run.processors.iter().map(|each| run.cpu_of(&processor_part(&each.name))).sum()
        {
            return named(EMULATOR, "cpu", "it used more CPU than all the processors together".into());
        }
        named(
            &part,
            "cpu",
            format!(
                "it used {} cores, and the run {} of the machine's {}",
                number(cores),
                percent(machine_use),
                machine.cores
            ),
        )
    };
    let size = spec.producers.values().map(|producer| producer.mean_size()).fold(0.0, f64::max);
    let egress = run.metrics.get("egress").copied().unwrap_or(0.0);
    let egress_limit = spec
        .throughput_units
        .map(|units| f64::from(units) * UNIT_EGRESS.0.min(UNIT_EGRESS.1 / size.max(1.0)));
    let at_egress_limit = egress_limit.is_some_and(|limit| egress > 0.6 * limit);
    let allowed = spec.cores.unwrap_or(machine.cores) as f64;
    let flat_out = match settings.command {
        Some(_) => cores > FLAT_OUT * allowed.min(processor.instances as f64),
        None => processor.busy_threads > FLAT_OUT * processor.threads as f64,
    };
    match most {
        Some(Activity::Waiting) => named(&part, "wait", spent(Activity::Waiting, "in `wait`")),
        _ if processor.throttled > 0 && spec.failover.is_none() => named(
            service(spec, machine),
            "ingress",
            format!(
                "{} of the sends that `{}` forwarded were refused as busy",
                processor.throttled, processor.name
            ),
        ),
        Some(Activity::Receiving) | None if at_egress_limit => named(
            service(spec, machine),
            "egress",
            format!("{} events/s is about all that they let out", number(egress)),
        ),
        _ if flat_out || machine_use > FLAT_OUT => by_cpu(),
        Some(Activity::Working) => named(&part, "cpu", spent(Activity::Working, "in `work`")),
        Some(Activity::CallingEndpoints) => {
            let each = run
                .hubs
                .iter()
                .find(|hub| hub.name == processor.hub)
                .map_or(0, |hub| hub.partitions.len().div_ceil(processor.instances));
            let queued = settings.endpoints.values().any(|endpoint| endpoint.parallelism < each);
            let (limit, advice) =
                if queued { ("parallelism", "`parallelism`") } else { ("endpoint-latency", "`batch`") };
            named(&part, limit, spent(Activity::CallingEndpoints, &format!("on endpoints; raise {advice}")))
        }
        Some(Activity::Checkpointing) => named(
            &part,
            "checkpoints",
            spent(Activity::Checkpointing, "on checkpoints; raise `checkpoint_interval`"),
        ),
        // One connection is served by one thread at a time.
        Some(_) if processor.busy_threads > FLAT_OUT => by_cpu(),
        Some(Activity::Forwarding) => {
            named(&part, "batch", spent(Activity::Forwarding, "forwarding; raise `batch`"))
        }
        Some(Activity::Receiving) => {
            named(&part, "prefetch", spent(Activity::Receiving, "waiting for events; raise `prefetch`"))
        }
        None if settings.command.is_some() => named(
            &part,
            "waiting",
            format!(
                "it used only {} cores, so it mostly waited: on its own I/O, or for its prefetch",
                number(cores)
            ),
        ),
        None => named(&part, "stalled", "it did not finish one batch".into()),
    }
}

/// Whether another instance, on cores of its own, would add as much again. The other limits are per partition.
pub(super) fn scales_out(bottleneck: &Bottleneck, processor: &ProcessorResult) -> bool {
    bottleneck.part == processor_part(&processor.name) && ["cpu", "parallelism"].contains(&&*bottleneck.limit)
}

/// What to change, for a run that was too slow.
pub(super) fn remedy(bottleneck: Option<&Bottleneck>) -> String {
    let Some(Bottleneck { part, limit, .. }) = bottleneck else {
        return "No part fell behind, so the threshold asks for more than this load and its settings give."
            .into();
    };
    let change = match (&**part, &**limit) {
        (GENERATOR | EMULATOR, _) => "Give the producer more `processes`, or use a larger machine",
        (_, "cpu") => "Do less work for each event, or use larger batches, more `cores` or more `instances`",
        (_, "wait" | "endpoint-latency") => "More partitions would help, as would more events in each call",
        (_, "waiting") => {
            "Try more partitions. If the rate does not rise, one wait holds up them all, so add instances"
        }
        (_, "ingress" | "egress") => "Add throughput units",
        (_, "round-trip") => "Raise the producer's `batch`, or its `devices`",
        (_, "outage") => "Allow for the failover in the threshold",
        (_, "checkpoints") => "Raise `checkpoint_interval`",
        (_, "stalled") => "Lower its `batch`, or raise `patience`",
        (_, setting) => return format!("{part}: raise `{setting}`."),
    };
    format!("{part}: {change}.")
}
