//! Reading the command line and the variables, so that neither is overruled or passed over in silence.

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, CommandFactory, FromArgMatches};
use hubsim_emulator::unstable::nearest;

use crate::commands::{Command, Common, serve};
use crate::failure::Failure;

/// These lead away from the emulator, and so give way to a flag that names one.
const ELSEWHERE: [&str; 3] = ["HUBSIM_CONNECTION_STRING", "HUBSIM_STORE", "HUBSIM_PROFILE_CONNECTION_STRING"];
/// Without the prefix. A slip in one of these would leave the emulator open, or its data unkept.
const FOR_SAFETY: [&str; 6] = ["KEY", "AUTH", "TLS_CERT", "TLS_KEY", "DATA", "FSYNC"];
const PREFIX: &str = "HUBSIM_";

/// A local Azure Event Hubs emulator and test harness. With no command, it serves.
#[derive(clap::Parser)]
#[command(name = "hubsim", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Args,
    #[command(flatten)]
    common: Common,
}

fn is_typed(matches: &ArgMatches, id: &str) -> bool {
    matches.value_source(id) == Some(ValueSource::CommandLine)
}

fn without_elsewhere(command: clap::Command) -> clap::Command {
    let leads_away = |flag: &Arg| flag.get_env().is_some_and(|name| ELSEWHERE.iter().any(|it| *it == name));
    command
        .mut_args(|flag| if leads_away(&flag) { flag.env(None) } else { flag })
        .mut_subcommands(without_elsewhere)
}

/// Exits if they cannot be read.
pub fn parse() -> (Command, Common) {
    let mut matches = Cli::command().get_matches();
    if is_typed(&matches, "admin") || is_typed(&matches, "namespace") {
        matches = without_elsewhere(Cli::command()).get_matches();
    }
    // Serving flags before a command would be ignored without a word.
    let serving = serve::Args::augment_args(clap::Command::new("serve"));
    let typed = serving.get_arguments().find(|flag| is_typed(&matches, flag.get_id().as_str()));
    if let Some((flag, command)) = typed.and_then(Arg::get_long).zip(matches.subcommand_name()) {
        Cli::command()
            .error(ErrorKind::ArgumentConflict, format!("--{flag} cannot come before '{command}'"))
            .exit();
    }
    let Cli { command, serve, common } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    (command.unwrap_or(Command::Serve(Box::new(serve))), common)
}

pub fn refuse_misspelt_variables() -> Result<(), Failure> {
    let command = Cli::command();
    let is_known =
        |name: &str| command.get_arguments().any(|flag| flag.get_env().is_some_and(|it| it == name));
    for (name, _) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let name = name.to_string_lossy();
        let rest = name.strip_prefix(PREFIX).filter(|_| !is_known(&name));
        if let Some(meant) = rest.and_then(|rest| nearest(rest, FOR_SAFETY)) {
            return Err(Failure::usage(format!(
                "{name} is not a variable of hubsim's; did you mean {PREFIX}{meant}?"
            )));
        }
    }
    Ok(())
}
