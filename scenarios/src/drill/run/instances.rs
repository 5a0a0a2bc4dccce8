//! Starting and ending an instance, as the service sees it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::consumers::{Instance, Process};
use super::observe::TICK;
use super::{Halt, Run};
use crate::application::bundled::{self, Complaints};
use crate::application::{Markers, Screen, shell};
use crate::checker::Evidence;
use crate::drill::options::Launch;
use crate::drill::validate::role_of;
use crate::history::Fact;

/// As Kubernetes gives a pod.
const GRACE: Duration = Duration::from_secs(30);
/// For a service's last command, when the drill is over and perhaps interrupted.
const LAST_COMMAND: Duration = Duration::from_secs(30);
/// The system closes a dead process's sockets at once, so this is only for a busy machine.
const LINKS_CLOSE_WITHIN: Duration = Duration::from_secs(5);
/// A service's command may only ask it to stop.
const SERVICE_STOPS_WITHIN: Duration = Duration::from_secs(15);
/// For a marker that a pipe or a logger still holds. It is a little more than the checker allows for that.
const MARKERS_ARRIVE_WITHIN: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stop,
    Kill,
    /// A kill of one that has crashed, or for which the drill has no more use.
    Abandon,
}

impl Run<'_> {
    pub(super) async fn start(&mut self, name: &str) -> Result<(), Halt> {
        self.observe().await?;
        let (index, markers) = (self.consumers.instances.len(), Markers::default());
        let (launch, application) =
            (self.consumers.cast[role_of(name)].launch.clone(), self.consumers.application_of(name));
        let spawn = |command: &[OsString]| {
            let markers = markers.clone();
            let spawned =
                self.consumers.spawn(command, name, Screen::Terminal, move |line| markers.find_in(line));
            spawned.map(|application| Process::Application(Box::new(application)))
        };
        let process = match &launch {
            Launch::Command(command) => spawn(command)?,
            Launch::Service { start, .. } => spawn(&shell(start))?,
            Launch::Bundled(quirks) => {
                let options = self.stage.client(&format!("{name}.{index}"))?.quirks(*quirks);
                let (store, seed) =
                    (self.store.blobs.clone(), self.options.seed_in_force().wrapping_add(index as u64));
                let complaints = Complaints::default();
                let said = (markers.clone(), complaints.clone());
                Process::Bundled(
                    bundled::start(options, self.drill.plan.group(), store, seed, said).await?,
                    complaints,
                )
            }
        };
        let owes_markers = match self.options.evidence {
            Some(level) => level == Evidence::Processed,
            None => matches!(launch, Launch::Bundled(_)),
        };
        self.recorder.record(Fact::Started { instance: index as u64, application, owes_markers });
        self.consumers.are_sharing = false;
        self.consumers.instances.push(Instance {
            name: name.into(),
            launch,
            application,
            process: Some(process),
            markers,
            output: Vec::new(),
            started: Instant::now(),
            signs_before: self.history().signs_of_life,
            attaches_before: self.history().attaches,
        });
        Ok(())
    }

    /// Ends an instance, and frees what it still owned, so that its successor need not wait for an expiry.
    pub(super) async fn end(&mut self, name: &str, ending: Ending) -> Result<(), Halt> {
        // Whatever goes wrong with watching, the process must still be ended.
        let watched = self.watch_before(ending).await;
        let is_it = |instance: &Instance| instance.name == name && instance.process.is_some();
        let Some(index) = self.consumers.instances.iter().rposition(is_it) else { return watched };
        let held = |run: &Self, partition| {
            run.history().partition(partition).open_reader().map(|reader| reader.number)
        };
        let before =
            self.partitions().map(|index| (held(self, index), self.history().partition(index).owner.clone()));
        let before: Vec<_> = before.collect();
        let is_service = matches!(self.consumers.instances[index].launch, Launch::Service { .. });
        self.end_process(index, ending).await.and(watched)?;

        // An instance has ended when its links have. They also show whose id was its own.
        let (was_last, began) = (self.consumers.running() == 0, Instant::now());
        let limit =
            if is_service && ending == Ending::Stop { SERVICE_STOPS_WITHIN } else { LINKS_CLOSE_WITHIN };
        let mut gone = BTreeSet::from([format!("{name}.{index}")]);
        let has_ended = loop {
            self.observe().await?;
            let closed = self
                .partitions()
                .zip(&before)
                .filter(|(index, (was, _))| was.is_some() && held(self, *index) != *was);
            let closed: Vec<_> = closed.map(|(_, (_, owner))| owner).collect();
            gone.extend(closed.iter().copied().flatten().cloned());
            let has_ended =
                if was_last { self.history().open_links().is_empty() } else { !closed.is_empty() };
            if has_ended || began.elapsed() > limit {
                break has_ended;
            }
            tokio::time::sleep(TICK).await;
        };
        self.recorder.record(Fact::Ended { instance: index as u64 });
        let had_links = was_last || std::mem::take(&mut self.consumers.are_sharing);
        if !has_ended && had_links && self.consumers.has_applications() && !self.faults.may_silence() {
            return Err(Halt::Blind(format!(
                "`{name}` outlived its command, and went on reading where the drill could not hear or stop it. If it is a \
                 container, drill it with --compose SERVICE or --image NAME; otherwise give --stop and --kill commands \
                 that end it. It may still be running"
            )));
        }
        // With the store out, its ownership is left to expire.
        let released = self.store.release(|owner| was_last || gone.contains(owner)).await.unwrap_or(false);
        if released || was_last && self.stage.admin.evict_kafka_members().await? > 0 {
            let liberty = "the drill released an ended instance's partitions, in place of their expiry";
            self.recorder.assumptions.insert(liberty.into());
        }
        Ok(())
    }

    async fn watch_before(&mut self, ending: Ending) -> Result<(), Halt> {
        self.observe().await?;
        if ending != Ending::Abandon {
            Box::pin(self.supervise()).await?;
        }
        let began = Instant::now();
        while ending == Ending::Kill
            && self.history().awaits_markers()
            && began.elapsed() < MARKERS_ARRIVE_WITHIN
        {
            tokio::time::sleep(TICK).await;
            self.observe().await?;
        }
        Ok(())
    }

    /// The process stays in its place until it has ended, so that an interruption here still leaves it to be killed.
    async fn end_process(&mut self, index: usize, ending: Ending) -> Result<(), Halt> {
        let Instance { name, launch, .. } = &self.consumers.instances[index];
        let (commanded, grace) = match launch {
            Launch::Service { stop, kill, .. } => {
                let (line, limit) = match ending {
                    Ending::Stop => (stop, self.patience),
                    Ending::Kill => (kill, self.patience),
                    Ending::Abandon => (kill, LAST_COMMAND),
                };
                let ran = self.run_command_within(line, name, limit).await;
                (ran.map_err(|halt| Halt::Broke(halt.into_reason())), Duration::from_secs(1))
            }
            _ => (Ok(()), GRACE),
        };
        if let Some(Process::Application(application)) = &mut self.consumers.instances[index].process {
            match ending {
                Ending::Stop => drop(application.stop(grace).await),
                Ending::Kill | Ending::Abandon => application.kill().await,
            }
            let lines = application.output();
            self.consumers.instances[index].output =
                lines.iter().map(|line| self.consumers.shown(line)).collect();
        }
        self.consumers.listen();
        if let Some(Process::Bundled(processor, _)) = self.consumers.instances[index].process.take()
            && ending == Ending::Stop
        {
            let _ = tokio::time::timeout(grace, processor.stop()).await;
        }
        commanded
    }

    /// Runs a line for the shell to its end.
    pub(super) async fn run_command(&self, line: &str, instance: &str) -> Result<(), Halt> {
        self.run_command_within(line, instance, self.patience).await
    }

    async fn run_command_within(&self, line: &str, instance: &str, limit: Duration) -> Result<(), Halt> {
        let (mut command, began) =
            (self.consumers.spawn(&shell(line), instance, Screen::Pipe, |_| true)?, Instant::now());
        while command.exit_status().is_none() && began.elapsed() < limit {
            tokio::time::sleep(TICK).await;
        }
        let status = command.exit_status();
        command.kill().await;
        let (last, line) =
            (self.consumers.shown(&command.output().pop().unwrap_or_default()), self.consumers.shown(line));
        match status {
            Some(status) if status.success() => Ok(()),
            Some(status) => Err(Halt::Failed(format!("`{line}` failed ({status}): {last}"))),
            None => Err(Halt::Broke(format!("`{line}` did not end in time: {last}"))),
        }
    }
}
