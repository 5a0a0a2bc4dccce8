//! `hubsim data`: looking after a data directory that no emulator is using.

use std::path::PathBuf;

use hubsim_emulator::{DataReport, check_data, claim_data, repair_data};

use super::Common;
use crate::failure::Failure;
use crate::output::count;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read every local event and blob, and say what is damaged or lost; no file changes
    Check(Directory),
    /// Set the damage aside and keep every intact event; no lost event's number is used again
    Repair(Directory),
    /// Let a directory that was copied or moved delete the remote chunks that it had before
    Claim(Directory),
}

#[derive(clap::Args)]
pub struct Directory {
    /// What the emulator was given as --data
    #[arg(env = "HUBSIM_DATA", value_name = "DIR")]
    path: PathBuf,
}

pub fn run(command: Command, common: &Common) -> Result<(), Failure> {
    let report = match command {
        Command::Check(directory) => check_data(directory.path),
        Command::Repair(directory) => repair_data(directory.path),
        Command::Claim(Directory { path }) => {
            claim_data(&path).map_err(Failure::refused)?;
            return common.show(&serde_json::json!({ "claimed": path }), |_| {
                format!("{} now deletes its remote chunks when they expire or are purged.", path.display())
            });
        }
    };
    let report = report.map_err(Failure::refused)?;
    common.show(&report, describe)?;
    if report.repaired || report.is_sound() { Ok(()) } else { Err(Failure::already_shown()) }
}

fn describe(report: &DataReport) -> String {
    let mut lines = Vec::new();
    for found in &report.partitions {
        lines.push(format!("Partition {} of '{}' in '{}':", found.partition, found.hub, found.namespace));
        lines.extend(found.damage.iter().map(|damage| format!("  {damage}")));
        let when = |earlier| if earlier { " (written off before)" } else { "" };
        lines.extend(found.lost.iter().map(|lost| format!("  {}{}", lost.description, when(lost.earlier))));
    }
    for found in &report.blobs {
        let fate = if report.repaired { "has been deleted" } else { "is lost" };
        lines.push(format!("The blob {} in '{}' {fate}: {}", found.blob, found.namespace, found.damage));
    }
    let outcome = match (report.is_sound(), report.repaired) {
        (true, _) => "Nothing needs repair.",
        (false, true) => "It is repaired, and every intact event is kept.",
        (false, false) => "'hubsim data repair' sets the damage aside, and keeps every intact event.",
    };
    lines.push(format!("Read {}. {outcome}", count(report.partitions_read, "partition")));
    lines.join("\n")
}
