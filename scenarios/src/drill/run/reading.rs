//! Waiting for the consumer to read and to checkpoint, and sending it more where it needs that.

use std::time::{Duration, Instant};

use super::waits::{Wait, on_partitions};
use super::{Halt, Run};
use crate::checker::Evidence;
use crate::history::Position;
use crate::workload::Purpose;

const SECOND: Duration = Duration::from_secs(1);
/// How long an application has for its first marker, once it has been sent everything.
const FIRST_MARKER: Duration = SECOND;
/// Under `--evidence processed`, for one that has never printed any.
const NO_MARKER: Duration = Duration::from_secs(30);
/// A handler that has been quiet for this long will not go back for events that its checkpoint has passed.
const PASSED_OVER: Duration = Duration::from_secs(3);
/// Others may be waiting for a retry.
const LEFT_OUT: Duration = Duration::from_secs(15);
/// How long a first checkpoint is waited for, and how long when the drill tries harder. Timers of a minute are common.
const FIRST_CHECKPOINT: [Duration; 2] = [Duration::from_secs(8), Duration::from_secs(70)];
/// How long checkpoints must stand still before more events are sent.
const QUIET: Duration = Duration::from_millis(300);
/// How long before they are taken for all that will come. An idle partition is no hazard if its last one comes later.
const SETTLED: Duration = Duration::from_secs(2);
const TOP_UPS: std::ops::RangeInclusive<u64> = 25..=100;

/// The pace at which events are added for an application that checkpoints by count, or by time as events come.
pub struct Coaxing {
    began: Instant,
    last: Instant,
    size: u64,
}

impl Coaxing {
    pub fn new() -> Self {
        Self { began: Instant::now(), last: Instant::now(), size: *TOP_UPS.start() }
    }
}

/// How many events a handler that has printed nothing for `stall` is given, in case it is gathering a batch.
fn batch_to_fill(stall: Duration) -> u64 {
    let Some(beyond) = stall.checked_sub(SECOND) else { return 0 };
    let most = if stall < LEFT_OUT { 400 } else { 5000 };
    (25 << (beyond.as_millis() / 500).min(10)).min(most)
}

impl Run<'_> {
    /// Whether the partition's reader has got as far as `target`, and what came has been dealt with.
    fn is_read(&self, index: u32, target: Option<Position>) -> bool {
        let (history, is_bundled) = (self.history(), !self.consumers.has_applications());
        let partition = history.partition(index);
        let reader = if is_bundled { partition.open_reader() } else { partition.reader.as_ref() };
        let Some(end) = target.min(history.end(index)) else {
            return reader.is_some() || self.habits.is_lazy;
        };
        // An application may pass over events that it has had before, without a word.
        let handled = if is_bundled { partition.latest_processed } else { history.furthest_handled(index) };
        let is_handled = handled >= Some(end);
        self.habits.is_lazy && is_handled
            || reader.is_some_and(|reader| {
                reader.first > end.1
                    || reader.next > end.1 && (is_handled || !history.markers_show_progress())
            })
    }

    /// Renews the wait's patience whenever a partition comes nearer to its target than it has been.
    pub(super) fn note_progress(
        &self,
        wait: &mut Wait,
        furthest: &mut Vec<Option<Position>>,
        targets: &[Option<Position>],
    ) {
        let history = self.history();
        let reached = self.partitions().zip(targets).flat_map(|(index, target)| {
            [
                history.furthest_delivered(index),
                history.furthest_processed(index),
                history.checkpoint_at(index),
            ]
            .map(|position| position.min(*target))
        });
        furthest.resize(targets.len() * 3, None);
        for (known, now) in furthest.iter_mut().zip(reached).filter(|(known, now)| *now > **known) {
            (*known, wait.progressed) = (now, Instant::now());
        }
    }

    fn hint(&self) -> &'static str {
        let has_bodies =
            self.options.bodies.is_some() || self.drill.plan.bodies.is_some() || self.producer.is_some();
        match self.consumers.has_applications() && !has_bodies && self.history().checkpoints == 0 {
            true => "; if the application fails on the drill's events, give it --bodies",
            false => "",
        }
    }

    fn quiet_for(&self, wait: &Wait) -> Duration {
        self.consumers.last_marker_at.map_or(wait.began, |at| at.max(wait.began)).elapsed()
    }

    /// Until all that has been sent so far is read. What it adds is sent for `purpose`.
    pub(super) async fn wait_until_read(&mut self, purpose: Purpose) -> Result<(), Halt> {
        self.observe().await?;
        let targets = Vec::from_iter(self.partitions().map(|index| self.history().end(index)));
        let (mut wait, mut read_since) = (Wait::until_read(), None);
        let (mut offered_since, mut furthest, mut nudged) = (None, Vec::new(), wait.began);
        loop {
            self.note_progress(&mut wait, &mut furthest, &targets);
            let (history, stall) = (self.history(), self.quiet_for(&wait));
            let was_offered = |index: u32| {
                let reader = history.partition(index).reader.as_ref();
                reader
                    .is_some_and(|reader| targets[index as usize].is_none_or(|(_, last)| reader.next > last))
            };
            let is_passed = |index: u32| history.checkpoint_at(index) >= targets[index as usize];
            let mut behind = self.partitions_not(|index| self.is_read(index, targets[index as usize]));
            offered_since = behind
                .iter()
                .any(|index| was_offered(*index))
                .then(|| offered_since.unwrap_or_else(Instant::now));
            let stall = offered_since.map_or(Duration::ZERO, |since| stall.min(since.elapsed()));
            behind.retain(|index| !(stall > PASSED_OVER && was_offered(*index) && is_passed(*index)));

            read_since = behind.is_empty().then(|| read_since.unwrap_or_else(Instant::now));
            if read_since.is_some_and(|since| since.elapsed() >= self.time_for_a_first_marker(purpose)) {
                let running =
                    Vec::from_iter(self.consumers.running_instances().map(|instance| instance.application));
                self.consumers.heard_out.extend(running);
                return Ok(());
            }
            if self.consumers.last_marker_at.is_none() && stall > NO_MARKER && history.markers_show_progress()
            {
                return Err(Halt::GaveUp(format!("it printed no marker in {} s", NO_MARKER.as_secs())));
            }
            if history.markers_show_progress() && self.consumers.has_applications() {
                let has_all = |index: &u32| {
                    history.furthest_delivered(*index) >= history.end(*index) && !is_passed(*index)
                };
                let backlogs = behind.iter().filter(|index| has_all(index));
                let least =
                    backlogs.map(|index| history.count_after(*index, history.furthest_handled(*index))).min();
                // One that polls has pauses of its own.
                let stall = if self.habits.is_lazy { stall.saturating_sub(PASSED_OVER) } else { stall };
                let more = least.map_or(0, |least| batch_to_fill(stall).saturating_sub(least));
                self.send(self.fed_with(&behind).into_iter().map(|index| (index, more)).collect(), purpose)
                    .await?;
            }
            // One that began at the end, and opens nothing until there is more, shows that only when more comes.
            if self.habits.is_lazy && wait.progressed.max(nudged).elapsed() > LEFT_OUT {
                nudged = Instant::now();
                self.send(behind.iter().map(|index| (*index, 1)).collect(), purpose).await?;
            }
            self.pause(&mut wait, &format!("not so {}{}", on_partitions(&behind), self.hint())).await?;
            self.observe().await?;
        }
    }

    /// Deliveries say little of an application that may yet print a marker, or crash.
    fn time_for_a_first_marker(&self, purpose: Purpose) -> Duration {
        let is_unknown = |application| {
            !self.history().has_markers(application)
                && (purpose == Purpose::Surplus || !self.consumers.heard_out.contains(&application))
        };
        let mut running = self.consumers.running_instances();
        let waits =
            self.consumers.has_applications() && running.any(|instance| is_unknown(instance.application));
        if waits { FIRST_MARKER } else { Duration::ZERO }
    }

    /// Until every event is handled that a running handler may still have in hand.
    pub(super) async fn wait_until_done(&mut self) -> Result<(), Halt> {
        self.wait_until_read(Purpose::Surplus).await?;
        let (mut wait, mut finished) = (Wait::until_read(), 0);
        while self.consumers.has_applications() && self.options.evidence != Some(Evidence::Delivered) {
            if std::mem::replace(&mut finished, self.history().processed.given.count()) < finished {
                wait.progressed = Instant::now();
            }
            let (history, stall) = (self.history(), self.quiet_for(&wait));
            let unfinished = self.partitions_not(|index| {
                let from = history.partition(index).resumed_at.unwrap_or(u64::MAX);
                let in_hand = history.readable(index).filter_map(|span| span.clip(from, u64::MAX));
                let in_hand = in_hand.flat_map(|span| history.delivered.given.within(span));
                let last = in_hand.flat_map(|span| history.unhandled(span)).last();
                last.is_none_or(|last| {
                    stall
                        > if history.checkpoint_at(index) >= Some(last.end()) {
                            PASSED_OVER
                        } else {
                            LEFT_OUT
                        }
                })
            });
            if unfinished.is_empty() {
                break;
            }
            self.pause(&mut wait, &format!("some are unfinished {}", on_partitions(&unfinished))).await?;
            self.observe().await?;
        }
        Ok(())
    }

    /// Whether it is known to write no checkpoints that the emulator sees.
    pub(super) fn keeps_position_elsewhere(&self) -> bool {
        let history = self.history();
        history.checkpoints + history.own_blobs == 0
            && (!history.uses_store || self.habits.writes_no_checkpoints)
    }

    /// A store may be used only for sharing out partitions. If not, the next start shows that, and the drill tries harder.
    pub(super) fn gives_up_on_checkpoints(&mut self, wait: &Wait) -> bool {
        let limit = FIRST_CHECKPOINT[usize::from(self.options.tries_harder)].min(self.patience / 2);
        self.habits.writes_no_checkpoints |= wait.began.elapsed() > limit;
        self.consumers.has_applications() && self.keeps_position_elsewhere()
    }

    /// Sends more if one of `partitions` has nothing left to do. More would not help a consumer that is slow.
    pub(super) async fn coax(&mut self, coaxing: &mut Coaxing, partitions: &[u32]) -> Result<(), Halt> {
        let pause = if coaxing.began.elapsed() < 3 * SECOND { QUIET } else { SECOND };
        if coaxing.last.elapsed() < pause {
            return Ok(());
        }
        let history = self.history();
        let is_idle = |index: &u32| {
            let has_stalled = self.consumers.last_marker_at.is_none_or(|at| at.elapsed() > SECOND);
            let is_open = history.partition(*index).reader.is_some() || self.habits.is_lazy;
            let reached = if has_stalled {
                history.furthest_delivered(*index)
            } else {
                history.furthest_handled(*index)
            };
            let reader = history.partition(*index).reader.as_ref();
            let began_at_the_end = reader.zip(history.end(*index)).is_some_and(|(it, end)| it.first > end.1);
            is_open && (began_at_the_end || history.count_after(*index, reached) < *TOP_UPS.start() / 5)
        };
        if partitions.iter().any(is_idle) {
            self.top_up(self.fed_with(partitions), coaxing.size).await?;
            (coaxing.last, coaxing.size) = (Instant::now(), (coaxing.size * 2).min(*TOP_UPS.end()));
        }
        Ok(())
    }

    /// Until every partition has a checkpoint in what a step last sent to it, as far as that can be seen.
    pub(super) async fn wait_for_checkpoints(&mut self) -> Result<(), Halt> {
        let ends = |run: &Self| Vec::from_iter(run.partitions().map(|index| run.history().end(index)));
        let mut read_until = ends(self);
        self.wait_until_read(Purpose::TopUp).await?;
        let (mut wait, mut coaxing) = (Wait::on_consumers("checkpoints"), Coaxing::new());
        let (mut written, mut changed, mut furthest) = (0, Instant::now(), Vec::new());
        while !self.gives_up_on_checkpoints(&wait) {
            self.note_progress(&mut wait, &mut furthest, &read_until);
            // With nothing else coming, what was added for its sake must not be left for its next start.
            if !self.sends.has_load() && self.producer.is_none() {
                read_until = ends(self);
            }
            let history = self.history();
            if history.checkpoints + history.own_blobs != written {
                (written, changed) = (history.checkpoints + history.own_blobs, Instant::now());
                // Without markers, a checkpoint is the only sign that it is still busy with what it was sent.
                let can_see_it_idle = self.sends.has_load() && history.any_has_markers();
                coaxing.last = if can_see_it_idle { coaxing.last } else { changed };
            }
            let lacks = |wanted: &dyn Fn(u32) -> Option<Position>| {
                self.partitions_not(|index| self.has_checkpoint(index, wanted(index), &wait))
            };
            let short =
                lacks(&|index| read_until[index as usize].filter(|end| self.may_checkpoint(index, *end)));
            let missing = lacks(&|index| {
                self.sends.last_step_began_at(index, history.life).min(read_until[index as usize])
            });
            // The bundled client checkpoints every batch. An application may never write one for the last event.
            let is_enough = self.consumers.has_applications()
                && missing.is_empty()
                && (self.sends.has_load() || history.checkpoints == 0 || changed.elapsed() >= SETTLED);
            if short.is_empty() || is_enough {
                return Ok(());
            }
            if self.consumers.has_applications() {
                self.coax(&mut coaxing, &missing).await?;
            }
            let partitions = on_partitions(if missing.is_empty() { &short } else { &missing });
            let lacking = format!("none was written {partitions}{}", self.hint());
            self.pause(&mut wait, &lacking).await?;
            self.observe().await?;
        }
        self.pad_for_an_unseen_store().await
    }

    /// The bundled client writes none for events that it passed over.
    fn may_checkpoint(&self, index: u32, end: Position) -> bool {
        let partition = self.history().partition(index);
        self.consumers.has_applications()
            || partition.reader.as_ref().is_none_or(|reader| reader.first <= end.1)
    }

    fn has_checkpoint(&self, index: u32, wanted: Option<Position>, wait: &Wait) -> bool {
        let history = self.history();
        if history.checkpoints == 0 && history.own_blobs > 0 {
            // Nothing says what such a blob holds. It may be one for each partition, one for all, or only a lease.
            let (writes, waited) = (history.own_blobs - self.sends.own_blobs_before, wait.began.elapsed());
            return writes >= self.partitions().len() as u64
                || waited > if writes > 0 { SECOND } else { FIRST_CHECKPOINT[0] };
        }
        // One with no number cannot be placed, and is taken at its word.
        let checkpoint =
            history.partition(index).checkpoint.as_ref().filter(|it| it.track.life == history.life);
        checkpoint.is_some_and(|it| it.sequence.is_none()) || history.checkpoint_at(index) >= wanted
    }

    /// A tail that may be cut is made long enough for a position that is saved every hundred events to lie in it.
    async fn pad_for_an_unseen_store(&mut self) -> Result<(), Halt> {
        let (began, size) = (Instant::now(), *TOP_UPS.start());
        for _ in 0..TOP_UPS.end() / size {
            if !self.faults.is_replication_paused || began.elapsed() > SECOND * 3 / 2 {
                break;
            }
            self.top_up(self.partitions(), size).await?;
            self.wait_until_read(Purpose::TopUp).await?;
        }
        Ok(())
    }
}
