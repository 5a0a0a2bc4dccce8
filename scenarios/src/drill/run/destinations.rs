//! Looking for each event where the application was to put it: in its sink, and in its output hubs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::tally::{Ids, Tally, left_out_of_a_fan_out};
use super::waits::Wait;
use super::{Halt, Run};
use crate::application::{Line, shell};
use crate::drill::ConsumerOutput;
use crate::history::{Destination, Events, Fact, Position, Span};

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
            Halt::Blind(format!("the {name} command {}", error.how))
        })
    }

    /// The drill's own ids are new in every run, and a user's producer's may not be.
    pub(super) async fn note_old_rows(&mut self) {
        let Some(line) = self.options.system.sink.as_ref().filter(|_| self.producer.is_some()) else {
            return;
        };
        let rows = self.old_rows.clone();
        let keep = move |line: Line<'_>| {
            let mut rows = rows.lock();
            if !line.is_error && rows.len() < BYTES_LIMIT {
                rows.extend([line.text, "\n"]);
            }
            false
        };
        // It may well fail, since the application has yet to make its table.
        let _ = self.launcher.run(&shell(line), "sink", self.listing_time(), keep).await;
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
            // A heading, as a database's client prints.
            let has_digits = |id: &String| id.contains(|c: char| c.is_ascii_digit());
            let heading = matches!(&listed.lock()[..], [first, rest @ ..] if !has_digits(first) && rest.iter().any(has_digits));
            let produced = self.producer.iter_mut().map(|producer| &mut producer.produced);
            produced.for_each(|produced| {
                listed.lock().iter().skip(heading.into()).for_each(|id| produced.claim_once(id))
            });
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
            let id = self.launcher.shown(&claimed.dropped[0].1);
            return Err(Halt::Blind(format!(
                "none of the producer's ids, such as `{id}`, is in any of its events"
            )));
        }
        let unclaimed = self.history().stored.minus(&claimed.events.iter().flatten().copied().collect());
        let resent = claimed.events.iter().filter(|events| events.len() > 1).flatten().copied().collect();
        let dropped = claimed.dropped.iter().map(|(step, id)| (*step, self.launcher.shown(id))).collect();
        if self.old_rows.lock().lines().any(|row| !claimed.find::<Vec<_>>(row).is_empty()) {
            let why = "the sink had the producer's ids before the run began; empty it with --reset";
            return Err(Halt::Blind(why.into()));
        }
        if self.options.system.has_destinations() && claimed.reused * 2 > produced.count() {
            let why = "the producer used the same ids at each start, so a row cannot show which event it is from; \
                       give each event an id of its own";
            self.doubts.extend((!self.doubts.iter().any(|it| it == why)).then(|| why.into()));
        }
        self.recorder.record(Fact::Claims { dropped, unclaimed, resent });
        Ok(Ids::Producers(claimed))
    }

    /// With the application stopped.
    pub(super) async fn look_at_destinations(&mut self) -> Result<(), Halt> {
        let ids = Arc::new(self.judge_claims().await?);
        self.remarks.clear();
        if let Some(line) = &self.options.system.sink {
            self.look_at_sink(line, &ids).await?;
        }
        if self.options.system.output_hubs.is_empty() { Ok(()) } else { self.look_at_output_hubs(&ids).await }
    }

    async fn look_at_sink(&mut self, line: &str, ids: &Arc<Ids>) -> Result<(), Halt> {
        let tally = Arc::new(Mutex::new(Tally::new(ids)));
        let each = tally.clone();
        let output = self.list("sink", line, move |record| each.lock().take(record)).await?;
        let Tally { found, again, records, ambiguous, hides_repeats, .. } =
            std::mem::replace(&mut *tally.lock(), Tally::new(ids));
        refuse_ambiguity(ambiguous.as_ref())?;
        let doubt = match output.iter().rfind(|line| !line.trim().is_empty()) {
            _ if hides_repeats => Some(
                "one line of the sink has many events' ids, and some more often than others; print one record on each \
                 line, as `jq -c '.[]'` does"
                    .to_owned(),
            ),
            _ if records > 0 && found.is_empty() => Some(format!(
                "the sink command printed {records} lines, and no event's id is in any; print the column that has it, \
                 and nothing for an empty sink"
            )),
            // A shell gives a pipeline the status of its last command.
            Some(complaint) if records == 0 => Some(format!("the sink command printed only an error: {complaint}")),
            _ => None,
        };
        if let Some(why) = doubt {
            self.outputs.push(ConsumerOutput { consumer: "sink".into(), lines: output });
            return Err(Halt::Blind(why));
        }
        self.remarks.extend((records == 0).then(|| "the sink is empty".into()));
        self.remark_on_a_filter(&found);
        self.recorder.record(Fact::Found(Box::new(Destination { is_hub: false, found, again })));
        Ok(())
    }

    async fn look_at_output_hubs(&mut self, ids: &Arc<Ids>) -> Result<(), Halt> {
        self.read_output_hubs().await?;
        let names = &self.options.system.output_hubs;
        let mut tallies = Vec::from_iter(names.iter().map(|_| Tally::new(ids)));
        self.output_events.texts.iter().for_each(|((hub, ..), text)| tallies[*hub].take(text));
        let mut found: Events = tallies.iter().flat_map(|tally| tally.found.spans()).collect();
        let again = tallies.iter().flat_map(|tally| tally.again.spans()).collect();
        if let events @ 1.. = self.output_events.texts.len()
            && found.is_empty()
        {
            return Err(Halt::Blind(format!(
                "the output hubs have {events} events, and no id is in any body or property"
            )));
        }
        self.remark_on_a_filter(&found);
        if names.len() > 1 {
            let each = names
                .iter()
                .zip(&tallies)
                .map(|(name, tally)| format!("{} reached {name}", tally.found.count()));
            self.remarks.push(format!("of the events, {}", Vec::from_iter(each).join(", ")));
            let reached = Vec::from_iter(tallies.iter().map(|tally| &tally.found));
            found = found.minus(&left_out_of_a_fan_out(&reached, &self.by_body(&found)));
        }
        self.recorder.record(Fact::Found(Box::new(Destination { is_hub: true, found, again })));
        Ok(())
    }

    /// Divides `events` by which of the bodies each has.
    fn by_body(&self, events: &Events) -> BTreeMap<u64, Events> {
        let (identity, mut kinds) = (&self.sends.identity, BTreeMap::<u64, Events>::new());
        for span in events.spans() {
            for event in
                (span.first..=span.last).map(|sequence| Span::one(span.track, (span.segment, sequence)))
            {
                let body = identity.id_at(event).map_or(0, |id| identity.number(id) % self.sends.bodies);
                kinds.entry(body).or_default().insert(event);
            }
        }
        kinds
    }

    /// Nothing tells a filter from a handler that drops one kind of event.
    fn remark_on_a_filter(&mut self, found: &Events) {
        if self.sends.bodies > 1 && self.producer.is_none() {
            let (arrived, sent) = (self.by_body(found), self.by_body(&self.history().acknowledged));
            let absent =
                sent.iter().find(|(body, events)| events.count() >= 5 && !arrived.contains_key(body));
            self.remarks.extend(absent.filter(|_| !arrived.is_empty()).map(|(body, _)| {
                format!(
                    "no event with body {} of the file arrived; if the application filters it out, remove it",
                    body + 1
                )
            }));
        }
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
