//! The `hubsim` command. It parses arguments and prints results; the libraries do the work.
//!
//! Results go to standard output, and logs and progress to standard error.

mod commands;
mod failure;
mod output;
mod signals;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use commands::{Command, Common, serve};
use failure::Failure;

/// A local Azure Event Hubs emulator and test harness. With no command, it serves.
#[derive(Parser)]
#[command(name = "hubsim", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Args,
    #[command(flatten)]
    common: Common,
}

fn main() -> ExitCode {
    let cli = parse();
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

/// Serving flags before a command would be ignored without a word, so they are refused.
fn parse() -> Cli {
    use clap::{Args, CommandFactory, FromArgMatches};
    let matches = Cli::command().get_matches();
    let serving = serve::Args::augment_args(clap::Command::new("serve"));
    let typed = |flag: &&clap::Arg| {
        matches.value_source(flag.get_id().as_str()) == Some(clap::parser::ValueSource::CommandLine)
    };
    if let Some((flag, command)) =
        serving.get_arguments().find(typed).and_then(clap::Arg::get_long).zip(matches.subcommand_name())
    {
        Cli::command()
            .error(
                clap::error::ErrorKind::ArgumentConflict,
                format!("--{flag} cannot come before '{command}'"),
            )
            .exit();
    }
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn run(cli: Cli) -> Result<(), Failure> {
    let command = cli.command.unwrap_or(Command::Serve(Box::new(cli.serve)));
    start_logging(cli.common.log.as_deref().unwrap_or(command.default_log_level()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command.run(&cli.common));
    // A read of standard input that is still waiting must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// A bare level applies to hubsim alone, since some libraries log whole frames, tokens included.
fn start_logging(level: &str) -> Result<(), Failure> {
    let level: tracing::level_filters::LevelFilter = level.parse().map_err(|_| {
        Failure::usage(format!("'{level}' is not a log level: use off, error, warn, info or debug"))
    })?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(Targets::new().with_target("hubsim", level)).with(lines).init();
    Ok(())
}
