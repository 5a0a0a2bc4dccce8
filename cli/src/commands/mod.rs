//! The commands, one module each.

mod backlog;
mod fault;
mod geo;
mod group;
mod hub;
mod journal;
mod namespace;
mod send;
pub mod serve;
mod tail;
mod target;

use std::time::Duration;

use hubsim_emulator::Admin;

use crate::failure::Failure;

/// Flags that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Common {
    /// Where the emulator is: its HTTP port or its AMQP port
    #[arg(
        long,
        global = true,
        env = "HUBSIM_ADMIN",
        value_name = "URL",
        default_value = "http://127.0.0.1:5300"
    )]
    admin: String,
    /// The namespace or alias to act on, instead of the default one
    #[arg(long, global = true, env = "HUBSIM_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// off, error, warn, info or debug; debug says why a reader is getting nothing
    #[arg(long, global = true, env = "HUBSIM_LOG", value_name = "LEVEL")]
    pub log: Option<String>,
}

impl Common {
    pub fn admin(&self) -> Result<Admin, Failure> {
        let admin = Admin::new(&self.admin)?;
        Ok(self.namespace.as_ref().map_or(admin.clone(), |name| admin.in_namespace(name)))
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the emulator (the default)
    Serve(serve::Args),
    /// Exit with 0 if the emulator is ready, and with 1 if not
    Health,
    /// Make, list and delete namespaces
    #[command(subcommand)]
    Namespace(namespace::Command),
    /// Make, inspect, change, empty and delete hubs
    #[command(subcommand)]
    Hub(hub::Command),
    /// Make, list and delete consumer groups
    #[command(subcommand)]
    Group(group::Command),
    /// Send one event, or lines or JSON from a file or standard input
    Send(send::Args),
    /// Show a hub's events as they arrive
    Tail(tail::Args),
    /// Control geo-replication, and fail over
    #[command(subcommand)]
    Geo(geo::Command),
    /// Count what is left to read after a position, truly and naively
    Backlog(backlog::Args),
    /// Make things go wrong on purpose
    #[command(subcommand)]
    Fault(fault::Command),
    /// Show what clients did and saw
    Journal(journal::Args),
    /// Move the log's clock
    #[command(subcommand)]
    Clock(Clock),
}

#[derive(clap::Subcommand)]
pub enum Clock {
    /// Move it forward, for retention and replication lag
    Advance {
        /// Such as 90s or 2h
        #[arg(value_parser = humantime::parse_duration)]
        by: Duration,
    },
}

impl Command {
    /// A server reports its refusals. Any other command has its result to say, and an emulator inside it is quiet.
    pub fn default_log_level(&self) -> &'static str {
        if matches!(self, Self::Serve(_)) { "info" } else { "error" }
    }

    pub async fn run(self, common: &Common) -> Result<(), Failure> {
        match self {
            Self::Serve(args) => serve::run(args, common).await,
            Self::Health => common.show(&common.admin()?.health().await?, |health| health.message.clone()),
            Self::Namespace(command) => namespace::run(command, common).await,
            Self::Hub(command) => hub::run(command, common).await,
            Self::Group(command) => group::run(command, common).await,
            Self::Send(args) => send::run(args, common).await,
            Self::Tail(args) => tail::run(args, common).await,
            Self::Geo(command) => geo::run(command, common).await,
            Self::Backlog(args) => backlog::run(args, common).await,
            Self::Fault(command) => fault::run(command, common).await,
            Self::Journal(args) => journal::run(args, common).await,
            Self::Clock(Clock::Advance { by }) => {
                common.show(&common.admin()?.advance_clock(by).await?, |namespace| {
                    format!(
                        "The clock of '{}' now says {}.",
                        namespace.name,
                        humantime::format_rfc3339_seconds(namespace.clock)
                    )
                })
            }
        }
    }
}

/// For `NAME=VALUE` arguments.
fn assignment(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or_else(|| "expected NAME=VALUE".into())
}
