//! `hubsim backlog`.

use super::Common;
use crate::failure::Failure;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("from").required(true).args(["after", "group", "kafka_group"]))]
pub struct Args {
    hub: String,
    /// The partition's id
    #[arg(long, value_name = "P")]
    partition: u32,
    /// The last event read: a global offset, SEGMENT:SEQUENCE, a sequence number, offset=N or earliest
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    after: Option<String>,
    /// Count from this consumer group's checkpoint in the Blob endpoint, or else from its slowest reader
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Count from this Kafka group's committed offset, or else from its slowest reader
    #[arg(long, value_name = "NAME")]
    kafka_group: Option<String>,
}

pub async fn run(args: Args, common: &Common) -> Result<(), Failure> {
    let (admin, Args { hub, partition, .. }) = (common.admin()?, &args);
    let found = match (&args.group, &args.kafka_group) {
        (Some(group), _) => admin.group_backlog(hub, *partition, group).await?,
        (_, Some(group)) => admin.kafka_group_backlog(hub, *partition, group).await?,
        _ => admin.backlog(hub, *partition, args.after.as_deref().unwrap_or_default()).await?,
    };
    common.show(&found, |found| {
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
