//! The user's producer, in place of the drill's. It runs at its own pace, so a step waits for its events.

use std::time::Duration;

use hubsim_emulator::{Effect, Fault, FaultError};

use super::waits::Wait;
use super::{Halt, Run};
use crate::application::{Ending, Launch, Markers, Running};
use crate::drill::{ConsumerOutput, Trap};
use crate::workload::Produced;

const NAME: &str = "producer";
/// Other than while the drill is in its way.
const CRASHES: u64 = 10;
const PAUSE: Duration = Duration::from_millis(200);
/// A step that has had some of its events does not wait longer than this for the rest.
const ENOUGH: Duration = Duration::from_secs(3);
const REFUSED_AFTER_A_STOP: Duration = Duration::from_secs(1);
/// Beyond the usual grace, since JavaScript waits 30 s before it tries again.
const ONE_RETRY: Duration = Duration::from_secs(35);
const LAST_SENDS: Duration = Duration::from_millis(600);

pub struct Producer {
    pub produced: Produced,
    markers: Markers,
    running: Option<Running>,
    /// Whether it is to be kept running.
    is_wanted: bool,
    /// It ran to its end and sent nothing, so it has nothing left.
    is_spent: bool,
    produced_before: u64,
    crashes: u64,
}

impl Producer {
    pub fn new() -> Self {
        let (produced, markers) = (Produced::default(), Markers::of_sends());
        Self {
            produced,
            markers,
            running: None,
            is_wanted: false,
            is_spent: false,
            produced_before: 0,
            crashes: 0,
        }
    }

    pub fn listen(&mut self, step: usize) {
        self.running.iter().for_each(|running| running.application.read_output());
        self.markers
            .take()
            .iter()
            .filter(|marker| marker.is_whole)
            .for_each(|marker| self.produced.claim(marker.text(), Some(step)));
    }
}

impl Run<'_> {
    /// Does nothing without a user's producer, or if it is running.
    pub(super) fn start_producer(&mut self) -> Result<(), Halt> {
        let launch = self.options.system.producer.as_ref().and_then(|producer| producer.launch());
        let Some((producer, launch)) = self.producer.as_mut().zip(launch) else { return Ok(()) };
        producer.is_wanted = true;
        if producer.running.is_none() && !producer.is_spent {
            let markers = producer.markers.clone();
            producer.running = Some(
                self.launcher.start(launch, NAME, move |line| markers.find_in(line)).map_err(Halt::Broke)?,
            );
            (producer.produced.start, producer.produced_before) =
                (producer.produced.start + 1, producer.produced.count());
        }
        Ok(())
    }

    pub(super) async fn end_producer(&mut self, ending: Ending) -> Result<(), Halt> {
        let Some(producer) = &mut self.producer else { return Ok(()) };
        producer.is_wanted = false;
        let Some(running) = &mut producer.running else { return Ok(()) };
        let (lines, ended) = self.launcher.end(running, ending, self.patience).await;
        producer.running = None;
        self.outputs.push(ConsumerOutput { consumer: NAME.into(), lines });
        // Whatever it claimed and stored belongs to this start.
        self.observe().await?;
        ended.map_err(Halt::Broke)?;
        if ending == Ending::Stop && !self.companions.are_running() {
            Box::pin(self.require_silence()).await
        } else {
            Ok(())
        }
    }

    /// The first wait is for sends that were on their way.
    async fn require_silence(&mut self) -> Result<(), Halt> {
        let mut counts = [0; 2];
        for count in &mut counts {
            tokio::time::sleep(LAST_SENDS).await;
            self.observe().await?;
            *count = self.history().stored.count();
        }
        let why = "the producer outlived its command, and went on sending where the drill could not hear or stop it. If it \
                   is a container, use --compose producer=SERVICE or --image producer=NAME. It may still be running";
        if counts[1] > counts[0] { Err(Halt::Blind(why.into())) } else { Ok(()) }
    }

    pub(super) async fn stop_producer(&mut self) -> Result<(), Halt> {
        let step = self.steps.len();
        if self.producer.as_ref().is_some_and(|producer| producer.running.is_some()) {
            self.refuse_sends_briefly().await?;
        }
        match &self.producer {
            Some(Producer { running: None, .. }) => {
                self.traps.missed(Trap::ProducerStop, false, "it had ended by itself")
            }
            Some(_) => self.traps.sprang(
                Trap::ProducerStop,
                step,
                "it was sent SIGTERM while a send was being refused",
            ),
            None => self.traps.sprang(Trap::ProducerStop, step, "the drill's own producer was closed"),
        }
        let running = self.producer.as_mut().and_then(|producer| producer.running.as_mut());
        if let Some(running) = running.filter(|it| matches!(it.launch, Launch::Command(_)) && cfg!(unix)) {
            running.application.terminate();
            running.application.wait(ONE_RETRY).await;
        }
        self.end_producer(Ending::Stop).await?;
        self.end_freezes().await?;
        self.set_load(0).await
    }

    /// So that a stop finds it with an event in hand, however slow its pace.
    async fn refuse_sends_briefly(&mut self) -> Result<(), Halt> {
        let (hub, mut wait) = (self.stage.hub.name.clone(), Wait::on_emulator("the producer's next send"));
        // Every client tries again after this. A throttled Kafka send would only be held, and stored later.
        let mut fault = Fault::new(Effect::Error);
        fault.error = Some(FaultError::Timeout);
        let block = self.block_sends(&hub, fault.clone()).await?;
        while self.faults.strikes(&block) == 0 && self.spent_producer().is_none() {
            self.pause(&mut wait, "none has come").await?;
            self.observe().await?;
        }
        fault.duration = Some(REFUSED_AFTER_A_STOP);
        self.block_sends(&hub, fault).await?;
        Ok(self.stage.admin.remove_fault(&block).await.map(drop)?)
    }

    pub(super) async fn supervise_producer(&mut self) -> Result<(), Halt> {
        let Some(producer) = &mut self.producer else { return Ok(()) };
        if producer.produced.is_full() {
            return Err(Halt::Blind(
                "the producer has sent more than the 256 MiB that a drill can follow; slow it down".into(),
            ));
        }
        let is_wanted = producer.is_wanted;
        let Some(status) = producer.running.as_mut().and_then(Running::ended) else { return Ok(()) };
        self.end_producer(Ending::Abandon).await?;
        let is_obstructed = self.faults.is_obstructing();
        let crash = (!status.success()).then(|| self.note_crash(NAME, status));
        let has_met_a_fault = self.faults.has_struck();
        let Some(producer) = &mut self.producer else { return Ok(()) };
        let (total, has_sent) =
            (producer.produced.count(), producer.produced.count() > producer.produced_before);
        producer.is_spent = status.success() && !has_sent && !(is_obstructed && has_met_a_fault);
        producer.crashes += u64::from(crash.is_some() && !is_obstructed);
        if total == 0 && !has_met_a_fault {
            return Err(Halt::Broke(format!(
                "the producer ended ({status}) before it sent anything: {}",
                self.why_unsent()
            )));
        } else if let Some(crash) = crash.filter(|_| producer.crashes >= CRASHES) {
            return Err(Halt::Failed(crash));
        }
        tokio::time::sleep(PAUSE).await;
        if is_wanted { self.start_producer() } else { Ok(()) }
    }

    fn why_unsent(&self) -> String {
        match &self.recorder.refusal {
            Some(reason) => format!("the emulator refused a request: {reason}"),
            None => format!(
                "it must send to '{}', by EVENTHUB_CONNECTION_STRING; --hub names another",
                self.drill.plan.hub()
            ),
        }
    }

    /// Why no more events will come, if that is so.
    pub(super) fn spent_producer(&self) -> Option<Halt> {
        let why = "the producer has no more to send; for a drill, it must go on until it is stopped";
        self.producer.as_ref().filter(|producer| producer.is_spent).map(|_| Halt::Broke(why.into()))
    }

    /// Waits for so many more events. With `will_do_with_fewer`, a slow producer is not waited for long.
    pub(super) async fn await_production(
        &mut self,
        events: u64,
        will_do_with_fewer: bool,
    ) -> Result<(), Halt> {
        let count = |run: &Self| run.producer.as_ref().map_or(0, |producer| producer.produced.count());
        let (before, mut wait) = (count(self), Wait::on_emulator("the producer's events"));
        self.start_producer()?;
        while count(self) < before + events
            && !(will_do_with_fewer && count(self) > before && wait.began.elapsed() > ENOUGH)
        {
            if let Some(spent) = self.spent_producer() {
                return if will_do_with_fewer && count(self) > 0 { Ok(()) } else { Err(spent) };
            }
            let lacking = if count(self) == 0 {
                self.why_unsent()
            } else {
                format!("it has sent {} more", count(self) - before)
            };
            self.pause(&mut wait, &lacking).await?;
            self.observe().await?;
        }
        Ok(())
    }
}
