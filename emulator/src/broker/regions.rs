//! A namespace's replication, the phase of its failover, and the hold under which those change.
//!
//! Whoever looks at these while holding a partition sees that partition as it goes with them: a change is made
//! known here first, and then visits each partition.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use tokio::sync::watch;

use crate::api::{Failover, GeoState};
use crate::broker::clock::Clock;
use crate::broker::partition::Partition;
use crate::broker::waiting::off_the_workers;
use crate::model::policy::Visibility;
use crate::model::position::Boundary;
use crate::model::refusal::Refusal;
use crate::model::replication::{Commit, Replication};
use crate::store::Log;

/// How long sends are refused for the lag before it is worked out again.
const LAG_STAYS_FULL: Duration = Duration::from_millis(20);

pub type Outcome = Option<Result<Failover, Refusal>>;

#[derive(Clone)]
pub enum Phase {
    Steady,
    Draining {
        to: String,
        outcome: watch::Sender<Outcome>,
    },
    /// With no end while partitions are still being cut.
    Switching {
        to: String,
        until: Option<Instant>,
    },
}

impl Phase {
    /// The region that is being promoted.
    pub fn promoting(&self) -> Option<&str> {
        match self {
            Self::Draining { to, .. } => Some(to),
            Self::Switching { to, until } if until.is_none_or(|until| Instant::now() < until) => Some(to),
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

    fn require_steady(&self) -> Result<(), Refusal> {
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

/// While a connection has one, no hold begins.
pub type Turn = async_lock::RwLockReadGuardArc<()>;

/// While this lasts, no log of the namespace changes at either end. Connections wait, and hold up no thread.
pub struct Hold<'a> {
    regions: &'a Regions,
    _gate: async_lock::RwLockWriteGuard<'a, ()>,
}

impl Hold<'_> {
    pub fn publish(&self, geo: Replication) {
        self.regions.state.write().0 = Arc::new(geo);
    }

    pub fn set_phase(&self, phase: Phase) {
        self.regions.state.write().1 = phase;
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.regions.held.store(false, Ordering::SeqCst);
        self.regions.announce_change();
    }
}

pub struct Regions {
    clock: Arc<Clock>,
    state: RwLock<(Arc<Replication>, Phase)>,
    gate: Arc<async_lock::RwLock<()>>,
    held: AtomicBool,
    /// The lag cannot reach its limit before this time, so sends until then need not work it out.
    lag_safe_until: AtomicI64,
    lag_full_until: AtomicI64,
    changes: watch::Sender<()>,
}

impl Regions {
    pub fn new(clock: Arc<Clock>, geo: Replication) -> Self {
        Self {
            clock,
            state: RwLock::new((Arc::new(geo), Phase::Steady)),
            gate: Arc::default(),
            held: AtomicBool::new(false),
            lag_safe_until: AtomicI64::new(i64::MIN),
            lag_full_until: AtomicI64::new(i64::MIN),
            changes: watch::Sender::new(()),
        }
    }

    pub fn geo(&self) -> Arc<Replication> {
        self.state.read().0.clone()
    }

    pub fn phase(&self) -> Phase {
        self.state.read().1.clone()
    }

    pub fn require_steady(&self) -> Result<(), Refusal> {
        self.state.read().1.require_steady()
    }

    /// Never ask for one while having one.
    pub async fn turn(&self) -> Turn {
        self.gate.read_arc().await
    }

    pub fn turn_blocking(&self) -> Turn {
        self.gate.read_arc_blocking()
    }

    pub fn try_turn(&self) -> Option<Turn> {
        self.gate.try_read_arc()
    }

    pub fn hold(&self) -> Hold<'_> {
        let gate = self.gate.write_blocking();
        self.held.store(true, Ordering::SeqCst);
        Hold { regions: self, _gate: gate }
    }

    pub fn is_held(&self) -> bool {
        self.held.load(Ordering::SeqCst)
    }

    /// Tells everyone who is waiting on replication or the clock to look again.
    pub fn announce_change(&self) {
        self.lag_safe_until.store(i64::MIN, Ordering::Relaxed);
        self.lag_full_until.store(i64::MIN, Ordering::Relaxed);
        self.changes.send_replace(());
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Refuses a send that replication has no room for. Call it with no partition held.
    pub fn admit_lag(&self, partitions: impl FnOnce() -> Vec<Arc<Partition>>) -> Result<(), Refusal> {
        let Some(limit) = self.state.read().0.reachable_lag_limit() else { return Ok(()) };
        let now = self.clock.now();
        if now.0 < self.lag_safe_until.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.require_steady()?;
        if now.0 >= self.lag_full_until.load(Ordering::Relaxed) {
            let full_at =
                off_the_workers(|| self.geo().lagging_since(&partitions(), now))?.unwrap_or(now).plus(limit);
            if now < full_at {
                self.lag_safe_until.store(full_at.0, Ordering::Relaxed);
                return Ok(());
            }
            self.lag_full_until.store(now.plus(LAG_STAYS_FULL).0, Ordering::Relaxed);
        }
        let limit = humantime::format_duration(limit);
        Err(Refusal::busy(format!("The replication lag has reached its maximum of {limit}.")))
    }

    /// What the answer to a send waits for. Call it while holding the partition.
    pub fn admit_send(&self) -> Result<Commit, Refusal> {
        // Only a connection that has attached and sent in one breath comes here without a turn.
        if self.is_held() {
            return Err(Refusal::busy("The namespace's replication is being changed."));
        }
        let (geo, phase) = &*self.state.read();
        phase.require_steady().and_then(|()| geo.commit())
    }

    /// Resolves once no hold is on and, if `stalled`, synchronous replication has resumed.
    pub async fn settled(&self, stalled: bool) {
        let mut changes = self.changes();
        let is_stalled = || stalled && !matches!(self.geo().commit(), Ok(Commit::After(_)));
        while (is_stalled() || self.is_held()) && changes.changed().await.is_ok() {}
    }

    /// Where the log ends, as far as clients are allowed to know.
    pub fn visible_end(&self, log: &Log) -> Result<Boundary, Refusal> {
        let visibility = self.state.read().0.policies.visibility;
        match visibility {
            Visibility::CommittedOnPrimary => Ok(log.end()),
            Visibility::ReplicatedOnly => {
                Ok(self.geo().replicated(log, self.clock.now())?.later(log.begin()))
            }
        }
    }
}
