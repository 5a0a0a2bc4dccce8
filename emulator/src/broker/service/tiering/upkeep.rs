//! The work of tiering: copying closed chunks, moving those of draining accounts, dropping local files, and
//! finishing deletes. It runs on the tier's own threads, and holds a partition only to look and to record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::survey::{Home, Survey, Task, replicated, task};
use crate::broker::service::Broker;
use crate::model::refusal::Refusal;
use crate::store::{CopyJob, RemoteError, Store, StoreError, Tier, blocking};

/// Chunks become ready without notice as replication catches up and as they age.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
const SWEEP_AGAIN: Duration = Duration::from_millis(500);
/// Each copy holds its chunk in memory. One goes ahead whatever its size.
const COPIES_AT_ONCE: usize = 4;
const BYTES_AT_ONCE: u64 = 128 << 20;
/// After a failure that no other account and no short wait will mend.
const RETRY_LASTING: Duration = Duration::from_secs(30);

impl Broker {
    fn make_room(&self, evictions: &[(Home, u64)], crowded: &[Home]) -> Result<(), StoreError> {
        for (home, id) in evictions {
            home.with(|log| log.evict(*id));
        }
        if !evictions.is_empty() {
            self.shared.store.empty_trash()?;
            self.shared.store.remote.work.notify_one();
        }
        crowded.iter().try_for_each(|home| home.with(|log| log.close_chunk_early()).unwrap_or(Ok(())))
    }

    /// Starts the work once there has been an account.
    pub(in crate::broker) fn start_tiering(self: &Arc<Self>) {
        if let Some(runtime) = self.shared.store.remote.runtime() {
            self.tiering.upkeep.call_once(|| self.spawn_upkeep(&runtime));
        }
    }

    fn spawn_upkeep(self: &Arc<Self>, runtime: &tokio::runtime::Handle) {
        runtime.spawn(
            Copier { broker: self.clone(), running: JoinSet::new(), tasks: BTreeMap::new(), generation: 0 }
                .run(),
        );
        let store = self.shared.store.clone();
        runtime.spawn(async move {
            loop {
                // An account reports its own failures.
                if let Err(error) = store.sweep().await
                    && !matches!(error, StoreError::Remote(_))
                {
                    tracing::error!("remote objects could not be deleted: {error}");
                }
                tokio::time::sleep(SWEEP_AGAIN).await;
            }
        });
    }
}

enum Progress {
    Running { bytes: u64 },
    Failed { retry_at: Instant, why: StoreError },
}

struct Copier {
    broker: Arc<Broker>,
    running: JoinSet<(Task, Result<(), StoreError>)>,
    tasks: BTreeMap<Task, Progress>,
    generation: u64,
}

impl Copier {
    async fn run(mut self) {
        let store = self.broker.shared.store.clone();
        loop {
            if let Ok(tier) = store.remote.tier() {
                self.look(tier).await;
            } else {
                *self.broker.tiering.problem.lock() = None;
                store.remote.measure_room(|| None);
            }
            let mut done = tokio::select! {
                Some(done) = self.running.join_next() => Some(done),
                _ = tokio::time::timeout(LOOK_AGAIN, store.remote.work.notified()) => None,
            };
            while let Some(Ok((task, outcome))) = done {
                self.note(task, outcome);
                done = self.running.try_join_next();
            }
        }
    }

    async fn look(&mut self, tier: Arc<Tier>) {
        // A change of accounts or limits may have mended what failed.
        let changed = std::mem::replace(&mut self.generation, tier.generation) != tier.generation;
        let damaged = self.tasks.iter().filter_map(|(task, progress)| match (task, progress) {
            (Task::Copy(key), Progress::Failed { why: StoreError::Damaged { .. }, .. }) => Some(*key),
            _ => None,
        });
        let (broker, damaged) = (self.broker.clone(), damaged.collect());
        let Survey { jobs, evictions, crowded, .. } = blocking(move || {
            tier.trim();
            let (remote, mut survey) = (&broker.shared.store.remote, Survey::default());
            remote.measure_room(|| {
                survey = broker.survey(Some(&tier), &damaged);
                Some(
                    tier.limits.ceiling(remote.chunk_bytes()) as i64
                        - (survey.local_bytes - survey.stranded_bytes) as i64,
                )
            });
            survey
        })
        .await;
        let wanted: BTreeSet<Task> = jobs.iter().map(|(_, job)| task(job)).collect();
        self.tasks.retain(|task, progress| {
            matches!(progress, Progress::Running { .. }) || (wanted.contains(task) && !changed)
        });
        *self.broker.tiering.problem.lock() = self.tasks.values().find_map(|progress| match progress {
            Progress::Failed { why, .. } => Some(why.to_string()),
            Progress::Running { .. } => None,
        });
        for (home, job) in jobs {
            if self.running.len() < COPIES_AT_ONCE {
                self.start(home, job);
            }
        }
        let broker = self.broker.clone();
        if let Err(error) = blocking(move || broker.make_room(&evictions, &crowded)).await {
            tracing::error!("room could not be made for new events: {error}");
        }
    }

    fn start(&mut self, home: Home, job: CopyJob) {
        let (task, bytes) = (task(&job), job.meta.bytes);
        match self.tasks.get(&task) {
            Some(Progress::Running { .. }) => return,
            Some(Progress::Failed { retry_at, .. }) if Instant::now() < *retry_at => return,
            _ => {}
        }
        let held = self
            .tasks
            .values()
            .map(|progress| if let Progress::Running { bytes } = progress { *bytes } else { 0 });
        if !self.running.is_empty() && held.sum::<u64>() + bytes > BYTES_AT_ONCE {
            return;
        }
        self.tasks.insert(task, Progress::Running { bytes });
        let store = self.broker.shared.store.clone();
        self.running.spawn(async move { (task, copy(store, home, job).await) });
    }

    fn note(&mut self, task: Task, outcome: Result<(), StoreError>) {
        let Err(error) = outcome else { return drop(self.tasks.remove(&task)) };
        let wait = match &error {
            StoreError::Remote(RemoteError::Unavailable { .. } | RemoteError::NoAccount) => LOOK_AGAIN,
            _ if matches!(error.clone().into(), Refusal::DiskFull(_)) => SWEEP_AGAIN,
            _ => {
                tracing::warn!("a chunk could not be copied, and stays where it is: {error}");
                RETRY_LASTING
            }
        };
        self.tasks.insert(task, Progress::Failed { retry_at: Instant::now() + wait, why: error });
    }
}

async fn copy(store: Arc<Store>, home: Home, job: CopyJob) -> Result<(), StoreError> {
    let copied = store.copy(job.clone()).await;
    blocking(move || match copied {
        Ok(copy) => {
            if home.with(|log| log.adopt(&job, &copy, replicated(&home.namespace, log))) != Some(true) {
                store.abandon(&copy);
            }
            Ok(())
        }
        // Retention, a cut or a delete took the chunk away in mid-copy.
        Err(_) if home.with(|log| log.wants(&job)) != Some(true) => Ok(()),
        Err(error) => Err(error),
    })
    .await
}
