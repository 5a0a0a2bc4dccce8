//! How much is left to read after a position: the truth, beside the subtraction that autoscalers make.

use super::Namespace;
use crate::api::Backlog;
use crate::broker::partition::locate;
use crate::broker::waiting::{Stall, across_tiers};
use crate::model::cursor::{Cursor, Place};
use crate::model::policy::Policies;
use crate::model::position::SequenceNumber;
use crate::model::refusal::Refusal;
use crate::model::replication::Replication;
use crate::model::resume::Resolver;
use crate::model::segments::Fate;

impl Namespace {
    pub async fn backlog(&self, hub: &str, partition: u32, after: &str) -> Result<Backlog, Refusal> {
        across_tiers(|| self.try_backlog(hub, partition, after)).await
    }

    fn try_backlog(&self, hub: &str, partition: u32, after: &str) -> Result<Backlog, Stall> {
        let cursor = Cursor::after(after)?;
        let hub = self.entities.hub(hub)?;
        let partition = &mut *hub.partition(&partition.to_string())?.1.lock();
        self.entities.expire(&hub, partition)?;
        let log = &partition.log;
        let (begin, end, history) = (log.begin(), log.end(), log.history());
        let events_from = |sequence| Ok::<_, Stall>(log.events_from(sequence)?);

        let (segment, named) = match cursor.place {
            Place::GlobalOffset { segment, sequence } => (Some(segment), Some(sequence)),
            Place::Sequence { segment, sequence } => (segment, Some(sequence)),
            Place::Earliest | Place::Latest | Place::LegacyOffset(_) | Place::Time(_) => (None, None),
        };
        let number = named.and_then(|named| u64::try_from(named).ok()).map(SequenceNumber);
        let lost_in = number.filter(|_| segment.is_none()).and_then(|number| history.lost_in(number));
        let if_lost =
            lost_in.and_then(|segment| history.lowest_cut_after(segment)).map(|cut| cut.diverged_at);

        // The truth does not depend on what the policies would do to a reader.
        let mut geo = Replication::clone(&self.regions.geo());
        geo.policies = Policies::default();
        let first = match (Resolver { geo: &geo, history, begin, end, capable: false, touched: Vec::new() })
            .resolve(&cursor)
        {
            Err(Refusal::PastTheEnd { .. }) if if_lost.is_some() => end.sequence,
            start => locate(log, start?)?,
        };
        let phantom = match segment
            .zip(number)
            .map(|(segment, number)| (number, history.fate(segment, number, &begin, &end)))
        {
            Some((number, Fate::Abandoned { diverged_at })) => number.0 - diverged_at.0 + 1,
            _ => 0,
        };
        Ok(Backlog {
            backlog: events_from(first)?,
            naive: end.last_sequence().saturating_sub(named.unwrap_or(first.0 as i64 - 1)),
            phantom,
            ambiguous: if_lost.is_some(),
            backlog_if_lost: if_lost.map(events_from).transpose()?,
        })
    }
}
