//! Turning geo-replication on, steering it, and reporting on it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::namespace::{Namespace, NamespaceRecord, State};
use crate::api::{
    GeoSetup, GeoStatus, JournalEvent, NewRegion, PartitionSegments, Policy, RegionStatus, ReplicationChange,
    ReplicationMode, Role, SegmentInfo,
};
use crate::model::policy::LinksOnEnable;
use crate::model::promotion::Cut;
use crate::model::refusal::Refusal;
use crate::model::replication::{DEFAULT_MAX_LAG, LogView, Mode, Region, Replication};
use crate::model::time::Timestamp;
use crate::store::Change;

/// Azure's own limits on the maximum lag. Others are allowed, so that tests can run fast.
const AZURE_MAX_LAG: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(300)..=Duration::from_secs(86_400);

/// The maximum lag that a request asks for: `Some(None)` is synchronous, and `None` no change.
fn asked_lag(sync: bool, max_lag: Option<Duration>) -> Result<Option<Option<Duration>>, Refusal> {
    match (sync, max_lag) {
        (true, Some(_)) => Err(Refusal::Invalid(
            "synchronous replication has no maximum lag; ask for one or the other".into(),
        )),
        (true, None) => Ok(Some(None)),
        (false, max_lag) => {
            if let Some(odd) = max_lag.filter(|lag| !AZURE_MAX_LAG.contains(lag)) {
                tracing::warn!(
                    "a maximum lag of {} is outside Azure's range of 5m to 1day",
                    humantime::format_duration(odd)
                );
            }
            Ok(max_lag.map(Some))
        }
    }
}

fn checked_delay(delay: Duration) -> Result<Duration, Refusal> {
    let longest = Duration::from_secs(365 * 86_400);
    if delay > longest {
        Err(Refusal::Invalid("the longest replication delay is 365days".into()))
    } else {
        Ok(delay)
    }
}

impl Namespace {
    /// Applies a control change to a copy, and makes it real only if all of it is allowed and stored.
    pub(super) fn change_geo(
        &self,
        change: impl FnOnce(&mut Replication, &State) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut state = self.state.write();
        state.require_existing()?;
        let (now, logs, mut geo) = (self.now(), state.partitions(), state.geo().clone());
        logs.iter().try_for_each(|partition| partition.lock().log.finish_cut())?;
        geo.freeze(&logs, now)?;
        self.freeze_commits(&geo);
        change(&mut geo, &state)?;
        geo.settle_mode(&logs, now)?;
        let (segment, on_enable) = (geo.segment(), geo.policies.links_on_enable);
        let enabled = segment > state.geo().segment();
        let cuts: Vec<Cut> = logs.iter().filter(|_| enabled).map(|log| Cut::lossless(segment, log)).collect();
        self.commit_geo(&mut state, geo, &cuts, Change::default())?;
        if enabled {
            self.record(JournalEvent::GeoEnabled { segment: segment.0 });
            if on_enable == LinksOnEnable::Detach {
                state.end_readers(&Refusal::Detached("Geo-replication was enabled.".into()));
            }
        }
        Ok(())
    }

    /// Stores `geo`, `change` and one cut for each partition, or none, in a single step. Recovery finishes the cuts.
    pub(super) fn commit_geo(
        &self,
        state: &mut State,
        geo: Replication,
        cuts: &[Cut],
        mut change: Change,
    ) -> Result<(), Refusal> {
        let record = NamespaceRecord { geo, ..state.record.clone() };
        record.save(&mut change);
        for (partition, cut) in state.partitions().iter().zip(cuts) {
            partition.lock().log.plan_cut(cut, &mut change);
        }
        self.shared.store.catalogue.commit(change)?;
        state.record = record;
        for (partition, cut) in state.partitions().iter().zip(cuts) {
            if let Err(error) = partition.lock().log.cut(cut) {
                tracing::error!("a partition is out of use until its cut can be finished: {error}");
            }
        }
        self.announce_change(state);
        Ok(())
    }

    fn change_regions(
        &self,
        change: impl FnOnce(&mut Replication, Timestamp) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.change_geo(|geo, state| {
            state.phase.require_no_failover()?;
            change(geo, self.now())?;
            // A new region starts at the end of the remote tier, and keeps that mark when the tier expires.
            geo.freeze(&state.partitions(), self.now())
        })
    }

    pub fn enable_geo(&self, setup: &GeoSetup) -> Result<(), Refusal> {
        let [primary, secondaries @ ..] = &setup.regions[..] else { return Err(too_few_regions()) };
        if secondaries.is_empty() {
            return Err(too_few_regions());
        }
        let max_lag = asked_lag(setup.sync, setup.max_lag)?.unwrap_or(Some(DEFAULT_MAX_LAG));
        let delay = checked_delay(setup.delay.unwrap_or_default())?;
        self.change_regions(|geo, now| {
            if geo.is_enabled() {
                let regions = geo.region_names().collect::<Vec<_>>().join(", ");
                return Err(Refusal::Conflict(format!(
                    "geo-replication is already on, with the regions {regions}"
                )));
            }
            geo.name_primary(primary)?;
            secondaries.iter().try_for_each(|name| geo.add_secondary(name, setup.paused, delay, now))?;
            geo.set_max_lag(max_lag)
        })
    }

    pub fn add_region(&self, region: &NewRegion) -> Result<(), Refusal> {
        let delay = checked_delay(region.delay.unwrap_or_default())?;
        self.change_regions(|geo, now| geo.add_secondary(&region.name, region.paused, delay, now))
    }

    pub fn remove_region(&self, name: &str) -> Result<(), Refusal> {
        self.change_geo(|geo, state| {
            // Removing some other, dead secondary is a way to let a planned promotion finish.
            if state.phase.promoting().is_some_and(|to| to.eq_ignore_ascii_case(name)) {
                state.phase.require_no_failover()?;
            }
            geo.remove_secondary(name)
        })
    }

    pub fn change_replication(&self, change: &ReplicationChange) -> Result<(), Refusal> {
        let max_lag = asked_lag(change.sync, change.max_lag)?;
        let delay = change.delay.map(checked_delay).transpose()?;
        self.change_geo(|geo, _| {
            for secondary in geo.secondaries_mut(change.region.as_deref())? {
                secondary.paused = change.paused.unwrap_or(secondary.paused);
                secondary.delay = delay.unwrap_or(secondary.delay);
            }
            max_lag.map_or(Ok(()), |max_lag| geo.set_max_lag(max_lag))
        })
    }

    pub fn set_policies(&self, values: &BTreeMap<String, String>) -> Result<(), Refusal> {
        self.change_geo(|geo, _| values.iter().try_for_each(|(name, value)| geo.policies.set(name, value)))
    }

    pub fn policies(&self) -> Vec<Policy> {
        let described = self.state.read().geo().policies.describe().into_iter();
        let words = |words: &[&str]| words.iter().map(|word| (*word).into()).collect();
        described
            .map(|p| Policy {
                name: p.name.into(),
                value: p.value,
                choices: words(p.choices),
                about: p.about.into(),
            })
            .collect()
    }

    pub fn geo_status(&self) -> Result<GeoStatus, Refusal> {
        self.tick()?;
        let state = self.state.read();
        let (geo, now, logs) = (state.geo(), self.now(), state.partitions());
        let keeping_up = |region: &Region, role| RegionStatus {
            name: region.name.clone(),
            role,
            paused: false,
            delay: Duration::ZERO,
            lag_events: 0,
            lag: Duration::ZERO,
            offset_base: region.offset_base,
        };
        let mut regions: Vec<_> =
            geo.primary().map(|region| keeping_up(region, Role::Primary)).into_iter().collect();
        for secondary in geo.secondaries() {
            let lag = geo.lag(secondary, &logs, now)?;
            regions.push(RegionStatus {
                paused: secondary.paused,
                delay: secondary.delay,
                lag_events: lag.events,
                lag: now.since(lag.since.unwrap_or(now)),
                ..keeping_up(&secondary.region, Role::Secondary)
            });
        }
        let mut partitions = Vec::with_capacity(logs.len());
        for hub in state.hubs.values() {
            for partition in &hub.partitions {
                partitions.push(segments_of(&hub.record.name, &partition.lock().log, geo, now)?);
            }
        }
        Ok(GeoStatus {
            enabled: geo.is_enabled(),
            state: state.phase.state(),
            mode: match geo.mode() {
                Mode::Asynchronous { .. } => ReplicationMode::Asynchronous,
                Mode::BecomingSynchronous { .. } => ReplicationMode::BecomingSynchronous,
                Mode::Synchronous => ReplicationMode::Synchronous,
            },
            max_lag: geo.mode().max_lag(),
            segment: geo.segment().0,
            regions,
            partitions,
        })
    }
}

fn too_few_regions() -> Refusal {
    Refusal::Invalid("geo-replication needs two or more regions, such as east,west".into())
}

fn segments_of(
    hub: &str,
    log: &impl LogView,
    geo: &Replication,
    now: Timestamp,
) -> Result<PartitionSegments, Refusal> {
    let history = log.history();
    let segments =
        history.starts().zip(history.stretches(&log.end())).map(|(start, (segment, held))| SegmentInfo {
            segment: segment.0,
            // Segment 0 was written by the region that opened segment 1.
            region: geo
                .origins()
                .get(segment.0.saturating_sub(1) as usize)
                .map(|origin| origin.region.name.clone()),
            first_sequence: start.first_sequence.0,
            last_sequence: (!held.is_empty()).then(|| held.end.0 - 1),
            cut: (!start.lost().is_empty()).then(|| (start.diverged_at.0, start.abandoned_until.0 - 1)),
        });
    Ok(PartitionSegments {
        hub: hub.into(),
        partition: log.key().index,
        replicated_until: geo.replicated(log, now)?.sequence.0,
        segments: segments.collect(),
    })
}

impl State {
    pub(super) fn end_readers(&self, why: &Refusal) {
        self.partitions().iter().for_each(|partition| partition.lock().end_readers(|_| Some(why.clone())));
    }
}
