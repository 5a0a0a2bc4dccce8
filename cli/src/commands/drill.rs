//! `hubsim drill`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hubsim_scenarios::unstable::Matrix;
use hubsim_scenarios::{Drill, DrillConsumer, DrillError, DrillOptions, Evidence};
use serde::Serialize;
use serde_json::json;

use super::{Common, assignment};
use crate::failure::Failure;
use crate::output::{note, print, table};
use crate::signals::stop_requested;

const ABOUT_MATRIX: &str =
    "Every pair of the generation that wrote a checkpoint and the one that resumes from it.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the built-in drills
    List,
    /// Print a built-in drill, as a file to start your own from
    Show {
        /// Its name
        name: String,
    },
    /// Print the JSON schema of drill files
    Schema,
    /// Run a drill, and give a verdict
    Run(Box<Run>),
}

#[derive(clap::Args)]
pub struct Run {
    /// A built-in drill, or a TOML file
    #[arg(value_name = "NAME|FILE")]
    drill: String,
    /// Seeds the sends, load balancing and faults
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    /// Run under this many seeds, and pass only if all do
    #[arg(long, value_name = "COUNT", conflicts_with = "all_policies")]
    seeds: Option<u64>,
    /// Run the bundled client as this generation or library; old=G sets the old one [default: resilient]
    #[arg(long, value_name = "[NAME=]G")]
    generation: Vec<String>,
    /// Write report.html, report.json and junit.xml here
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    /// Set a geo-replication policy
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    policy: Vec<(String, String)>,
    /// Run again under each alternative to the undocumented choices that the run touched
    #[arg(long)]
    all_policies: bool,
    /// How long one step may wait [default: 1m, or 5m for an application]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    patience: Option<Duration>,
    #[command(flatten)]
    application: Application,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Drilling your application")]
struct Application {
    /// A shell command to run as the consumer called `old` or `new`
    #[arg(long, value_name = "NAME=COMMAND", value_parser = named_command)]
    app: Vec<(String, String)>,
    /// The command that stops it, if it is a service that --app only starts
    #[arg(long, value_name = "NAME=COMMAND", value_parser = named_command)]
    stop: Vec<(String, String)>,
    /// The command that kills that service [default: the one that stops it]
    #[arg(long, value_name = "NAME=COMMAND", value_parser = named_command)]
    kill: Vec<(String, String)>,
    /// Give it a variable, such as 'CONNECTION=${EVENTHUB_CONNECTION_STRING}'
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// Let it inherit this variable as it is, even if that is a connection string
    #[arg(long, value_name = "NAME")]
    keep_env: Vec<String>,
    /// Judge at this level: delivered or processed [default: the best that it offers]
    #[arg(long, value_name = "LEVEL", value_parser = evidence)]
    evidence: Option<Evidence>,
    /// A shell command that empties its own state, before each run
    #[arg(long, value_name = "COMMAND")]
    reset: Option<String>,
    /// The hub's name, if the application has one built in
    #[arg(long, value_name = "NAME")]
    hub: Option<String>,
    /// The consumer group, likewise
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The Blob container, likewise
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Take event bodies from the lines of this file
    #[arg(long, value_name = "FILE")]
    bodies: Option<PathBuf>,
    /// Keep and watch checkpoints in this Blob account, instead of the emulator's
    #[arg(long, env = "HUBSIM_DRILL_STORE", hide_env_values = true, value_name = "CONNECTION_STRING")]
    store: Option<String>,
    /// The host by which it reaches this machine; the emulator then listens on every interface
    #[arg(long, value_name = "HOST")]
    advertise_host: Option<String>,
    /// Send it to the TLS port, with variables for the CA and a managed identity
    #[arg(long)]
    tls: bool,
    /// The program to run as the consumer, and its arguments
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn named_command(text: &str) -> Result<(String, String), String> {
    assignment(text).map_err(|_| "name the consumer, as in new='python app.py'".into())
}

fn evidence(text: &str) -> Result<Evidence, String> {
    let mut levels = [Evidence::Delivered, Evidence::Processed].into_iter();
    levels.find(|level| level.to_string() == text).ok_or_else(|| "choose delivered or processed".into())
}

impl From<DrillError> for Failure {
    fn from(error: DrillError) -> Self {
        if matches!(error, DrillError::Unavailable(_)) { Self::refused(error) } else { Self::usage(error) }
    }
}

pub async fn run(command: Command, common: &Common) -> Result<(), Failure> {
    match command {
        Command::List => {
            let mut drills = Vec::new();
            for name in Drill::built_in_names() {
                drills.push([name.to_owned(), Drill::built_in(name)?.about().to_owned()]);
            }
            drills.push([Matrix::NAME, ABOUT_MATRIX].map(String::from));
            let listed: Vec<_> =
                drills.iter().map(|[name, about]| json!({ "name": name, "about": about })).collect();
            common.show(&listed, |_| table(["DRILL", "WHAT IT REHEARSES"], drills))
        }
        Command::Show { name } => {
            let source = if name == Matrix::NAME { Matrix::source() } else { find(&name)?.source().into() };
            common.show(&json!({ "name": name, "toml": source }), |_| source.trim_end())
        }
        Command::Schema => print(format_args!("{:#}", Drill::json_schema())),
        Command::Run(run) => run.run(common).await,
    }
}

/// A built-in name wins over a directory that happens to have it, such as that of an earlier report.
fn find(name: &str) -> Result<Drill, DrillError> {
    let is_file = Path::new(name).is_file() || name.contains(['/', '\\', '.']);
    if is_file && !Drill::built_in_names().any(|known| known == name) {
        Drill::from_file(name)
    } else {
        Drill::built_in(name)
    }
}

impl Run {
    async fn run(self, common: &Common) -> Result<(), Failure> {
        let options = self.options(common)?;
        if self.drill == Matrix::NAME {
            if self.seeds.is_some() || self.all_policies {
                return Err(Failure::usage("the matrix runs under one seed and one set of policies"));
            }
            self.make_report_directory()?;
            let matrix = Matrix::run(&options).await?;
            return self.finish(common, &matrix, [matrix.to_html(), matrix.to_junit()], matrix.passed);
        }
        let drill = self.application.rename(find(&self.drill)?);
        self.make_report_directory()?;
        let report = match self.seeds {
            Some(count) => drill.run_seeds(&options, count).await?,
            None if self.all_policies => drill.run_under_all_policies(&options).await?,
            None => drill.run(&options).await?,
        };
        self.finish(common, &report, [report.to_html(), report.to_junit()], report.passed)
    }

    fn options(&self, common: &Common) -> Result<DrillOptions, Failure> {
        let options =
            DrillOptions::default().seed(self.seed).on_progress(|line| note(line)).stop_on(stop_requested()?);
        let mut options =
            self.policy.iter().fold(options, |options, (name, value)| options.policy(name, value));
        let mut consumers = self.application.consumers()?;
        for text in &self.generation {
            let (name, generation) = text.split_once('=').unwrap_or(("new", text));
            consumers.push((name.into(), DrillConsumer::generation(generation)?));
        }
        let mut named = BTreeSet::new();
        for (name, consumer) in consumers {
            if !named.insert(name.clone()) {
                return Err(Failure::usage(format!("the consumer `{name}` is given twice")));
            }
            options = options.consumer(name, consumer);
        }
        if common.names_an_emulator() {
            options = options.emulator(common.admin()?);
        }
        let application = &self.application;
        for (name, _) in application.env.iter().filter(|(_, value)| value.is_empty()) {
            note(format_args!(
                "Warning: --env {name} is empty. Single quotes keep the shell from expanding ${{…}}."
            ));
        }
        options =
            application.env.iter().fold(options, |options, (name, value)| options.variable(name, value));
        options = application.keep_env.iter().fold(options, DrillOptions::keep_variable);
        options = application.evidence.into_iter().fold(options, DrillOptions::evidence);
        options = application.reset.iter().fold(options, DrillOptions::reset);
        options = self.patience.into_iter().fold(options, DrillOptions::patience);
        options = common.namespace.iter().fold(options, DrillOptions::namespace);
        options = application.bodies.iter().fold(options, DrillOptions::bodies);
        options = application.store.iter().fold(options, DrillOptions::store);
        options = application.advertise_host.iter().fold(options, DrillOptions::advertise_host);
        Ok(if application.tls { options.tls() } else { options })
    }

    /// Before the run, so that minutes are not spent on a report that cannot be written.
    fn make_report_directory(&self) -> Result<(), Failure> {
        let Some(directory) = &self.report else { return Ok(()) };
        std::fs::create_dir_all(directory)
            .map_err(|error| Failure::usage(format!("{} cannot hold a report: {error}", directory.display())))
    }

    fn finish<T>(
        &self,
        common: &Common,
        report: &T,
        [html, junit]: [String; 2],
        passed: bool,
    ) -> Result<(), Failure>
    where
        T: Serialize + std::fmt::Display,
    {
        let written = self.report.as_ref().map_or(Ok(()), |directory| {
            let json = serde_json::to_string_pretty(report).map_err(Failure::refused)? + "\n";
            for (name, text) in [("report.html", html), ("report.json", json), ("junit.xml", junit)] {
                let path = directory.join(name);
                std::fs::write(&path, text).map_err(|error| {
                    Failure::refused(format!("{} cannot be written: {error}", path.display()))
                })?;
            }
            note(format_args!("The report is in {}.", directory.join("report.html").display()));
            Ok(())
        });
        // A closed pipe must not turn a failed drill into a success.
        let shown = common.show(report, T::to_string);
        written.and(if passed { shown } else { Err(Failure::already_shown()) })
    }
}

impl Application {
    fn rename(&self, drill: Drill) -> Drill {
        let drill = self.hub.iter().fold(drill, Drill::hub);
        self.container.iter().fold(self.group.iter().fold(drill, Drill::group), Drill::container)
    }

    fn consumers(&self) -> Result<Vec<(String, DrillConsumer)>, Failure> {
        let line = |lines: &[(String, String)], name: &str| {
            lines.iter().find(|(known, _)| known == name).map(|(_, line)| line.clone())
        };
        if let Some((name, _)) = self.stop.iter().find(|(name, _)| line(&self.app, name).is_none()) {
            return Err(Failure::usage(format!("--stop {name}=… needs --app {name}=… beside it")));
        }
        if let Some((name, _)) = self.kill.iter().find(|(name, _)| line(&self.stop, name).is_none()) {
            return Err(Failure::usage(format!("--kill {name}=… needs --stop {name}=… beside it")));
        }
        let named = self.app.iter().map(|(name, start)| {
            let consumer = match line(&self.stop, name) {
                Some(stop) => {
                    DrillConsumer::service(start, &stop, &line(&self.kill, name).unwrap_or(stop.clone()))
                }
                None => DrillConsumer::shell(start),
            };
            (name.clone(), consumer)
        });
        let command =
            (!self.command.is_empty()).then(|| ("new".into(), DrillConsumer::command(&self.command)));
        Ok(named.chain(command).collect())
    }
}
