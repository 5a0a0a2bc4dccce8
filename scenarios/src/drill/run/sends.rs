//! What a drill sends: for its steps, in the background, and to fit the application.

use std::collections::BTreeMap;
use std::sync::Arc;

use hubsim_client::ClientOptions;
use parking_lot::Mutex;

use super::{Halt, Run};
use crate::drill::{Condition, Trap};
use crate::history::{Events, Fact, Position, Recorder, Span};
use crate::workload::{Accepted, Bodies, EventId, Identity, Load, Purpose, Sender, SharedSender};

/// How far the load may run ahead of the handler, or of the checkpoint if that is all that can be seen.
const LEAD_ON_MARKERS: u64 = 30;
const LEAD_ON_CHECKPOINTS: u64 = 120;

pub struct Sends {
    pub identity: Identity,
    /// How many bodies take turns.
    pub bodies: u64,
    sender: SharedSender,
    accepted: Arc<Mutex<Vec<Accepted>>>,
    collected: Vec<Accepted>,
    /// Events a second for each partition, and the load itself unless it is paused.
    rate: u32,
    load: Option<Load>,
    pub in_background: u64,
    /// What was sent that no step asked for.
    padding: Events,
    /// Padding that a cut took. As much must follow it, or the new events would not pass the old position.
    cut_padding: BTreeMap<u32, u64>,
    due: BTreeMap<u32, u64>,
    /// For each partition, the first event of the last step that sent to it.
    step_began_at: BTreeMap<u32, (usize, Span)>,
    last_send_step: usize,
    /// How many blobs of its own layout the application had written by then.
    pub own_blobs_before: u64,
}

impl Sends {
    pub fn new(producer: ClientOptions, partitions: u32, bodies: Bodies, seed: u64) -> Self {
        let (identity, accepted, count) = (Identity::new(partitions), Arc::default(), bodies.len() as u64);
        let sender =
            Sender::new(producer, (identity.clone(), partitions), bodies, seed, Arc::clone(&accepted));
        Self {
            identity,
            bodies: count,
            sender: Arc::new(sender.into()),
            accepted,
            collected: Vec::new(),
            rate: 0,
            load: None,
            in_background: 0,
            padding: Events::default(),
            cut_padding: BTreeMap::new(),
            due: BTreeMap::new(),
            step_began_at: BTreeMap::new(),
            last_send_step: 0,
            own_blobs_before: 0,
        }
    }

    pub fn has_load(&self) -> bool {
        self.rate > 0
    }

    pub fn abandon_load(&mut self) {
        self.load = None;
    }

    pub fn collect_accepted(&mut self) {
        self.collected.append(&mut self.accepted.lock());
    }

    pub fn record_accepted(&mut self, recorder: &mut Recorder) -> Result<(), Halt> {
        for Accepted { partition, ordinals, purpose } in self.collected.drain(..) {
            for ordinal in ordinals {
                let event = self.identity.event(EventId { partition, ordinal }).ok_or_else(|| {
                    Halt::Blind(format!(
                        "an event was acknowledged on partition {partition}, and was gone before the drill could look it up; \
                         does something else change the hub?"
                    ))
                })?;
                recorder.record(Fact::Acknowledged(event));
                let step = recorder.history.step;
                match purpose {
                    Purpose::Step
                        if self.step_began_at.get(&partition).is_some_and(|(last, _)| *last == step) => {}
                    Purpose::Step => drop(self.step_began_at.insert(partition, (step, event))),
                    Purpose::Surplus => recorder.record(Fact::Surplus(event)),
                    Purpose::Background | Purpose::TopUp => self.padding.insert(event),
                }
                self.in_background += u64::from(purpose == Purpose::Background);
            }
        }
        Ok(())
    }

    /// Takes note of an event of the user's producer. No step chose how many would come.
    pub fn note_produced(&mut self, event: Span) {
        self.padding.insert(event);
        self.in_background += 1;
        let partition = event.track.partition;
        if self.step_began_at.get(&partition).is_none_or(|(last, _)| *last < self.last_send_step) {
            self.step_began_at.insert(partition, (self.last_send_step, event));
        }
    }

    pub fn last_step_began_at(&self, partition: u32, life: u32) -> Option<Position> {
        self.step_began_at
            .get(&partition)
            .filter(|(_, event)| event.track.life == life)
            .map(|(_, event)| event.start())
    }

    /// Takes note of events that a failover cut, or that went with their hub.
    pub fn note_cut(&mut self, span: Span) {
        *self.cut_padding.entry(span.track.partition).or_default() +=
            self.padding.within(span).map(Span::count).sum::<u64>();
    }
}

impl Run<'_> {
    pub(super) async fn send(&mut self, counts: Vec<(u32, u64)>, purpose: Purpose) -> Result<(), Halt> {
        if counts.iter().all(|(_, count)| *count == 0) {
            return Ok(());
        }
        if self.producer.is_some() {
            let events =
                if purpose == Purpose::Step { counts.iter().map(|(_, count)| count).sum() } else { 0 };
            return if purpose == Purpose::Surplus {
                Ok(())
            } else {
                Box::pin(self.await_production(events, true)).await
            };
        }
        let sender = self.sends.sender.clone();
        match self
            .meanwhile(self.patience, async move { sender.lock().await.send(&counts, purpose).await })
            .await?
        {
            Some(sent) => sent.map_err(|why| Halt::Broke(format!("the send failed: {why}"))),
            None => {
                Err(Halt::Broke(format!("the send was not acknowledged within {}", self.patience_text())))
            }
        }
    }

    pub(super) async fn top_up(
        &mut self,
        partitions: impl IntoIterator<Item = u32>,
        events: u64,
    ) -> Result<(), Halt> {
        self.send(partitions.into_iter().map(|partition| (partition, events)).collect(), Purpose::TopUp).await
    }

    /// `partitions`, and all that the last step sent to. Python's SDK handles five events a second while any of
    /// its partitions is idle, so they are kept level.
    pub(super) fn fed_with(&self, partitions: &[u32]) -> Vec<u32> {
        let began_at = &self.sends.step_began_at;
        let last_step = began_at.values().map(|(step, _)| *step).max();
        let was_fed = |index: &u32| began_at.get(index).map(|(step, _)| *step) == last_step;
        self.partitions().filter(|index| partitions.contains(index) || was_fed(index)).collect()
    }

    fn is_away(&self) -> bool {
        self.faults.is_holding || self.consumers.running() == 0
    }

    /// Or a consumer that starts at the latest event would miss the first ones by chance.
    pub(super) async fn await_first_readers(&mut self) -> Result<(), Halt> {
        self.observe().await?;
        let is_unread = |index| !self.history().partition(index).ever_read;
        if !self.is_away() && self.partitions().any(is_unread) {
            self.wait_for(Condition::Readers).await
        } else {
            Ok(())
        }
    }

    pub(super) async fn send_step(&mut self, partitions: &[u32], events: u32) -> Result<(), Halt> {
        self.await_first_readers().await?;
        (self.sends.own_blobs_before, self.sends.last_send_step) =
            (self.history().own_blobs, self.steps.len());
        self.send(partitions.iter().map(|partition| (*partition, events.into())).collect(), Purpose::Step)
            .await?;
        self.recorder.history.forgive_troubles();
        for partition in partitions {
            *self.sends.due.entry(*partition).or_default() +=
                self.sends.cut_padding.remove(partition).unwrap_or(0);
        }
        if !self.is_away() {
            return self.make_up_for_cuts().await;
        }
        self.recorder.record(Fact::LagSample);
        Ok(())
    }

    /// Keeps the drill's own arithmetic true, however much the application made it add to a tail that was cut.
    pub(super) async fn make_up_for_cuts(&mut self) -> Result<(), Halt> {
        let due = std::mem::take(&mut self.sends.due);
        // A user's producer may not spread its events evenly.
        if let events @ 1.. = due.values().sum::<u64>() * 3 / 2
            && self.producer.is_some()
        {
            return Box::pin(self.await_production(events, false)).await;
        }
        self.send(due.into_iter().collect(), Purpose::TopUp).await
    }

    /// Returns whether the service refused it.
    pub(super) async fn try_one_send(&mut self) -> Result<bool, Halt> {
        let sender = self.sends.sender.clone();
        let tried =
            self.meanwhile(self.patience, async move { sender.lock().await.try_once().await }).await?;
        let refusal = tried.and_then(Result::err);
        if let Some(why) = &refusal {
            self.traps.sprang(Trap::RefusedSend, self.steps.len(), format!("a send was refused: {why}"));
        }
        Ok(refusal.is_some())
    }

    pub(super) async fn set_load(&mut self, rate: u32) -> Result<(), Halt> {
        self.pause_load().await?;
        if rate > 0 {
            self.await_first_readers().await?;
        }
        self.sends.rate = rate;
        self.resume_load()
    }

    /// On return no send is on its way, and the history has every event.
    pub(super) async fn pause_load(&mut self) -> Result<(), Halt> {
        let turn = self.meanwhile(self.patience, self.sends.sender.clone().lock_owned()).await?;
        self.sends.load = None;
        turn.into_iter().for_each(|mut sender| sender.disconnect());
        self.observe().await
    }

    pub(super) fn resume_load(&mut self) -> Result<(), Halt> {
        if self.producer.is_some() {
            return if self.sends.has_load() { self.start_producer() } else { Ok(()) };
        }
        let Sends { sender, rate, load, .. } = &mut self.sends;
        *load = (*rate > 0).then(|| Load::start(sender.clone(), *rate, self.drill.plan.partitions()));
        self.pace_load();
        Ok(())
    }

    pub(super) fn pace_load(&self) {
        let (history, Some(load)) = (self.history(), &self.sends.load) else { return };
        load.set_room(|partition| {
            let (lead, reached) = match history.checkpoint_at(partition) {
                Some(checkpoint) if !history.any_has_markers() => (LEAD_ON_CHECKPOINTS, Some(checkpoint)),
                _ => (LEAD_ON_MARKERS, history.furthest_handled(partition)),
            };
            lead.saturating_sub(history.count_after(partition, reached))
        });
    }

    /// For a stop, a kill or a failover.
    pub(super) fn note_under_load(&mut self) {
        if self.sends.has_load() {
            self.traps.sprang(Trap::Load, self.steps.len(), "");
        }
    }
}
