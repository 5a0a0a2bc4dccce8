//! `hubsim profile`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hubsim_scenarios::unstable::{Profile, ProfilePlan, ProfileProgress, ProfileReport, serve_profile_part};
use serde_json::json;

use super::{Common, assignment};
use crate::failure::Failure;
use crate::output::{note, table};

/// Between lines of progress, where they go to a log and not to a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the built-in profiles
    List,
    /// Print a profile's file, to copy and change
    Show {
        #[arg(value_name = "NAME|FILE")]
        profile: String,
    },
    /// Run a profile; the exit status is 1 unless it passes
    Run(Box<RunArgs>),
    /// Show how two reports differ, beside the spread between their repeats
    Compare {
        #[arg(value_name = "A.json")]
        first: PathBuf,
        #[arg(value_name = "B.json")]
        second: PathBuf,
    },
    /// One process of a run
    #[command(hide = true)]
    Part,
}

#[derive(clap::Args)]
pub struct RunArgs {
    #[arg(value_name = "NAME|FILE")]
    profile: String,
    /// Change a key of the file, such as duration=1m or 'processors.*.batch=500'; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Run every cell this many times, to learn the spread
    #[arg(long, value_name = "N")]
    repeat: Option<u32>,
    /// How long a run may go on after its producers have stopped [default: the file's, or 1m]
    #[arg(long, value_name = "DURATION")]
    patience: Option<humantime::Duration>,
    /// Write NAME.json and NAME.html here
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    /// Run a shell command in place of the processor of this name; repeatable
    #[arg(long, value_name = "NAME=COMMAND", value_parser = assignment)]
    app: Vec<(String, String)>,
    /// Let a command inherit this variable as it is, even if that is a connection string
    #[arg(long, value_name = "NAME")]
    keep_env: Vec<String>,
    /// Use this namespace, instead of an emulator of the profile's own
    #[arg(long, env = "HUBSIM_PROFILE_CONNECTION_STRING", hide_env_values = true, value_name = "TEXT")]
    connection_string: Option<String>,
    /// Send nothing, and measure how fast the processors read what the namespace holds
    #[arg(long, requires = "connection_string")]
    read_only: bool,
    /// Send to that namespace without asking
    #[arg(long)]
    yes: bool,
    /// Check the profile and say how much it would send, without running it
    #[arg(long)]
    dry_run: bool,
    /// Your own consumer, in place of the first processor
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub async fn run(command: Command, common: &Common) -> Result<(), Failure> {
    match command {
        Command::List => {
            let profiles = Profile::built_in().map(Profile::load).collect::<Result<Vec<_>, _>>();
            let profiles = profiles.map_err(Failure::usage)?;
            let listed: Vec<_> =
                profiles.iter().map(|each| json!({ "name": each.name(), "about": each.about() })).collect();
            let rows = profiles.iter().map(|each| [each.name().into(), each.about().into()]);
            common.show(&listed, |_| table(["NAME", "ABOUT"], rows))
        }
        Command::Show { profile } => {
            let profile = Profile::load(&profile).map_err(Failure::usage)?;
            common.show(&json!({ "name": profile.name(), "text": profile.text() }), |_| {
                profile.text().trim_end()
            })
        }
        Command::Run(args) => run_profile(*args, common).await,
        Command::Compare { first, second } => {
            let [first, second] =
                [first, second].map(|path| ProfileReport::read(&path).map_err(Failure::usage));
            let comparison = first?.compare(&second?);
            let comparison = comparison
                .ok_or_else(|| Failure::usage("the reports have no figure for the same settings"))?;
            common.show(&comparison, ToString::to_string)
        }
        // On a thread of its own, since a part makes its own runtime.
        Command::Part => Ok(std::thread::spawn(serve_profile_part)
            .join()
            .map_err(|_| Failure::refused("a part failed"))??),
    }
}

impl RunArgs {
    fn profile(&self) -> Result<Profile, hubsim_scenarios::FileError> {
        let mut profile = Profile::load(&self.profile)?;
        self.set.iter().for_each(|(key, value)| profile.set(key, value));
        self.repeat.iter().for_each(|count| profile.set("repeat", &count.to_string()));
        self.patience.iter().for_each(|patience| profile.set("patience", &patience.to_string()));
        if !self.keep_env.is_empty() {
            profile.set("keep_env", &json!(self.keep_env).to_string());
        }
        let [shell, flag] = if cfg!(windows) { ["cmd", "/C"] } else { ["sh", "-c"] };
        for (name, line) in &self.app {
            profile.run_application(Some(name), vec![shell.into(), flag.into(), line.clone()])?;
        }
        if !self.command.is_empty() {
            profile.run_application(None, self.command.clone())?;
        }
        Ok(profile)
    }
}

async fn run_profile(args: RunArgs, common: &Common) -> Result<(), Failure> {
    let profile = args.profile().map_err(Failure::usage)?;
    let plan = match &args.connection_string {
        Some(text) => profile.plan_remote(text, args.read_only),
        None => profile.plan(),
    };
    let plan = plan.map_err(Failure::usage)?;
    if args.dry_run {
        return common.show(&json!({ "plan": plan.summary() }), |_| plan.summary());
    }
    note(plan.summary());
    if args.connection_string.is_some() && !args.read_only && !args.yes {
        confirm()?;
    }
    // Before the run, so that minutes of results are not lost to a bad path.
    if let Some(directory) = &args.report {
        std::fs::create_dir_all(directory).map_err(|error| unwritable(directory, error))?;
    }
    let report = watch(&plan, common).await?;
    let shown = common.show(&report, ToString::to_string);
    if let Some(directory) = &args.report {
        let json = serde_json::to_string(&report).map_err(Failure::refused)?;
        for (extension, text) in [("json", json), ("html", report.to_html())] {
            let path = directory.join(format!("{}.{extension}", profile.name()));
            std::fs::write(&path, text).map_err(|error| unwritable(&path, error))?;
            note(format!("Wrote {}", path.display()));
        }
    }
    if report.passed() { shown } else { Err(Failure::refused(format!("{} did not pass", profile.name()))) }
}

fn unwritable(path: &Path, error: std::io::Error) -> Failure {
    Failure::usage(format!("{}: the report cannot be written: {error}", path.display()))
}

fn confirm() -> Result<(), Failure> {
    if !std::io::stdin().is_terminal() {
        return Err(Failure::usage(
            "nothing was sent; add --yes to go ahead, or --read-only to send nothing",
        ));
    }
    write!(std::io::stderr(), "Go ahead? [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    let agreed = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    if agreed { Ok(()) } else { Err(Failure::refused("nothing was sent")) }
}

async fn watch(plan: &ProfilePlan, common: &Common) -> Result<ProfileReport, Failure> {
    // The parts inherit it, and a user's own reader of a thousand partitions needs it.
    let _ = rlimit::increase_nofile_limit(65_536);
    let part = [std::env::current_exe()?.into(), "profile".into(), "part".into()];
    let (live, mut logged) = (std::io::stderr().is_terminal(), Instant::now());
    let redraw = |line: &str| drop(write!(std::io::stderr(), "\r{line}\x1b[K"));
    let show = |progress: &ProfileProgress<'_>| {
        if live {
            redraw(&progress.to_string());
        } else if logged.elapsed() >= LOG_INTERVAL {
            note(progress);
            logged = Instant::now();
        }
    };
    let outcome = plan
        .run(&part, crate::signals::stop_requested(common.stop_on_eof)?, show)
        .await
        .map_err(Failure::refused);
    if live {
        redraw("");
    }
    outcome
}
