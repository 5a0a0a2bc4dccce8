//! The processes of a drill's consumers, and what they say.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::ExitStatus;
use std::time::Instant;

use hubsim_client::Processor;
use tempfile::TempDir;

use super::Halt;
use crate::application::bundled::Complaints;
use crate::application::{Application, Line, Marker, Markers, Screen, Secrets, Surroundings};
use crate::drill::ConsumerOutput;
use crate::drill::options::Launch;
use crate::drill::validate::{Cast, role_of};

const BUNDLED_LINES: usize = 200;
/// Of a line in a report.
const SHOWN_CHARACTERS: usize = 2048;

pub enum Said {
    Marker(Marker),
    /// One that only the bundled client knows of.
    Failure {
        partition: u32,
        reason: String,
    },
}

pub enum Process {
    Bundled(Processor, Complaints),
    Application(Box<Application>),
}

/// One start of a consumer.
pub struct Instance {
    pub name: String,
    pub launch: Launch,
    /// Instances of one command share this number.
    pub application: u32,
    pub process: Option<Process>,
    pub markers: Markers,
    pub output: Vec<String>,
    pub started: Instant,
    /// The history's counts when it started.
    pub signs_before: u64,
    pub attaches_before: u64,
}

pub struct Consumers {
    pub cast: Cast,
    variables: Vec<(String, String)>,
    pub secrets: Secrets,
    pub instances: Vec<Instance>,
    said: Vec<(usize, Said)>,
    pub last_marker_at: Option<Instant>,
    /// The first that named no event.
    pub unreadable_marker: Option<String>,
    /// The applications that have had time to print a first marker.
    pub heard_out: BTreeSet<u32>,
    /// The applications whose command returned at once, and took their output with it.
    pub unheard: BTreeSet<u32>,
    /// Whether the running instances have been seen to share the partitions.
    pub are_sharing: bool,
    _scratch: TempDir,
}

impl Consumers {
    pub fn new(cast: Cast, surroundings: &Surroundings, scratch: TempDir) -> Self {
        let commands = cast.values().flat_map(|consumer| match &consumer.launch {
            Launch::Service { start, stop, kill } => vec![start.clone(), stop.clone(), kill.clone()],
            _ => vec![consumer.label.clone()],
        });
        Self {
            secrets: surroundings.secrets(&Vec::from_iter(commands)),
            cast,
            variables: surroundings.variables.clone(),
            instances: Vec::new(),
            said: Vec::new(),
            last_marker_at: None,
            unreadable_marker: None,
            heard_out: BTreeSet::new(),
            unheard: BTreeSet::new(),
            are_sharing: false,
            _scratch: scratch,
        }
    }

    pub fn has_applications(&self) -> bool {
        self.cast.values().any(|consumer| consumer.is_application())
    }

    pub fn application_of(&self, name: &str) -> u32 {
        let label = &self.cast[role_of(name)].label;
        self.cast.values().take_while(|consumer| consumer.label != *label).count() as u32
    }

    pub fn running_instances(&self) -> impl DoubleEndedIterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.process.is_some())
    }

    pub fn running(&self) -> usize {
        self.running_instances().count()
    }

    pub fn running_names(&self) -> Vec<String> {
        self.running_instances().map(|instance| instance.name.clone()).collect()
    }

    /// Gathers all that has been printed so far.
    pub fn listen(&mut self) {
        for (index, instance) in self.instances.iter_mut().enumerate() {
            match &instance.process {
                Some(Process::Application(application)) => application.read_output(),
                Some(Process::Bundled(_, complaints)) => {
                    for complaint in complaints.lock().drain(..) {
                        let failure =
                            complaint.failure.map(|(partition, reason)| Said::Failure { partition, reason });
                        self.said.extend(failure.map(|failure| (index, failure)));
                        if instance.output.len() < BUNDLED_LINES && !instance.output.contains(&complaint.line)
                        {
                            instance.output.push(complaint.line);
                        }
                    }
                }
                None => {}
            }
            for marker in instance.markers.take() {
                self.last_marker_at = Some(Instant::now());
                self.said.push((index, Said::Marker(marker)));
            }
        }
    }

    pub fn take_said(&mut self) -> Vec<(usize, Said)> {
        std::mem::take(&mut self.said)
    }

    /// A line of an application's, fit for a report.
    pub fn shown(&self, line: &str) -> String {
        self.secrets.hide(line).chars().take(SHOWN_CHARACTERS).collect()
    }

    /// What the newest running application printed last, for a line of progress.
    pub fn last_line(&self) -> Option<String> {
        let lines = self.instances.iter().rev().find_map(|instance| match &instance.process {
            Some(Process::Application(application)) => Some(application.output()),
            _ => None,
        })?;
        let line = self.shown(lines.iter().rfind(|line| !line.is_empty())?);
        Some(line.replace(char::is_control, " ").chars().take(200).collect())
    }

    /// An instance whose command has ended, other than one that only starts a service.
    pub fn ended_by_itself(&mut self) -> Option<(usize, ExitStatus)> {
        self.instances.iter_mut().enumerate().find_map(|(index, instance)| {
            let Some(Process::Application(application)) = &mut instance.process else { return None };
            let status = application.exit_status()?;
            if !(matches!(instance.launch, Launch::Service { .. }) && status.success()) {
                return Some((index, status));
            }
            if application.is_output_closed() {
                self.unheard.insert(instance.application);
            }
            None
        })
    }

    pub fn spawn(
        &self,
        command: &[OsString],
        instance: &str,
        screen: Screen,
        watch: impl FnMut(Line<'_>) -> bool + Send + 'static,
    ) -> Result<Application, Halt> {
        let variables =
            [&self.variables[..], &[("HUBSIM_INSTANCE".into(), instance.replace('#', "-"))]].concat();
        Application::start(command, &variables, screen, watch)
            .map_err(|error| Halt::Broke(self.secrets.hide(&error.to_string())))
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
