//! The processor's cycle: list ownership, claim, and start and stop partitions to match.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::{StreamExt as _, stream};
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::balance::Balancer;
use super::{CloseReason, EventHandler, Operation, Shared, partition};
use crate::consumer::Cursor;
use crate::{Checkpoint, EventPosition, Ownership, OwnershipStore, Result};

const CLAIMS_IN_FLIGHT: usize = 16;

pub(super) struct Coordinator<H> {
    shared: Arc<Shared<H>>,
    owned: watch::Sender<Vec<String>>,
    rng: StdRng,
    /// The partitions that the hub had when we first looked. Any other is new.
    original: HashSet<String>,
    running: HashMap<String, Running>,
    /// Where a partition that has run here starts again, if it has no checkpoint.
    restarts: HashMap<String, Cursor>,
}

struct Running {
    close: watch::Sender<Option<CloseReason>>,
    task: AbortOnDropHandle<Option<Cursor>>,
}

impl<H: EventHandler> Coordinator<H> {
    pub fn new(shared: Arc<Shared<H>>, owned: watch::Sender<Vec<String>>) -> Self {
        let rng = StdRng::seed_from_u64(shared.settings.seed.unwrap_or_else(rand::random));
        Self {
            shared,
            owned,
            rng,
            original: HashSet::new(),
            running: HashMap::new(),
            restarts: HashMap::new(),
        }
    }

    pub async fn run(mut self, stop: CancellationToken) {
        // Apart from the cycle, so that ownership is still renewed while the hub does not answer.
        let (partitions_sender, mut partitions) = watch::channel(Vec::new());
        let watcher = AbortOnDropHandle::new(tokio::spawn(watch_hub(self.shared.clone(), partitions_sender)));
        if stop.run_until_cancelled(partitions.changed()).await.is_some() {
            self.original = partitions.borrow().iter().cloned().collect();
        }
        while !stop.is_cancelled() {
            let ids = partitions.borrow().clone();
            self.cycle(&ids).await;
            // Uneven, so that two instances do not collide on every cycle.
            let cycle = self.shared.settings.cycle;
            stop.run_until_cancelled(sleep(cycle - (cycle / 5).mul_f64(self.rng.random()))).await;
        }
        drop(watcher);
        self.shut_down().await;
    }

    async fn cycle(&mut self, partitions: &[String]) {
        // Before the listing, so that a stolen partition reopens only if the store has named us since.
        self.forget_finished().await;
        let owned = match self.shared.settings.ownership.clone() {
            Some(store) => self.balance(&*store, partitions).await,
            None => Some(partitions.to_vec()),
        };
        // With the store down, what we owned last is our best knowledge.
        let owned = owned.unwrap_or_else(|| self.owned.borrow().clone());
        let kept: HashSet<_> = owned.iter().collect();
        for (_, lost) in self.running.iter().filter(|(id, _)| !kept.contains(id)) {
            lost.close.send_replace(Some(CloseReason::OwnershipLost));
        }
        let idle: Vec<_> = owned.iter().filter(|id| !self.running.contains_key(*id)).cloned().collect();
        self.owned.send_replace(owned);
        self.open(idle).await;
    }

    async fn forget_finished(&mut self) {
        let finished: Vec<_> = self.running.extract_if(|_, running| running.task.is_finished()).collect();
        for (id, running) in finished {
            match running.task.await {
                Ok(Some(cursor)) => drop(self.restarts.insert(id, cursor)),
                _ => self.owned.send_modify(|owned| owned.retain(|held| *held != id)),
            }
        }
    }

    async fn list(&self, store: &dyn OwnershipStore) -> Option<HashMap<String, Ownership>> {
        let listed = store.list_ownership(&self.shared.settings.scope).await;
        let listed =
            listed.map_err(|error| self.shared.report(Operation::ListOwnership, None, error)).ok()?;
        Some(listed.into_iter().map(|record| (record.partition_id.clone(), record)).collect())
    }

    async fn balance(&mut self, store: &dyn OwnershipStore, partitions: &[String]) -> Option<Vec<String>> {
        let listed = self.list(store).await?;
        let (settings, me) = (&self.shared.settings, self.shared.connector.identifier.as_str());
        let balancer = Balancer { me, strategy: settings.strategy, expiry: settings.expiry };
        let wanted = balancer.plan(partitions, &listed, SystemTime::now(), &mut self.rng);
        let held = self.claim(store, &wanted, me, &listed).await;
        Some(partitions.iter().filter(|id| held.contains(id.as_str())).cloned().collect())
    }

    /// Returns the partitions that are now `owner`'s, as far as we can tell.
    async fn claim<'p>(
        &self,
        store: &dyn OwnershipStore,
        ids: &[&'p str],
        owner: &str,
        listed: &HashMap<String, Ownership>,
    ) -> HashSet<&'p str> {
        let claims = ids.iter().map(|&id| async move {
            let version = listed.get(id).map(|record| record.version.as_str());
            (id, store.claim(&self.shared.settings.scope, id, owner, version).await)
        });
        let mut outcomes = stream::iter(claims.collect::<Vec<_>>()).buffer_unordered(CLAIMS_IN_FLIGHT);
        let (mut held, mut failure) = (HashSet::new(), None);
        while let Some((id, outcome)) = outcomes.next().await {
            let holds = outcome.unwrap_or_else(|error| {
                failure = Some(error);
                listed.get(id).is_some_and(|record| record.owner_id == owner)
            });
            held.extend(holds.then_some(id));
        }
        if let Some(error) = failure {
            self.shared.report(Operation::ClaimOwnership, None, error);
        }
        held
    }

    async fn open(&mut self, ids: Vec<String>) {
        let settings = &self.shared.settings;
        let mut checkpoints = match &settings.checkpoints {
            Some(store) if !ids.is_empty() => match store.list_checkpoints(&settings.scope).await {
                Ok(checkpoints) => checkpoints,
                Err(error) => return self.shared.report(Operation::ListCheckpoints, None, error),
            },
            _ => Default::default(),
        };
        for id in ids {
            match self.start_of(&id, checkpoints.remove(&id)) {
                Ok(cursor) => {
                    let (close, closing) = watch::channel(None);
                    let task = tokio::spawn(partition::run(self.shared.clone(), id.clone(), cursor, closing));
                    self.running.insert(id, Running { close, task: AbortOnDropHandle::new(task) });
                }
                Err(error) => self.shared.report(Operation::ListCheckpoints, Some(&id), error),
            }
        }
    }

    fn start_of(&self, id: &str, checkpoint: Option<Result<Checkpoint>>) -> Result<Cursor> {
        let settings = &self.shared.settings;
        let initial = match settings.initial_by_partition.get(id) {
            Some(position) => position.clone(),
            None if self.original.contains(id) => settings.initial.clone(),
            None => EventPosition::earliest(),
        };
        match (checkpoint, self.restarts.get(id)) {
            (Some(checkpoint), _) => Cursor::from_checkpoint(&checkpoint?, initial, settings.options.quirks),
            (None, Some(cursor)) => Ok(cursor.clone()),
            (None, None) => Ok(Cursor::at(initial, settings.options.quirks)),
        }
    }

    async fn shut_down(mut self) {
        for running in self.running.values() {
            running.close.send_modify(|reason| *reason = reason.or(Some(CloseReason::Shutdown)));
        }
        futures_util::future::join_all(self.running.drain().map(|(_, running)| running.task)).await;
        self.shared.connector.close().await;
        let Some(store) = &self.shared.settings.ownership else { return };
        let Some(listed) = self.list(&**store).await else { return };
        let mine = listed.values().filter(|record| record.owner_id == self.shared.connector.identifier);
        let mine: Vec<_> = mine.map(|record| record.partition_id.as_str()).collect();
        self.claim(&**store, &mine, "", &listed).await;
    }
}

async fn watch_hub<H: EventHandler>(shared: Arc<Shared<H>>, partitions: watch::Sender<Vec<String>>) {
    loop {
        match shared.connector.attempt(shared.connector.hub_properties()).await {
            Ok(hub) => drop(partitions.send_replace(hub.partition_ids)),
            Err(error) => shared.report(Operation::ReadHubProperties, None, error),
        }
        sleep(shared.settings.cycle).await;
    }
}
