//! The drill's own readers. They use a group of their own.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use hubsim_client::{Consumer, EventPosition, ReceivedEvent};

use super::Halt;
use super::progress::Progress;
use super::sender::{Sender, id_of};
use super::stage::{AUDIT_GROUP, Stage};
use crate::checker::{Position, Span, Track};

const NEXT_EVENT: Duration = Duration::from_secs(60);

fn position(event: &ReceivedEvent) -> Position {
    (event.segment().unwrap_or(0), event.sequence_number() as u64)
}

/// Hands over the events of a partition from `from` up to the one numbered `last`.
async fn read(
    consumer: &Consumer,
    partition: u32,
    (from, last): (EventPosition, u64),
    mut take: impl FnMut(&ReceivedEvent),
) -> Result<(), Halt> {
    let mut events = consumer.read(&partition.to_string(), from).await?;
    loop {
        let event = tokio::time::timeout(NEXT_EVENT, events.next()).await.ok().flatten();
        let event =
            event.ok_or_else(|| Halt::Broke(format!("partition {partition} never gave event {last}")))??;
        take(&event);
        if position(&event).1 >= last {
            return Ok(());
        }
    }
}

async fn connect(stage: &Stage) -> Result<Consumer, Halt> {
    Ok(Consumer::open(stage.client("hubsim-audit")?, AUDIT_GROUP).await?)
}

/// Reads the whole hub, and returns the events that are where the ledger says that their ids were put.
pub async fn read_log(stage: &Stage, life: u32, sender: &Sender) -> Result<Vec<Span>, Halt> {
    let (consumer, mut found) = (connect(stage).await?, Vec::<Span>::new());
    for partition in stage.admin.hub(&stage.hub.name).await?.partitions {
        let Some(last) = partition.last_sequence.filter(|_| partition.events > 0) else { continue };
        read(&consumer, partition.id, (EventPosition::earliest(), last), |event| {
            let here = Span::one(Track { life, partition: partition.id }, position(event));
            let is_ours = id_of(event).and_then(|id| sender.event_with(id)) == Some(here);
            if is_ours && !found.last_mut().is_some_and(|span| span.absorb(here)) {
                found.push(here);
            }
        })
        .await?;
    }
    Ok(found)
}

/// Learns each event's offset before a cut can take it, since that is how applications name events.
#[derive(Default)]
pub struct Scout {
    reached: BTreeMap<Track, Position>,
    /// By partition and offset within a region. Cuts and new lives use offsets again; the newest is last.
    events: HashMap<(u32, u64), Vec<Span>>,
}

/// A global offset ends with a numeric one, and each region's numeric offsets have a start of their own.
fn within_region(offset: &str, progress: &Progress) -> Option<u64> {
    let number: u64 = offset.rsplit(':').next()?.parse().ok()?;
    Some(number - progress.offset_bases.range(..=number).next_back()?)
}

impl Scout {
    pub async fn catch_up(&mut self, stage: &Stage, progress: &Progress) -> Result<(), Halt> {
        let mut consumer = None;
        for partition in 0..progress.partitions.len() as u32 {
            let track = progress.track(partition);
            let reached = self.reached.get(&track).copied();
            let unseen = progress.readable(partition).find(|span| Some(span.end()) > reached);
            let Some((unseen, end)) = unseen.zip(progress.end(partition)) else { continue };
            let (segment, first) = unseen.start().max(reached.unwrap_or_default());
            let from = EventPosition::segment_and_sequence(Some(segment), first as i64).inclusive();
            let consumer = match &consumer {
                Some(consumer) => consumer,
                None => consumer.insert(connect(stage).await?),
            };
            read(consumer, partition, (from, end.1), |event| {
                if let Some(offset) = within_region(event.offset(), progress) {
                    self.events
                        .entry((partition, offset))
                        .or_default()
                        .push(Span::one(track, position(event)));
                }
            })
            .await?;
            self.reached.insert(track, end);
        }
        Ok(())
    }

    /// The event that an application means: of those with this offset, the newest that the group was sent.
    pub fn event_at(&self, partition: u32, offset: &str, progress: &Progress) -> Option<Span> {
        let candidates = self.events.get(&(partition, within_region(offset, progress)?))?;
        let is_named = |event: &Span| {
            !offset.contains(':') || offset.starts_with(&format!("{}:{}:", event.segment, event.first))
        };
        candidates
            .iter()
            .rev()
            .copied()
            .find(|event| is_named(event) && progress.delivered.contains(event.track, event.start()))
    }
}
