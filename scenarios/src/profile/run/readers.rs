//! One consumer group of a run: instances of the bundled processor, or of the user's command.

use std::ffi::OsString;
use std::time::Duration;

use hubsim_client::DEFAULT_CONSUMER_GROUP;
use hubsim_emulator::unstable::Scratch;

use super::command::{CommandWatch, Traffic};
use super::part::{Part, available_cores, pinned};
use super::session::Stage;
use super::{ProfileError, Result};
use crate::application::{
    Application, Line, Name, Screen, Secrets, Surroundings, Variables, expand, part, shell,
};
use crate::history::Names;
use crate::profile::report::{EMULATOR, processor_part};
use crate::profile::spec::{COMMAND_VARIABLES, Command, Processor, Spec};
use crate::profile::worker::CONTAINER;
use crate::profile::worker::protocol::{Addresses, ConsumeJob, Job, Order, Origin, Status, Tally};

const GRACE: Duration = Duration::from_secs(5);
const LAST_LINES: usize = 15;

pub(super) struct Readers {
    pub name: String,
    /// The hub's key in the file.
    pub hub: String,
    pub status: Status,
    pub finishing: bool,
    pub parts: Vec<Part>,
    pub applications: Vec<Application>,
    pub watch: Option<CommandWatch>,
    /// What the run should say of the command's surroundings.
    pub notes: Vec<String>,
    pub secrets: Secrets,
    scratch: Option<Scratch>,
}

/// Hands out cores in turn, from those that the processors share.
pub(super) struct Cores {
    pool: Vec<usize>,
    limited: bool,
    next: usize,
}

impl Cores {
    pub fn new(shared: Option<usize>) -> Self {
        let pool = available_cores().into_iter().take(shared.unwrap_or(usize::MAX)).collect();
        Self { pool, limited: shared.is_some(), next: 0 }
    }

    fn take(&mut self, count: Option<usize>) -> Option<Vec<usize>> {
        let Some(count) = count else { return self.limited.then(|| self.pool.clone()) };
        self.next += count;
        Some(self.pool.iter().cycle().skip(self.next - count).take(count).copied().collect())
    }
}

impl Readers {
    fn new(name: &str, hub: &str) -> Self {
        Self {
            name: name.into(),
            hub: hub.into(),
            status: Status::default(),
            finishing: false,
            parts: Vec::new(),
            applications: Vec::new(),
            watch: None,
            notes: Vec::new(),
            secrets: Secrets::default(),
            scratch: None,
        }
    }

    pub async fn start(
        stage: &Stage<'_>,
        name: &str,
        settings: &Processor,
        cores: &mut Cores,
    ) -> Result<Self> {
        let mut readers = Self::new(name, stage.spec.hub_of(&settings.hub));
        let group = settings.group.as_deref().unwrap_or(name);
        if let Some(admin) = stage.service.admin.as_ref().filter(|_| settings.command.is_some()) {
            let (names, traffic) = readers.describe(stage, settings, group);
            readers.watch =
                Some(CommandWatch::open(admin, names, traffic).await.map_err(ProfileError::of(EMULATOR))?);
            readers.scratch = Some(Scratch::new().map_err(ProfileError::from)?);
        }
        for instance in 0..settings.instances {
            let cores = cores.take(settings.cores);
            if let Some(command) = &settings.command {
                readers.start_application(stage, settings, command, group, cores.as_deref())?;
            } else {
                let job = readers.job(stage, &stage.service.distant, settings, group, instance);
                readers.parts.push(
                    Part::start::<()>(processor_part(name), stage.program, cores.as_deref(), job).await?.0,
                );
            }
        }
        Ok(readers)
    }

    /// What a command is to read.
    fn describe(&self, stage: &Stage<'_>, settings: &Processor, group: &str) -> (Names, Traffic) {
        let (spec, origins) = (stage.spec, stage.origins(&self.hub));
        let groups = spec.processors.iter().map(|(name, processor)| processor.group.as_ref().unwrap_or(name));
        let names = Names {
            hub: spec.hub_name(&self.hub).into(),
            group: group.into(),
            container: settings.container.as_deref().unwrap_or(CONTAINER).into(),
            key_name: part(&stage.service.distant.connection_string, "SharedAccessKeyName=").into(),
            other_groups: groups.filter(|other| !other.eq_ignore_ascii_case(group)).cloned().collect(),
            ..Names::default()
        };
        let paced = origins.iter().all(|producer| producer.events == 0);
        let rate = origins.iter().filter(|_| paced).map(|producer| producer.total_rate()).sum();
        let backlog = origins.iter().map(|producer| producer.backlog).sum();
        // A limit on the sample's own drain is about the start too.
        let holds_backlog = backlog > 0 && spec.deadline.is_some() && spec.thresholds.max_drain.is_none();
        (names, Traffic { backlog, rate, holds_backlog })
    }

    /// Reads a hub after the run, only to learn what is in it.
    pub async fn audit(stage: &Stage<'_>, hub: &str) -> Result<Self> {
        let mut readers = Self::new(hub, hub);
        let settings = Processor {
            batch: 1000,
            prefetch: 1000,
            checkpoint_interval: Duration::MAX,
            ..Processor::default()
        };
        let job = readers.job(stage, &stage.service.direct, &settings, DEFAULT_CONSUMER_GROUP, 0);
        readers
            .parts
            .push(Part::start::<()>(format!("the check of {hub}"), stage.program, None, job).await?.0);
        Ok(readers)
    }

    fn job(
        &self,
        stage: &Stage<'_>,
        addresses: &Addresses,
        settings: &Processor,
        group: &str,
        instance: usize,
    ) -> Job {
        let (spec, read_only) = (stage.spec, stage.target.is_read_only());
        let partitions =
            stage.before[&self.hub].iter().skip(instance).step_by(settings.instances).map(|partition| {
                (
                    partition.id.clone(),
                    (!read_only && !partition.is_empty).then(|| partition.last_offset.clone()),
                )
            });
        let origins = spec.paths_to(&self.hub).into_iter().filter_map(|path| {
            let (name, producer) = spec.producers.iter().nth(path.producer)?;
            Some((
                path.producer,
                Origin { name: name.clone(), devices: producer.devices, ordered: path.ordered },
            ))
        });
        Job::Consume(Box::new(ConsumeJob {
            run: (!read_only).then_some(stage.run),
            connection_string: addresses.connection_string.clone(),
            blob_connection_string: addresses.blob_connection_string.clone(),
            hub: spec.hub_name(&self.hub).into(),
            group: group.into(),
            partitions: partitions.collect(),
            origins: origins.collect(),
            forward: settings
                .forward
                .iter()
                .map(|(hub, forward)| (spec.hub_name(hub).into(), forward.route))
                .collect(),
            settings: settings.clone(),
        }))
    }

    fn start_application(
        &mut self,
        stage: &Stage<'_>,
        settings: &Processor,
        command: &Command,
        group: &str,
        cores: Option<&[usize]>,
    ) -> Result<()> {
        let addresses = stage.service.distant.clone();
        let container = settings.container.as_deref().unwrap_or(CONTAINER);
        let ours = Variables {
            other_hubs: Vec::new(),
            connection_string: addresses.connection_string,
            hub: stage.spec.hub_name(&self.hub).into(),
            group: group.into(),
            blob_container: addresses.blob_connection_string.as_ref().map(|_| container.into()),
            blob_connection_string: addresses.blob_connection_string,
            admin: addresses.http,
            kafka: addresses.kafka,
        };
        let mut variables = ours.pairs();
        variables.extend(
            self.scratch.iter().map(|it| ("HUBSIM_SCRATCH".into(), it.path().to_string_lossy().into())),
        );
        variables.push(("HUBSIM_BATCH".into(), settings.batch.to_string()));
        variables.push(("HUBSIM_PREFETCH".into(), settings.prefetch.to_string()));
        let expand = |text| expand(text, COMMAND_VARIABLES, &variables);
        let own: Vec<_> = settings.env.iter().map(|(name, text)| (name.clone(), expand(text))).collect();
        variables.extend(own);
        let command: Vec<OsString> = match command {
            Command::Line(line) => shell(line),
            Command::Words(words) => words.iter().map(Into::into).collect(),
        };
        let surroundings = Surroundings::new(&ours, variables, &stage.spec.keep_env);
        let markers = self.watch.as_mut().map(CommandWatch::add_instance).unwrap_or_default();
        let watch = move |line: Line<'_>| markers.find_in(line);
        let application =
            pinned(cores, || Application::start(&command, &surroundings.variables, Screen::Terminal, watch));
        self.secrets =
            surroundings.secrets(&Vec::from_iter(command.iter().map(|word| word.to_string_lossy().into())));
        self.notes = surroundings.notes;
        self.applications.push(application.map_err(ProfileError::of(processor_part(&self.name)))?);
        Ok(())
    }

    /// Gives an order to every instance, and keeps the sum of their answers.
    pub async fn order(&mut self, order: Order, start: u64) -> Result<()> {
        let Some(watch) = &mut self.watch else {
            self.status = order_all(&mut self.parts, order).await?;
            return Ok(());
        };
        self.status = watch.status(start);
        // A command may well end by itself once it has read everything.
        let ended: Vec<_> = self.applications.iter_mut().map(Application::exit_status).collect();
        let crashed = ended.iter().position(|status| status.is_some_and(|status| !status.success()));
        let never_read = ended.iter().all(Option::is_some) && watch.attached() == 0;
        match crashed.or(never_read.then_some(0)).and_then(|index| Some((index, ended[index]?))) {
            Some((index, status)) if !self.status.done => {
                Err(self.complaint(index, format!("ended early ({status})")).await)
            }
            _ => Ok(()),
        }
    }

    /// Whether a command has opened nothing, and goes on using names of its own.
    pub fn is_misnamed(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.attached() == 0 && watch.recorder.misnamed.has_lasted())
    }

    pub async fn never_opened(&mut self, spec: &Spec) -> ProfileError {
        let (name, hub) = (&self.name, &self.hub);
        let likely = match self.watch.as_ref().map(|watch| watch.recorder.misnamed.name()) {
            Some(Some(Name::Hub(used))) => {
                format!(": it asks for the hub '{used}'; set hubs.{hub}.name to that")
            }
            Some(Some(Name::Group(used))) => {
                format!(": it reads as the group '{used}'; set processors.{name}.group to that")
            }
            Some(Some(Name::Container(said))) => format!(": {said}; set processors.{name}.container"),
            Some(None) => format!(
                ": if it does not read EVENTHUB_CONNECTION_STRING and BLOB_CONNECTION_STRING, pass them on in \
                 processors.{name}.env"
            ),
            None => String::new(),
        };
        let group = spec.processors[name].group.as_ref().unwrap_or(name);
        let what =
            format!("did not open the partitions of {} as the group {group}{likely}", spec.hub_name(hub));
        self.complaint(0, what).await
    }

    /// With the last words of that instance, if it is a command.
    async fn complaint(&mut self, instance: usize, what: String) -> ProfileError {
        let mut message = format!("{} {what}", processor_part(&self.name));
        if let Some(application) = self.applications.get_mut(instance) {
            application.kill().await;
            let lines = application.output();
            for line in &lines[lines.len().saturating_sub(LAST_LINES)..] {
                message += &format!("\n  | {}", self.secrets.hide(line).replace(char::is_control, " "));
            }
        }
        ProfileError(message)
    }

    pub async fn stop(self) {
        for mut application in self.applications {
            application.stop(GRACE).await;
        }
        futures_util::future::join_all(self.parts.into_iter().map(Part::stop)).await;
    }
}

pub(super) async fn order_all(parts: &mut [Part], order: Order) -> Result<Status> {
    let mut sum = Status { ready: true, done: true, ..Status::default() };
    for part in parts {
        let status = part.order(order).await?;
        sum.events += status.events;
        sum.ready &= status.ready;
        sum.done &= status.done;
        sum.slowest = sum.slowest.max(status.slowest);
    }
    Ok(sum)
}

pub(super) async fn tally_all(parts: &mut [Part]) -> Result<Vec<Tally>> {
    futures_util::future::try_join_all(parts.iter_mut().map(|part| part.ask(Order::Tally))).await
}
