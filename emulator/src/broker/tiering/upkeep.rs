//! The work of tiering: copying closed chunks, moving those of draining accounts, dropping local files, and
//! finishing deletes. It runs on the tier's own threads, and holds a partition only to look and to record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::broker::hubs::HubHandle;
use crate::broker::namespace::State;
use crate::broker::{Broker, Namespace};
use crate::model::position::{PartitionKey, SequenceNumber};
use crate::store::{CopyId, CopyJob, Log, RemoteChunk, RemoteError, Source, StoreError, Tier, blocking};

/// Chunks become ready without notice as replication catches up and as they age.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
const SWEEP_AGAIN: Duration = Duration::from_millis(500);
/// Each copy holds its chunk in memory. One goes ahead whatever its size.
const COPIES_AT_ONCE: usize = 4;
const BYTES_AT_ONCE: u64 = 128 << 20;
/// After a failure that no other account and no short wait will mend.
const RETRY_LASTING: Duration = Duration::from_secs(30);

/// A partition, as it is found again after its locks were let go.
#[derive(Clone)]
pub(super) struct Home {
    namespace: Arc<Namespace>,
    hub: HubHandle,
    index: u32,
}

impl Home {
    /// `None` if the hub has been deleted.
    fn with<T>(&self, work: impl FnOnce(&State, &mut Log) -> T) -> Option<T> {
        let state = self.namespace.state.read();
        let log = &mut self.hub.get(&state).ok()?.partitions[self.index as usize].lock().log;
        Some(work(&state, log))
    }
}

/// At most one of each is under way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Copy(PartitionKey),
    Move(CopyId),
}

fn task(job: &CopyJob) -> Task {
    match &job.source {
        Source::File(_) => Task::Copy(job.key),
        Source::Copy(old) => Task::Move(old.id),
    }
}

#[derive(Default)]
pub(super) struct Survey {
    pub local_bytes: u64,
    pub waiting_chunks: u64,
    pub unreplicated_chunks: u64,
    /// New copies, oldest first, and then moves.
    pub jobs: Vec<(Home, CopyJob)>,
    /// Chunks whose local files must go.
    pub evictions: Vec<(Home, u64)>,
}

/// How far every region has the log. One that cannot be read is not copied.
fn replicated(namespace: &Namespace, state: &State, log: &Log) -> SequenceNumber {
    state.geo().replicated(log, namespace.now()).unwrap_or_default().sequence
}

impl Broker {
    /// With no tier, it only counts the local bytes.
    pub(super) fn survey(&self, tier: Option<&Tier>) -> Survey {
        let (mut survey, mut evictable) = (Survey::default(), Vec::new());
        for namespace in self.namespaces() {
            let (state, now) = (namespace.state.read(), namespace.now());
            for (hub, partition) in
                state.hubs.values().flat_map(|hub| hub.partitions.iter().map(move |one| (hub, one)))
            {
                let log = &partition.lock().log;
                survey.local_bytes += log.stored_bytes();
                let Some(tier) = tier else { continue };
                let home =
                    || Home { namespace: namespace.clone(), hub: HubHandle::of(hub), index: log.key().index };
                if log.uncopied().next().is_some() {
                    let replicated = replicated(&namespace, &state, log);
                    for meta in log.uncopied() {
                        survey.waiting_chunks += 1;
                        survey.unreplicated_chunks += u64::from(meta.end.sequence > replicated);
                    }
                    survey.jobs.extend(log.next_to_copy(replicated).map(|job| (home(), job)));
                }
                if !tier.draining.is_empty() {
                    let leaving = log
                        .copies()
                        .iter()
                        .filter(|copy| tier.draining.contains(&tier.address(copy).account));
                    survey.jobs.extend(leaving.map(|copy| (home(), CopyJob::moving(copy))));
                }
                evictable.extend(log.evictable().map(|meta| {
                    (home(), meta.id, meta.bytes, now.since(meta.end.last.unwrap_or_default().enqueued))
                }));
            }
        }
        survey.jobs.sort_by_key(|(_, job)| {
            (matches!(task(job), Task::Move(_)), job.meta.end.last.map(|last| last.enqueued))
        });
        evictable.sort_by_key(|(.., age)| std::cmp::Reverse(*age));
        let sizes_and_ages = evictable.iter().map(|(_, _, bytes, age)| (*bytes, *age));
        let going = tier.map_or(0, |tier| tier.limits.evictions(survey.local_bytes, sizes_and_ages));
        survey.evictions = evictable.into_iter().take(going).map(|(home, id, ..)| (home, id)).collect();
        survey
    }

    fn evict(&self, evictions: &[(Home, u64)]) -> Result<(), StoreError> {
        if !evictions.is_empty() {
            // That their copies are finished must be on the disk first.
            self.shared.store.catalogue.flush()?;
        }
        evictions.iter().try_for_each(|(home, id)| home.with(|_, log| log.evict(*id)).transpose().map(drop))
    }

    pub(super) fn start_tiering(self: &Arc<Self>, runtime: &Handle) {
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

impl Namespace {
    /// Makes a new primary find each remote chunk from its metadata alone.
    pub(in crate::broker) fn forget_remote_tier(&self) {
        if let Err(refusal) = self.shared.store.rebuild_remote() {
            tracing::error!("the remote tier could not be opened afresh, and stays as it was: {refusal}");
        }
    }

    fn adopt(&self, home: &Home, job: &CopyJob, copy: &RemoteChunk) -> Result<(), StoreError> {
        match home.with(|state, log| log.adopt(job, copy, replicated(self, state, log))) {
            Some(Ok(true)) => Ok(()),
            refused => self.shared.store.abandon(copy).and(refused.transpose().map(drop)),
        }
    }
}

enum Progress {
    Running { bytes: u64 },
    Failed { retry_at: Instant, why: String },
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
                *self.broker.shared.tiering.problem.lock() = None;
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
        let broker = self.broker.clone();
        let Survey { jobs, evictions, .. } = blocking(move || {
            tier.trim();
            broker.survey(Some(&tier))
        })
        .await;
        let wanted: BTreeSet<Task> = jobs.iter().map(|(_, job)| task(job)).collect();
        self.tasks.retain(|task, progress| {
            matches!(progress, Progress::Running { .. }) || (wanted.contains(task) && !changed)
        });
        *self.broker.shared.tiering.problem.lock() =
            self.tasks.values().find_map(|progress| match progress {
                Progress::Failed { why, .. } => Some(why.clone()),
                Progress::Running { .. } => None,
            });
        for (home, job) in jobs {
            if self.running.len() < COPIES_AT_ONCE {
                self.start(home, job);
            }
        }
        let broker = self.broker.clone();
        if let Err(error) = blocking(move || broker.evict(&evictions)).await {
            tracing::error!("a local chunk file could not be removed: {error}");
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
        self.running.spawn(async move { (task, copy(home, job).await) });
    }

    fn note(&mut self, task: Task, outcome: Result<(), StoreError>) {
        let Err(error) = outcome else { return drop(self.tasks.remove(&task)) };
        let wait = match &error {
            StoreError::Remote(RemoteError::Unavailable { .. } | RemoteError::NoAccount) => LOOK_AGAIN,
            _ => {
                tracing::warn!("a chunk could not be copied, and stays where it is: {error}");
                RETRY_LASTING
            }
        };
        self.tasks.insert(task, Progress::Failed { retry_at: Instant::now() + wait, why: error.to_string() });
    }
}

async fn copy(home: Home, job: CopyJob) -> Result<(), StoreError> {
    let copied = home.namespace.shared.store.copy(job.clone()).await;
    blocking(move || match copied {
        Ok(copy) => home.namespace.adopt(&home, &job, &copy),
        // Retention, a cut or a delete took the chunk away in mid-copy.
        Err(_) if home.with(|_, log| log.wants(&job)) != Some(true) => Ok(()),
        Err(error) => Err(error),
    })
    .await
}
