//! A promotion from request to completion, as clients see it.
//!
//! Only its one atomic step is stored, so after a crash a namespace is wholly before it or wholly after it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::kafka::LostCommits;
use super::namespace::{Namespace, State};
use super::partition::event_range;
use super::signal::Hangup;
use crate::api::{EventRange, Failover, GeoState, JournalEvent};
use crate::model::policy::ForcedDisconnect;
use crate::model::promotion::Cut;
use crate::model::refusal::Refusal;
use crate::model::replication::{Cause, LogView, Replication};
use crate::store::Change;

/// How often a planned promotion looks whether a delayed secondary has caught up.
const DRAIN_POLL: Duration = Duration::from_millis(20);

type Outcome = Option<Result<Failover, Refusal>>;

pub(super) enum Phase {
    Steady,
    Draining { to: String, outcome: watch::Sender<Outcome> },
    Switching { to: String, until: Instant },
}

impl Phase {
    /// The region that is being promoted.
    pub fn promoting(&self) -> Option<&str> {
        match self {
            Self::Draining { to, .. } => Some(to),
            Self::Switching { to, until } if Instant::now() < *until => Some(to),
            Self::Steady | Self::Switching { .. } => None,
        }
    }

    pub fn state(&self) -> GeoState {
        match (self, self.promoting()) {
            (_, None) => GeoState::Steady,
            (Self::Draining { .. }, _) => GeoState::Draining,
            _ => GeoState::Switching,
        }
    }

    /// For clients.
    pub fn require_steady(&self) -> Result<(), Refusal> {
        self.promoting()
            .map_or(Ok(()), |to| Err(Refusal::busy(format!("The region '{to}' is being promoted."))))
    }

    /// For the admin API.
    pub fn require_no_failover(&self) -> Result<(), Refusal> {
        let Some(to) = self.promoting() else { return Ok(()) };
        let way_out = if self.state() == GeoState::Draining {
            "; let replication catch up, or force that one"
        } else {
            ""
        };
        Err(Refusal::Conflict(format!("a failover to '{to}' is under way{way_out}")))
    }
}

impl Namespace {
    /// Returns once the namespace serves again. The failover goes on even if this future is dropped.
    pub async fn failover(self: Arc<Self>, to: String, forced: bool) -> Result<Failover, Refusal> {
        let (namespace, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let stopping = || Refusal::Internal("the emulator stopped during the failover".into());
        let begun =
            tokio::task::spawn_blocking(move || namespace.begin_failover(&to, forced, &runtime)).await;
        let mut outcome = begun.map_err(|_| stopping())??;
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        let switching =
            if let Phase::Switching { until, .. } = self.state.read().phase { Some(until) } else { None };
        if let Some(until) = switching.filter(|until| *until > Instant::now()) {
            tokio::time::sleep_until(until.into()).await;
        }
        outcome.ok_or_else(stopping)?
    }

    /// What a failover would lose if it were made now.
    pub fn rehearse_failover(&self, to: &str, forced: bool) -> Result<Failover, Refusal> {
        self.plan_promotion(&self.state.write(), to, forced).map(|(_, _, report)| report)
    }

    fn begin_failover(
        self: Arc<Self>,
        to: &str,
        forced: bool,
        runtime: &tokio::runtime::Handle,
    ) -> Result<watch::Receiver<Outcome>, Refusal> {
        let mut state = self.state.write();
        state.require_existing()?;
        let hurries_a_planned_one = matches!(&state.phase, Phase::Draining { to: planned, .. } if forced && planned.eq_ignore_ascii_case(to));
        if !hurries_a_planned_one {
            state.phase.require_no_failover()?;
        }
        let index = state.geo().check_promotion(to, self.now())?;
        let to = state.geo().secondaries()[index].region.name.clone();
        let outcome = match &state.phase {
            Phase::Draining { outcome, .. } => outcome.clone(),
            Phase::Steady | Phase::Switching { .. } => watch::Sender::new(None),
        };
        let result = outcome.subscribe();
        if forced {
            outcome.send_replace(Some(self.promote(&mut state, &to, true)));
        } else {
            state.end_readers(&Refusal::Detached(format!("The region '{to}' is being promoted.")));
            state.phase = Phase::Draining { to, outcome: outcome.clone() };
            runtime.spawn(self.clone().drain(outcome));
        }
        Ok(result)
    }

    async fn drain(self: Arc<Self>, outcome: watch::Sender<Outcome>) {
        let mut changes = self.changes.subscribe();
        while outcome.borrow().is_none() {
            let (namespace, outcome) = (self.clone(), outcome.clone());
            if tokio::task::spawn_blocking(move || namespace.promote_if_drained(&outcome))
                .await
                .unwrap_or(true)
            {
                return;
            }
            let _ = tokio::time::timeout(DRAIN_POLL, changes.changed()).await;
        }
    }

    /// Returns whether the planned promotion that `outcome` belongs to is over.
    fn promote_if_drained(&self, outcome: &watch::Sender<Outcome>) -> bool {
        let mut state = self.state.write();
        let Some(to) = state.phase.promoting().filter(|_| outcome.borrow().is_none()).map(String::from)
        else {
            return true;
        };
        let lagging = state
            .require_existing()
            .and_then(|()| state.geo().lagging_since(&state.partitions(), self.now()));
        if !matches!(lagging, Ok(Some(_))) {
            state.phase = Phase::Steady;
            outcome.send_replace(Some(lagging.and_then(|_| self.promote(&mut state, &to, false))));
        }
        outcome.borrow().is_some()
    }

    fn plan_promotion(
        &self,
        state: &State,
        to: &str,
        forced: bool,
    ) -> Result<(Replication, Vec<Cut>, Failover), Refusal> {
        for hub in state.hubs.values() {
            hub.partitions.iter().try_for_each(|partition| self.expire(hub, &mut partition.lock().log))?;
        }
        let mut geo = state.geo().clone();
        let cuts = geo.promote(
            to,
            if forced { Cause::Forced } else { Cause::Planned },
            &state.partitions(),
            self.now(),
        )?;
        let partitions =
            state.hubs.values().flat_map(|hub| hub.partitions.iter().map(move |partition| (hub, partition)));
        let lost = partitions.zip(&cuts).flat_map(|((hub, partition), cut)| {
            cut.losses.iter().map(move |loss| EventRange {
                events: loss.events,
                ..event_range(&hub.record.name, partition.key(), loss.segment, loss.first..loss.last.plus(1))
            })
        });
        let lost: Vec<EventRange> = lost.collect();
        let touched = [(!lost.is_empty(), "sequence-numbers"), (forced, "forced-disconnect")];
        let assumptions = touched
            .iter()
            .filter(|(touched, _)| *touched)
            .map(|(_, name)| geo.policies.assumption(name))
            .collect();
        let primary = |geo: &Replication| geo.primary().map(|region| region.name.clone()).unwrap_or_default();
        let report = Failover {
            from: primary(state.geo()),
            to: primary(&geo),
            forced,
            segment: geo.segment().0,
            lost,
            assumptions,
        };
        Ok((geo, cuts, report))
    }

    fn promote(&self, state: &mut State, to: &str, forced: bool) -> Result<Failover, Refusal> {
        state.phase = Phase::Steady;
        let (geo, cuts, report) = self.plan_promotion(state, to, forced)?;
        let policies = geo.policies;
        let mut change = Change::default();
        let lost =
            if forced { self.plan_lost_commits(state, to, &mut change) } else { LostCommits::default() };
        self.commit_geo(state, geo, &cuts, change)?;
        self.lose_commits(state, lost);
        self.forget_remote_tier();
        let why = Refusal::Disconnected(format!("The region '{to}' has been promoted to primary."));
        let hangup = match policies.forced_disconnect {
            ForcedDisconnect::Drop if forced => Hangup::Reset,
            ForcedDisconnect::Blackhole if forced => Hangup::Silence,
            _ => Hangup::Close(why),
        };
        self.hang_up(&hangup, |_| true);
        // Their slots are freed now, so that a silenced reader cannot keep its successor out.
        state.partitions().iter().for_each(|partition| partition.lock().readers.clear());
        state.phase = Phase::Switching { to: to.into(), until: Instant::now() + policies.switch_time };
        tracing::info!(
            namespace = self.name(),
            "failed over to '{to}'; {} events were lost",
            report.lost_events()
        );
        self.record(JournalEvent::Failover(Box::new(report.clone())));
        Ok(report)
    }
}
