//! Looking for each event where the application was to put it: in its sink, and in its output hubs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::waits::Wait;
use super::{Halt, Run};
use crate::application::{Line, shell};
use crate::drill::ConsumerOutput;
use crate::history::{Destination, Events, Fact, Position, Span};
use crate::workload::{Claimed, Identity};

/// For a command that lists rows, unless the drill's patience is given.
const LISTING: Duration = Duration::from_secs(120);
/// For one batch. A checkpoint timer of a minute is common too.
const SLOWEST: Duration = Duration::from_secs(70);
/// Of the output hubs' text, which is kept because a failover may cut it.
const BYTES_LIMIT: usize = 256 << 20;

/// The text of every event that an output hub has held, by the hub, its life, the partition and the position.
#[derive(Default)]
pub struct OutputEvents {
    texts: BTreeMap<(usize, u64, u32, (u64, u64)), String>,
    bytes: usize,
}

/// How events are known in a record.
enum Ids {
    Ours(Identity),
    Producers(Claimed),
}

/// Counts in how many records each event is.
struct Tally {
    ids: Arc<Ids>,
    found: Events,
    again: Events,
    records: u64,
    ambiguous: Option<String>,
}

impl Tally {
    fn new(ids: &Arc<Ids>) -> Self {
        Self {
            ids: ids.clone(),
            found: Events::default(),
            again: Events::default(),
            records: 0,
            ambiguous: None,
        }
    }

    fn take(&mut self, record: &str) {
        let events: Vec<Span> = match &*self.ids {
            Ids::Ours(identity) => {
                identity.find_in(record).into_iter().filter_map(|id| identity.event(id)).collect()
            }
            Ids::Producers(claimed) => {
                let found = claimed.find(record);
                self.ambiguous = self.ambiguous.take().or_else(|| claimed.ambiguous_among(&found));
                found.into_iter().flat_map(|index| claimed.events[index].clone()).collect()
            }
        };
        self.records += u64::from(!record.trim().is_empty());
        self.again.extend(Vec::from_iter(events.iter().flat_map(|event| self.found.within(*event))));
        self.found.extend(events);
    }
}

impl Run<'_> {
    fn listing_time(&self) -> Duration {
        self.options.patience.unwrap_or(LISTING)
    }

    /// Runs a command that lists records, and shows `take` each.
    async fn list(
        &mut self,
        name: &str,
        line: &str,
        mut take: impl FnMut(&str) + Send + 'static,
    ) -> Result<Vec<String>, Halt> {
        let watch = move |line: Line<'_>| {
            if !line.is_error {
                take(line.text);
            }
            true
        };
        self.launcher.run(&shell(line), name, self.listing_time(), watch).await.map_err(|error| {
            self.outputs.push(ConsumerOutput { consumer: name.into(), lines: error.output });
            Halt::Blind(format!("the {name} command {}", error.message))
        })
    }

    pub(super) async fn read_output_hubs(&mut self) -> Result<(), Halt> {
        let (admin, OutputEvents { texts, bytes }) = (&self.stage.admin, &mut self.output_events);
        for (index, name) in self.options.system.output_hubs.iter().enumerate() {
            let hub = admin.hub(name).await?;
            for partition in hub.partitions.iter().filter(|partition| partition.events > 0) {
                let mut after = None;
                while after < partition.last_sequence {
                    let page = admin.identities((name, partition.id), after, None).await?;
                    after = page.last().map(|event| event.sequence).or(partition.last_sequence);
                    for event in page {
                        let place = (index, hub.incarnation, partition.id, (event.segment, event.sequence));
                        *bytes += if texts.contains_key(&place) { 0 } else { event.text.len() };
                        texts.insert(place, event.text);
                    }
                    if *bytes > BYTES_LIMIT {
                        return Err(Halt::Blind(
                            "the output hubs hold more than the 256 MiB that a drill can search".into(),
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    /// Records what the user's producer dropped, and says how its events are known.
    async fn judge_claims(&mut self) -> Result<Ids, Halt> {
        if let Some(line) = &self.options.system.sent {
            let listed = Arc::new(Mutex::new(Vec::new()));
            let each = listed.clone();
            self.list("sent", line, move |id| each.lock().push(id.trim().to_owned())).await?;
            let produced = self.producer.iter_mut().map(|producer| &mut producer.produced);
            produced.for_each(|produced| listed.lock().iter().for_each(|id| produced.claim_once(id)));
        }
        let Some(produced) = self.producer.as_ref().map(|producer| &producer.produced) else {
            return Ok(Ids::Ours(self.sends.identity.clone()));
        };
        if !produced.has_claims() {
            let why = "the producer took no event as sent; print `HUBSIM sent ID` for each, or list them with --sent";
            return Err(Halt::Blind(why.into()));
        }
        let claimed = produced.match_claims(self.history()).map_err(Halt::Blind)?;
        refuse_ambiguity(claimed.ambiguous.as_ref())?;
        if claimed.events.iter().all(Vec::is_empty) && produced.count() > 0 {
            let id = self.launcher.shown(&claimed.dropped[0]);
            return Err(Halt::Blind(format!(
                "none of the producer's ids, such as `{id}`, is in any of its events"
            )));
        }
        let unclaimed = self.history().stored.minus(&claimed.events.iter().flatten().copied().collect());
        let resent = claimed.events.iter().filter(|events| events.len() > 1).flatten().copied().collect();
        let dropped = claimed.dropped.iter().map(|id| self.launcher.shown(id)).collect();
        self.recorder.record(Fact::Claims { dropped, unclaimed, resent });
        Ok(Ids::Producers(claimed))
    }

    /// With the application stopped.
    pub(super) async fn look_at_destinations(&mut self) -> Result<(), Halt> {
        let ids = Arc::new(self.judge_claims().await?);
        if let Some(line) = &self.options.system.sink {
            let tally = Arc::new(Mutex::new(Tally::new(&ids)));
            let each = tally.clone();
            let output = self.list("sink", line, move |record| each.lock().take(record)).await?;
            let Tally { found, again, records, ambiguous, .. } =
                std::mem::replace(&mut *tally.lock(), Tally::new(&ids));
            refuse_ambiguity(ambiguous.as_ref())?;
            if records > 0 && found.is_empty() {
                self.outputs.push(ConsumerOutput { consumer: "sink".into(), lines: output });
                return Err(Halt::Blind(format!(
                    "the sink command printed {records} lines, and no event's id is in any; print the column that has it, \
                     and nothing for an empty sink"
                )));
            }
            self.recorder.record(Fact::Found(Box::new(Destination { is_hub: false, found, again })));
        }
        if !self.options.system.output_hubs.is_empty() {
            self.read_output_hubs().await?;
            // A router sends each event to one hub, and a fan-out to all of them.
            let mut tallies = BTreeMap::new();
            for ((hub, ..), text) in &self.output_events.texts {
                tallies.entry(hub).or_insert_with(|| Tally::new(&ids)).take(text);
            }
            let found: Events = tallies.values().flat_map(|tally| tally.found.spans()).collect();
            let again = tallies.values().flat_map(|tally| tally.again.spans()).collect();
            if found.is_empty() && !tallies.is_empty() {
                let events = self.output_events.texts.len();
                return Err(Halt::Blind(format!(
                    "the output hubs have {events} events, and no id is in any body or property"
                )));
            }
            self.recorder.record(Fact::Found(Box::new(Destination { is_hub: true, found, again })));
        }
        Ok(())
    }

    /// One that is slow and prints nothing shows only by its checkpoints that it has done with an event.
    pub(super) async fn wait_for_checkpoints_past(
        &mut self,
        events: &[Option<Position>],
    ) -> Result<(), Halt> {
        let (mut wait, mut furthest) = (Wait::on_emulator("its checkpoints"), Vec::new());
        while self.history().checkpoints > 0
            || self.history().has_ownership() && !self.keeps_position_elsewhere()
        {
            self.note_progress(&mut wait, &mut furthest, events);
            let is_short =
                |(index, event): (u32, &Option<Position>)| self.history().checkpoint_at(index) < *event;
            if !self.partitions().zip(events).any(is_short)
                || wait.progressed.elapsed() > SLOWEST.min(self.patience / 2)
            {
                break;
            }
            self.pause(&mut wait, "some events are neither stored nor checkpointed").await?;
            self.observe().await?;
        }
        Ok(())
    }

    /// Waits until the system has shown no sign of work for `quiet`, or has checkpointed all that it is owed.
    pub(super) async fn wait_until_idle(&mut self, quiet: Duration) -> Result<(), Halt> {
        let mut wait = Wait::on_emulator("the work to be done");
        let (mut seen, mut since) = (None, Instant::now());
        loop {
            let history = self.history();
            let is_checkpointed = |index| history.checkpoint_at(index) >= history.end(index);
            let now = Some((self.signs_of_work, self.consumers.last_marker_at));
            if now != seen {
                (seen, since) = (now, Instant::now());
            }
            // One that writes to a store by the clock is never quiet.
            let limit = if self.partitions().all(is_checkpointed) && !self.companions.are_running() {
                quiet / 4
            } else {
                quiet
            };
            if since.elapsed() >= limit || wait.began.elapsed() >= (quiet * 10).min(self.patience / 2) {
                return Ok(());
            }
            self.pause(&mut wait, "it is still at work").await?;
            self.observe().await?;
        }
    }
}

fn refuse_ambiguity(id: Option<&String>) -> Result<(), Halt> {
    id.map_or(Ok(()), |id| {
        Err(Halt::Blind(format!(
            "the id `{id}` is too short to be told from other text; use ids such as order-{id}"
        )))
    })
}
