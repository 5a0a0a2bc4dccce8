//! Reading the whole hub afresh at the end, so that `lost` does not rest on the emulator's word.

use std::time::Duration;

use hubsim_client::{Consumer, EventPosition};

use super::Halt;
use crate::history::{Span, Track};
use crate::stage::{AUDIT_GROUP, Stage};
use crate::workload::{ID_PROPERTY, Identity};

const NEXT_EVENT: Duration = Duration::from_secs(60);

/// Returns the events that are where their ids were put.
pub async fn read_log(stage: &Stage, life: u32, identity: &Identity) -> Result<Vec<Span>, Halt> {
    let (consumer, mut found) =
        (Consumer::open(stage.client("hubsim-audit")?, AUDIT_GROUP).await?, Vec::<Span>::new());
    for partition in stage.admin.hub(&stage.hub.name).await?.partitions {
        let Some(last) = partition.last_sequence.filter(|_| partition.events > 0) else { continue };
        let mut events = consumer.read(&partition.id.to_string(), EventPosition::earliest()).await?;
        loop {
            let event = tokio::time::timeout(NEXT_EVENT, events.next()).await.ok().flatten();
            let event = event.ok_or_else(|| {
                Halt::Broke(format!("partition {} never gave event {last}", partition.id))
            })??;
            let position = (event.segment().unwrap_or(0), event.sequence_number() as u64);
            let here = Span::one(Track { life, partition: partition.id }, position);
            let id = event.property(ID_PROPERTY).and_then(|id| identity.parse(id.as_str()?));
            if id.and_then(|id| identity.event(id)) == Some(here)
                && !found.last_mut().is_some_and(|span| span.absorb(here))
            {
                found.push(here);
            }
            if here.first >= last {
                break;
            }
        }
    }
    Ok(found)
}
