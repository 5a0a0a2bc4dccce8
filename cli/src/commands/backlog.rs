//! `hubsim backlog`.

use super::Common;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    hub: String,
    /// The partition's id
    #[arg(long, value_name = "P")]
    partition: u32,
    /// The last event read: a global offset, SEGMENT:SEQUENCE, a sequence number, offset=N or earliest
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    after: String,
}

pub async fn run(args: Args, common: &Common) -> Result<(), Failure> {
    common.show(&common.admin()?.backlog(&args.hub, args.partition, &args.after).await?, |found| {
        let doubt = found.backlog_if_lost.map(|if_lost| {
            format!("\nThis number was lost in a forced failover, and has no segment. If it means the lost event, the backlog is {if_lost}.")
        });
        format!(
            "backlog {:>8}  events left to read\nnaive   {:>8}  the last sequence number less this one\nphantom {:>8}  events read that no longer exist{}",
            found.backlog,
            found.naive,
            found.phantom,
            doubt.unwrap_or_default()
        )
    })
}
