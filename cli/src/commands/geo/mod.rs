//! `hubsim geo`.

mod alias;
mod show;

use std::time::Duration;

use hubsim_emulator::{Admin, Failover, GeoSetup, NewRegion, Promotion, ReplicationChange};

use super::{Common, assignment};
use crate::failure::Failure;
use crate::output::note;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Turn geo-replication on
    Enable {
        /// Two or more; the first is the primary
        #[arg(long, required = true, value_name = "A,B,...", value_delimiter = ',')]
        regions: Vec<String>,
        #[command(flatten)]
        mode: Mode,
        #[command(flatten)]
        pace: Pace,
    },
    /// Show each region's role and lag, and each partition's segments
    Status,
    /// Stop the copy, so that the secondaries fall behind
    Pause(Which),
    /// Let the copy go on
    Resume(Which),
    /// Keep the copy this far behind
    Delay {
        /// Such as 2s; 0s to keep up again
        #[arg(value_parser = humantime::parse_duration)]
        delay: Duration,
        #[command(flatten)]
        which: Which,
    },
    /// Change between synchronous and asynchronous replication
    #[command(arg_required_else_help = true)]
    Mode(Mode),
    /// List the policies, or set some
    Policy {
        #[arg(value_name = "NAME=VALUE", value_parser = assignment)]
        values: Vec<(String, String)>,
    },
    /// Add a secondary
    AddRegion {
        name: String,
        #[command(flatten)]
        pace: Pace,
    },
    /// Remove a secondary; removing the last turns geo-replication off
    RemoveRegion { name: String },
    /// Promote a secondary, and say what was lost; returns when it is complete
    Failover {
        /// The region to promote
        #[arg(long, value_name = "REGION")]
        to: String,
        /// Switch at once, and lose what has not been copied
        #[arg(long)]
        forced: bool,
        /// Only say what would be lost
        #[arg(long)]
        dry_run: bool,
    },
    /// Disaster recovery by alias, which copies hubs and groups and no events
    #[command(subcommand)]
    Alias(alias::Command),
}

#[derive(clap::Args)]
pub struct Mode {
    /// Acknowledge a send only once every region has it
    #[arg(long, conflicts_with = "max_lag")]
    sync: bool,
    /// Replicate asynchronously, and refuse sends at this lag [default: 5m]
    #[arg(long, value_parser = humantime::parse_duration)]
    max_lag: Option<Duration>,
}

#[derive(clap::Args)]
pub struct Pace {
    /// Start with nothing copied, and the copy paused
    #[arg(long)]
    paused: bool,
    /// Keep the copy this far behind
    #[arg(long, value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
}

#[derive(clap::Args)]
pub struct Which {
    /// Only this secondary
    #[arg(long)]
    region: Option<String>,
}

pub async fn run(command: Command, common: &Common) -> Result<(), Failure> {
    let admin = common.admin()?;
    let mut change = ReplicationChange::default();
    match command {
        Command::Pause(which) => (change.region, change.paused) = (which.region, Some(true)),
        Command::Resume(which) => (change.region, change.paused) = (which.region, Some(false)),
        Command::Delay { delay, which } => (change.region, change.delay) = (which.region, Some(delay)),
        Command::Mode(Mode { sync: false, max_lag: None }) => {
            return Err(Failure::usage("give --sync or --max-lag"));
        }
        Command::Mode(mode) => (change.sync, change.max_lag) = (mode.sync, mode.max_lag),
        Command::Enable { regions, mode, pace } => {
            let mut setup = GeoSetup::new(regions);
            (setup.sync, setup.max_lag, setup.paused, setup.delay) =
                (mode.sync, mode.max_lag, pace.paused, pace.delay);
            return common.show(&admin.enable_geo(setup).await?, show::regions);
        }
        Command::Status => return common.show(&admin.geo_status().await?, show::status),
        Command::Policy { values } if values.is_empty() => {
            return common.show(&admin.policies().await?, |all| show::policies(all));
        }
        Command::Policy { values } => {
            let all = admin
                .set_policies(values.iter().map(|(name, value)| (name.as_str(), value.as_str())))
                .await?;
            return common.show(&all, |all| {
                show::policies(
                    all.iter().filter(|policy| values.iter().any(|(name, _)| *name == policy.name)),
                )
            });
        }
        Command::AddRegion { name, pace } => {
            let mut region = NewRegion::new(name);
            (region.paused, region.delay) = (pace.paused, pace.delay);
            return common.show(&admin.add_region(region).await?, show::regions);
        }
        Command::RemoveRegion { name } => {
            return common.show(&admin.remove_region(&name).await?, show::regions);
        }
        Command::Failover { to, forced, dry_run } => {
            let promotion = if forced { Promotion::Forced } else { Promotion::Planned };
            let outcome = if dry_run {
                admin.preview_failover(&to, promotion).await?
            } else {
                fail_over(&admin, &to, promotion).await?
            };
            return common.show(&outcome, |outcome| show::failover(outcome, dry_run));
        }
        Command::Alias(command) => return alias::run(command, common).await,
    }
    common.show(&admin.change_replication(change).await?, show::regions)
}

/// A planned failover can wait for ever, so one that takes a while says what it is waiting for.
async fn fail_over(admin: &Admin, to: &str, promotion: Promotion) -> Result<Failover, Failure> {
    let failover = admin.failover(to, promotion);
    tokio::pin!(failover);
    if let Ok(outcome) = tokio::time::timeout(Duration::from_secs(1), &mut failover).await {
        return Ok(outcome?);
    }
    for region in admin.geo_status().await?.regions.iter().filter(|region| region.lag_events > 0) {
        let way_out = if region.paused {
            ". Its copy is paused: use 'hubsim geo resume', or fail over with --forced"
        } else {
            ""
        };
        note(format!("Waiting for '{}' to copy {} more{way_out}.", region.name, region.lag_events));
    }
    Ok(failover.await?)
}
