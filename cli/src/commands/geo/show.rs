//! Geo-replication, for people.

use hubsim_emulator::{Failover, GeoState, GeoStatus, Policy, Role, SegmentInfo};

use crate::output::{count, duration, table, word};

pub fn regions(status: &GeoStatus) -> String {
    if !status.enabled {
        return "Geo-replication is off. 'hubsim geo enable --regions east,west' turns it on.".into();
    }
    let max_lag = status.max_lag.map(|lag| format!(", maximum lag {}", duration(lag))).unwrap_or_default();
    let state =
        if status.state == GeoState::Steady { String::new() } else { format!(", {}", word(&status.state)) };
    let rows = status.regions.iter().map(|region| {
        let (copy, lag) = match region.role {
            Role::Primary => ("-".into(), "-".into()),
            _ => {
                let pace = if region.delay.is_zero() {
                    "running".into()
                } else {
                    format!("delayed {}", duration(region.delay))
                };
                (
                    if region.paused { "paused".into() } else { pace },
                    format!("{}, {}", count(region.lag_events, "event"), duration(region.lag)),
                )
            }
        };
        [region.name.clone(), word(&region.role), copy, lag]
    });
    format!(
        "Segment {}, {}{max_lag}{state}\n\n{}",
        status.segment,
        word(&status.mode),
        table(["REGION", "ROLE", "COPY", "LAG"], rows)
    )
}

pub fn status(status: &GeoStatus) -> String {
    if status.segment == 0 {
        return regions(status);
    }
    let telling = |one: &&SegmentInfo| one.segment > 0 || one.last_sequence.is_some();
    let rows = status.partitions.iter().map(|partition| {
        let segments: Vec<_> = partition.segments.iter().filter(telling).map(segment).collect();
        [partition.hub.clone(), partition.partition.to_string(), segments.join("  ")]
    });
    format!("{}\n\n{}", regions(status), table(["HUB", "PARTITION", "SEGMENTS"], rows))
}

fn segment(segment: &SegmentInfo) -> String {
    let cut = segment.cut.map(|(first, last)| format!("(lost {first}..{last})  ")).unwrap_or_default();
    let held =
        segment.last_sequence.map_or("empty".into(), |last| format!("{}..{last}", segment.first_sequence));
    format!("{cut}{} {}: {held}", segment.segment, segment.region.as_deref().unwrap_or_default())
}

pub fn failover(failover: &Failover, dry_run: bool) -> String {
    let Failover { from, to, segment, .. } = failover;
    let kind = if failover.forced { "forced" } else { "planned" };
    let lost = count(failover.lost_events(), "event");
    let headline = if dry_run {
        format!("A {kind} failover from '{from}' to '{to}' would lose {lost}.")
    } else {
        format!("Failed over from '{from}' to '{to}' ({kind}), and opened segment {segment}. Lost {lost}.")
    };
    if failover.lost.is_empty() {
        return headline;
    }
    let rows = failover.lost.iter().map(|range| {
        [
            range.hub.clone(),
            range.partition.to_string(),
            range.segment.to_string(),
            format!("{}..{}", range.first, range.last),
            range.events.to_string(),
        ]
    });
    format!("{headline}\n\n{}", table(["HUB", "PARTITION", "SEGMENT", "SEQUENCE NUMBERS", "EVENTS"], rows))
}

pub fn policies<'a>(policies: impl IntoIterator<Item = &'a Policy>) -> String {
    let rows = policies.into_iter().map(|policy| {
        [policy.name.clone(), policy.value.clone(), policy.choices.join("|"), policy.about.clone()]
    });
    table(["POLICY", "VALUE", "CHOICES", "DECIDES"], rows)
}
