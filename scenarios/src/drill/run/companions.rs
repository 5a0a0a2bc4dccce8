//! The other applications of a system. They start and end with the consumers, and are judged by what it stores.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hubsim_emulator::{JournalEvent, Subject};

use super::waits::Wait;
use super::{Halt, Run};
use crate::application::{Ending, Running};
use crate::drill::ConsumerOutput;

/// Other than while the drill is in their way.
const CRASHES: u64 = 10;
const PAUSE: Duration = Duration::from_millis(500);
/// For each partition that they open. Python's default is 30 s.
const CLAIMS_WITHIN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Companions {
    running: Vec<(usize, Running)>,
    crashes: u64,
    /// By hub, the partitions that have had events.
    written: BTreeMap<String, BTreeSet<u32>>,
    /// By each hub that another application than the drilled one has read, the partitions opened since they started.
    opened: BTreeMap<String, BTreeSet<u32>>,
}

impl Companions {
    /// `is_drilled` says whether a link is the drilled consumer's, or the drill's own.
    pub fn watch(&mut self, event: &JournalEvent, is_drilled: impl Fn(&Subject) -> bool) {
        match event {
            JournalEvent::Acknowledged(range) => {
                self.written.entry(range.hub.to_lowercase()).or_default().insert(range.partition);
            }
            JournalEvent::Attached(it) if !is_drilled(&it.subject) => {
                let hub = it.subject.hub.as_deref().unwrap_or_default().to_lowercase();
                self.opened.entry(hub).or_default().extend(it.subject.partition);
            }
            _ => {}
        }
    }

    pub fn has_had_events(&self, hub: &str) -> bool {
        self.written.contains_key(&hub.to_lowercase())
    }

    fn have_opened_all(&self) -> bool {
        let has_all = |(hub, opened)| self.written.get(hub).is_none_or(|written| written.is_subset(opened));
        !self.opened.is_empty() && self.opened.iter().all(has_all)
    }

    pub fn are_running(&self) -> bool {
        !self.running.is_empty()
    }
}

impl Run<'_> {
    /// A system is quiet while they are still starting, too. Nothing says that they read a hub, so this gives up.
    pub(super) async fn await_companions(&mut self) -> Result<(), Halt> {
        let (mut wait, mut opened) = (Wait::on_emulator("the other applications"), 0);
        while self.companions.are_running() && !self.companions.have_opened_all() {
            if std::mem::replace(&mut opened, self.companions.opened.values().flatten().count()) < opened {
                wait.progressed = Instant::now();
            } else if wait.progressed.elapsed() > CLAIMS_WITHIN.min(self.patience / 2) {
                break;
            }
            self.pause(&mut wait, "they have not opened every partition").await?;
            self.observe().await?;
        }
        Ok(())
    }

    pub(super) fn start_companions(&mut self) -> Result<(), Halt> {
        if !self.companions.are_running() {
            self.companions.opened.values_mut().for_each(BTreeSet::clear);
        }
        for (index, (name, application)) in self.options.system.companions.iter().enumerate() {
            let is_running = self.companions.running.iter().any(|(running, _)| *running == index);
            if let Some(launch) = application.launch().filter(|_| !is_running) {
                let running = self.launcher.start(launch, name, |_| true).map_err(Halt::Broke)?;
                self.companions.running.push((index, running));
            }
        }
        Ok(())
    }

    async fn end_companion(&mut self, at: usize, ending: Ending) -> Result<(), Halt> {
        let (index, running) = &mut self.companions.running[at];
        let (lines, ended) = self.launcher.end(running, ending, self.patience).await;
        self.outputs
            .push(ConsumerOutput { consumer: self.options.system.companions[*index].0.clone(), lines });
        self.companions.running.remove(at);
        ended.map_err(Halt::Broke)
    }

    pub(super) async fn end_companions(&mut self, ending: Ending) -> Result<(), Halt> {
        let mut outcome = Ok(());
        while self.companions.are_running() {
            outcome = outcome.and(self.end_companion(0, ending).await);
        }
        outcome
    }

    pub(super) async fn supervise_companions(&mut self) -> Result<(), Halt> {
        let mut running = self.companions.running.iter_mut().enumerate();
        let Some((at, index, status)) = running.find_map(|(at, (index, it))| Some((at, *index, it.ended()?)))
        else {
            return Ok(());
        };
        self.end_companion(at, Ending::Abandon).await?;
        let crash = self.note_crash(&self.options.system.companions[index].0, status);
        self.companions.crashes += u64::from(!self.faults.is_obstructing());
        if self.companions.crashes >= CRASHES {
            return Err(Halt::Failed(crash));
        }
        tokio::time::sleep(PAUSE).await;
        self.start_companions()
    }
}
