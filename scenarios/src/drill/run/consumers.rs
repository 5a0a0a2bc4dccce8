//! Starts and ends a drill's consumers, and collects what they say.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hubsim_client::Processor;
use parking_lot::Mutex;

use super::progress::Proof;
use super::{Halt, Run, bundled};
use crate::application::{Application, Secrets, shell};
use crate::checker::{Evidence, Fact, Trouble};
use crate::drill::ConsumerOutput;
use crate::drill::options::Launch;
use crate::drill::validate::{Cast, role_of};

/// As Kubernetes gives a pod.
const GRACE: Duration = Duration::from_secs(30);
/// For a service's last command, when the drill is over and perhaps interrupted.
const LAST_COMMAND: Duration = Duration::from_secs(30);
const BUNDLED_LINES: usize = 200;
const MARKER: &str = "HUBSIM processed ";

pub enum Said {
    /// The bundled client handled the event with this id.
    Id(u64),
    Failure {
        partition: u32,
        reason: String,
    },
    Line(String),
    /// What an application printed after the marker.
    Processed(String),
}

pub struct Record {
    instance: usize,
    said: Said,
}

/// Where one instance writes. The run empties it many times a second.
#[derive(Clone)]
pub struct Notebook {
    instance: usize,
    records: Arc<Mutex<Vec<Record>>>,
}

impl Notebook {
    pub fn write(&self, said: Said) {
        self.records.lock().push(Record { instance: self.instance, said });
    }
}

enum Process {
    Bundled(Processor),
    Application(Box<Application>),
}

struct Instance {
    name: String,
    launch: Launch,
    process: Option<Process>,
    output: Vec<String>,
    started: Instant,
    /// The count of signs of life when it started.
    signs_before: u64,
}

pub struct Consumers {
    pub cast: Cast,
    variables: Vec<(String, String)>,
    pub secrets: Secrets,
    instances: Vec<Instance>,
    records: Arc<Mutex<Vec<Record>>>,
    /// The applications that say what they process.
    telling: BTreeSet<String>,
    /// The first such line that named no event.
    pub unreadable_line: Option<String>,
}

impl Consumers {
    pub fn new(cast: Cast, variables: Vec<(String, String)>) -> Self {
        let commands = cast.values().flat_map(|consumer| match &consumer.launch {
            Launch::Service { start, stop, kill } => vec![start.clone(), stop.clone(), kill.clone()],
            _ => vec![consumer.label.clone()],
        });
        Self {
            secrets: Secrets::among(&variables, commands),
            cast,
            variables,
            instances: Vec::new(),
            records: Arc::default(),
            telling: BTreeSet::new(),
            unreadable_line: None,
        }
    }

    pub fn has_applications(&self) -> bool {
        self.cast.values().any(|consumer| consumer.is_application())
    }

    pub fn running(&self) -> usize {
        self.instances.iter().filter(|instance| instance.process.is_some()).count()
    }

    pub fn take_records(&self) -> Vec<Record> {
        std::mem::take(&mut self.records.lock())
    }

    fn tells(&self, instance: &Instance) -> bool {
        let consumer = &self.cast[role_of(&instance.name)];
        !consumer.is_application() || self.telling.contains(&consumer.label)
    }

    /// One silent consumer leaves a hole in the record, so then only the journal counts.
    pub fn evidence(&self) -> Evidence {
        let all_tell =
            !self.instances.is_empty() && self.instances.iter().all(|instance| self.tells(instance));
        if all_tell { Evidence::Processed } else { Evidence::Delivered }
    }

    pub fn proof(&self) -> Proof {
        match self.evidence() {
            Evidence::Delivered => Proof::Delivered,
            Evidence::Processed if self.has_applications() => Proof::ProcessedOnce,
            Evidence::Processed => Proof::ProcessedOnThisLink,
        }
    }

    /// How long the newest instance has gone without any sign of a consumer, if there has been none.
    pub fn silent_for(&self, signs_of_life: u64) -> Option<(&str, Duration)> {
        let newest = self.instances.iter().rfind(|instance| instance.process.is_some())?;
        (newest.signs_before == signs_of_life).then(|| (newest.name.as_str(), newest.started.elapsed()))
    }

    /// What the newest running application printed last, for a line of progress.
    pub fn last_line(&self) -> Option<String> {
        let lines = self.instances.iter().rev().find_map(|instance| match &instance.process {
            Some(Process::Application(application)) => Some(application.output()),
            _ => None,
        })?;
        let line = self.secrets.hide(lines.iter().rfind(|line| !line.is_empty())?);
        Some(line.replace(char::is_control, " ").chars().take(200).collect())
    }

    /// Fails if an application has ended by itself.
    pub fn require_alive(&mut self, signs_of_life: u64) -> Result<(), Halt> {
        for instance in &mut self.instances {
            let Some(Process::Application(application)) = &mut instance.process else { continue };
            let is_service = matches!(instance.launch, Launch::Service { .. });
            let Some(status) = application.exit_status().filter(|status| !(is_service && status.success()))
            else {
                continue;
            };
            let name = &instance.name;
            if instance.signs_before < signs_of_life {
                return Err(Halt::GaveUp(format!("`{name}` ended by itself ({status})")));
            }
            let likely = match status.code() {
                Some(126 | 127) => "the command was not found, or cannot be run",
                Some(0) => "it must keep running until it is stopped",
                _ => "it may lack a library or a variable",
            };
            return Err(Halt::Broke(format!(
                "`{name}` ended ({status}) before it reached the emulator: {likely}"
            )));
        }
        Ok(())
    }

    fn spawn(
        &self,
        command: &[OsString],
        instance: &str,
        notebook: Option<Notebook>,
    ) -> Result<Application, Halt> {
        let variables =
            [&self.variables[..], &[("HUBSIM_INSTANCE".into(), instance.replace('#', "-"))]].concat();
        // The marker may follow a logger's prefix.
        let watch = move |line: &str| match line.split_once(MARKER).zip(notebook.as_ref()) {
            Some(((_, event), notebook)) => {
                notebook.write(Said::Processed(event.into()));
                false
            }
            None => true,
        };
        Application::start(command, &variables, watch).map_err(|error| Halt::Broke(error.to_string()))
    }

    /// Runs a line for the shell to its end.
    pub async fn run_command(&self, line: &str, instance: &str, patience: Duration) -> Result<(), Halt> {
        let (mut command, began) = (self.spawn(&shell(line), instance, None)?, Instant::now());
        while command.exit_status().is_none() && began.elapsed() < patience {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let status = command.exit_status();
        command.kill().await;
        let last = self.secrets.hide(&command.output().pop().unwrap_or_default());
        let line = self.secrets.hide(line);
        match status {
            Some(status) if status.success() => Ok(()),
            Some(status) => Err(Halt::Broke(format!("`{line}` failed ({status}): {last}"))),
            None => Err(Halt::Broke(format!("`{line}` did not end in time: {last}"))),
        }
    }

    /// The process stays in its place until it has ended, so that an interruption here still leaves it to `end_all`.
    async fn end(&mut self, index: usize, gently: bool, patience: Duration) -> Result<(), Halt> {
        let Instance { name, launch, .. } = &self.instances[index];
        let (commanded, grace) = match launch {
            Launch::Service { stop, kill, .. } => (
                self.run_command(if gently { stop } else { kill }, name, patience).await,
                Duration::from_secs(1),
            ),
            _ => (Ok(()), GRACE),
        };
        let instance = &mut self.instances[index];
        if let Some(Process::Application(application)) = &mut instance.process {
            match gently {
                true => drop(application.stop(grace).await),
                false => application.kill().await,
            }
            instance.output = application.output().iter().map(|line| self.secrets.hide(line)).collect();
        }
        if let Some(Process::Bundled(processor)) = instance.process.take().filter(|_| gently) {
            let _ = tokio::time::timeout(grace, processor.stop()).await;
        }
        commanded
    }

    /// Returns what could not be stopped.
    pub async fn end_all(&mut self) -> Vec<String> {
        let mut failures = Vec::new();
        for index in 0..self.instances.len() {
            if self.instances[index].process.is_some()
                && let Err(Halt::Broke(why)) = self.end(index, false, LAST_COMMAND).await
            {
                failures.push(why);
            }
        }
        failures
    }

    pub fn output(&self) -> Vec<ConsumerOutput> {
        let spoken = self.instances.iter().filter(|instance| !instance.output.is_empty());
        spoken
            .map(|instance| ConsumerOutput {
                consumer: instance.name.clone(),
                lines: instance.output.clone(),
            })
            .collect()
    }
}

impl Run<'_> {
    pub(super) async fn start(&mut self, name: &str) -> Result<(), Halt> {
        self.observe().await?;
        let index = self.consumers.instances.len();
        self.observer.record(Fact::Started { instance: index as u64 });
        let notebook = Notebook { instance: index, records: self.consumers.records.clone() };
        let launch = self.consumers.cast[role_of(name)].launch.clone();
        let application = |command: &[OsString]| {
            self.consumers
                .spawn(command, name, Some(notebook.clone()))
                .map(Box::new)
                .map(Process::Application)
        };
        let process = match &launch {
            Launch::Command(command) => application(command)?,
            Launch::Service { start, .. } => application(&shell(start))?,
            Launch::Bundled(quirks) => {
                let options = self.stage.client(&format!("{name}.{index}"))?.quirks(*quirks);
                let (store, seed) =
                    (self.store.blobs.clone(), self.options.seed_in_force().wrapping_add(index as u64));
                Process::Bundled(
                    bundled::start(options, self.drill.plan.group(), store, seed, notebook).await?,
                )
            }
        };
        self.consumers.instances.push(Instance {
            name: name.into(),
            launch,
            process: Some(process),
            output: Vec::new(),
            started: Instant::now(),
            signs_before: self.observer.progress.signs_of_life,
        });
        Ok(())
    }

    /// Ends an instance, and frees what it still owned, so that its successor need not wait for an expiry.
    pub(super) async fn end(&mut self, name: &str, gently: bool) -> Result<(), Halt> {
        self.observe().await?;
        self.consumers.require_alive(self.observer.progress.signs_of_life)?;
        let partitions = &self.observer.progress.partitions;
        let before: Vec<_> = partitions
            .iter()
            .map(|p| (p.reader.as_ref().map(|reader| reader.number), p.owner.clone()))
            .collect();
        let Some(index) = self.consumers.instances.iter().rposition(|instance| instance.name == name) else {
            return Ok(());
        };
        self.consumers.end(index, gently, self.patience).await?;

        // Its links show whose id was its own. Until they close, the emulator would go on delivering to it.
        let was_last = self.consumers.running() == 0;
        let mut gone = BTreeSet::from([format!("{name}.{index}")]);
        let began = Instant::now();
        loop {
            self.observe().await?;
            let now = self
                .observer
                .progress
                .partitions
                .iter()
                .map(|p| p.reader.as_ref().map(|reader| reader.number));
            let closed: Vec<_> =
                now.clone().zip(&before).filter(|(now, (was, _))| was.is_some() && now != was).collect();
            gone.extend(closed.iter().filter_map(|(_, (_, owner))| owner.clone()));
            let settled = if was_last { now.flatten().count() == 0 } else { !closed.is_empty() };
            if settled || began.elapsed() > Duration::from_secs(5) {
                break;
            }
            tokio::time::sleep(super::waits::TICK).await;
        }
        if was_last {
            self.observer.progress.forget_readers();
        }
        // With the store out, its ownership is left to expire.
        if self.store.release(|owner| was_last || gone.contains(owner)).await.unwrap_or(false) {
            self.assumptions
                .insert("the drill released an ended instance's partitions, in place of their expiry".into());
        }
        Ok(())
    }

    pub(super) fn take_record(&mut self, Record { instance, said }: Record) {
        let progress = &self.observer.progress;
        let event = match said {
            Said::Id(id) => self.sender.event_with(id),
            Said::Processed(line) => {
                let role = role_of(&self.consumers.instances[instance].name);
                self.consumers.telling.insert(self.consumers.cast[role].label.clone());
                let event = parse_processed(&line)
                    .and_then(|(partition, offset)| self.scout.event_at(partition, offset, progress));
                if event.is_none() {
                    let Consumers { unreadable_line, secrets, .. } = &mut self.consumers;
                    unreadable_line.get_or_insert_with(|| secrets.hide(&format!("{MARKER}{line}")));
                }
                event
            }
            Said::Failure { partition, reason } => {
                let trouble = Trouble { track: progress.track(partition), filter: None, code: None, reason };
                return self.observer.record(Fact::Trouble(Box::new(trouble)));
            }
            Said::Line(line) => {
                let output = &mut self.consumers.instances[instance].output;
                if output.len() < BUNDLED_LINES && !output.contains(&line) {
                    output.push(line);
                }
                None
            }
        };
        event
            .into_iter()
            .for_each(|span| self.observer.record(Fact::Processed { instance: instance as u64, span }));
    }
}

/// A logger may go on after the offset, with a quote or a brace.
fn parse_processed(text: &str) -> Option<(u32, &str)> {
    let mut words = text.split_whitespace();
    let partition = words.next()?.parse().ok()?;
    Some((partition, words.next()?.split(|c: char| !c.is_ascii_digit() && c != ':').next()?))
}
