//! One run of a drill: set the stage, take the steps, clear up, and judge.

mod audit;
mod consumers;
mod crashes;
mod failovers;
mod faults;
mod instances;
mod judge;
mod kills;
mod observe;
mod reading;
mod sends;
mod setup;
mod steps;
mod store;
mod tiering;
pub mod variables;
mod waits;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use consumers::Consumers;
use crashes::Crashes;
use faults::Faults;
use instances::Ending;
use sends::Sends;
use store::Store;

use super::traps::Traps;
use super::{Drill, DrillError, DrillOptions, DrillReport, StepRecord};
use crate::history::{Fact, History, Recorder};
use crate::stage::{JournalReader, Stage};

const INTERRUPTED: &str = "the drill was interrupted";

/// Why a run ended before its last step, or cannot be judged.
#[derive(Debug)]
pub enum Halt {
    /// The application did something that fails the drill by itself.
    Failed(String),
    /// The consumer had its chance, so what it has not read is stalled.
    GaveUp(String),
    /// The record is sound as far as it goes.
    Broke(String),
    /// The record cannot be trusted.
    Blind(String),
}

impl Halt {
    fn into_reason(self) -> String {
        let (Self::Failed(why) | Self::GaveUp(why) | Self::Broke(why) | Self::Blind(why)) = self;
        why
    }
}

impl From<hubsim_emulator::AdminError> for Halt {
    fn from(error: hubsim_emulator::AdminError) -> Self {
        Self::Broke(error.to_string())
    }
}

impl From<hubsim_client::Error> for Halt {
    fn from(error: hubsim_client::Error) -> Self {
        Self::Broke(error.to_string())
    }
}

/// What the drill has learned of how the application works.
#[derive(Default)]
struct Habits {
    /// It opens no reader until there are events.
    is_lazy: bool,
    /// It was sent plenty, for long, and wrote no checkpoint.
    writes_no_checkpoints: bool,
}

struct Run<'a> {
    drill: &'a Drill,
    options: &'a DrillOptions,
    patience: Duration,
    stage: Stage,
    /// One for each of the stage's namespaces.
    journals: Vec<JournalReader>,
    recorder: Recorder,
    /// The region that wrote each segment of each life.
    regions: BTreeMap<(u32, u64), String>,
    store: Store,
    sends: Sends,
    consumers: Consumers,
    crashes: Crashes,
    faults: Faults,
    habits: Habits,
    traps: Traps,
    steps: Vec<StepRecord>,
    /// Steps whose expectations did not hold.
    failures: Vec<String>,
    /// Whatever keeps the run from being a pass, without being the consumer's fault.
    doubts: Vec<String>,
    notes: Vec<String>,
}

pub async fn run(drill: &Drill, options: &DrillOptions) -> Result<DrillReport, DrillError> {
    let began = Instant::now();
    let mut run = setup::prepare(drill, options).await?;
    let halt = tokio::select! {
        biased;
        () = options.stopped() => Some(Halt::Blind(INTERRUPTED.into())),
        outcome = run.take_steps() => outcome.err(),
    };
    let halt = run.wind_down(halt).await;
    run.stage.close().await;
    Ok(run.judge(halt, began.elapsed()))
}

impl Run<'_> {
    fn history(&self) -> &History {
        &self.recorder.history
    }

    fn partitions(&self) -> std::ops::Range<u32> {
        0..self.drill.plan.partitions()
    }

    async fn take_steps(&mut self) -> Result<(), Halt> {
        self.notes.iter().for_each(|note| self.options.say(note));
        if let Some(reset) = &self.options.reset {
            self.run_command(reset, "").await.map_err(|halt| Halt::Broke(halt.into_reason()))?;
        }
        let steps = &self.drill.plan.steps;
        for (index, step) in steps.iter().enumerate() {
            let (step, began) = (step.get_ref(), Instant::now());
            let text = self.consumers.secrets.hide(&step.to_string());
            self.options.say(&format!("[{}/{}] {text}", index + 1, steps.len()));
            self.steps.push(StepRecord { step: text, done: false, seconds: 0.0 });
            self.recorder.record(Fact::Step(index + 1));
            let outcome = self.take(step).await;
            self.steps[index].seconds = began.elapsed().as_secs_f64();
            outcome?;
            self.steps[index].done = true;
        }
        self.finish().await
    }

    /// Lets the work be done, with nothing in the consumer's way, and then asks it to stop.
    async fn finish(&mut self) -> Result<(), Halt> {
        self.pause_load().await?;
        self.heal().await?;
        self.make_up_for_cuts().await?;
        while let names @ [_, ..] = &self.consumers.running_names()[..] {
            self.wait_until_done().await?;
            let evidence = self.history().evidence();
            for name in names {
                self.end(name, Ending::Stop).await?;
            }
            // A slow handler printed its first marker only now, so what it was sent says nothing of what it did.
            if self.history().evidence() > evidence {
                self.start(&names[0]).await?;
            }
        }
        Ok(())
    }

    /// Kills what still runs, and reads the log afresh.
    async fn wind_down(&mut self, mut halt: Option<Halt>) -> Option<Halt> {
        self.sends.abandon_load();
        for name in self.consumers.running_names() {
            match (self.end(&name, Ending::Abandon).await, &halt) {
                (Ok(()), _) | (Err(Halt::Blind(_)), Some(Halt::Blind(_))) => {}
                (Err(blind @ Halt::Blind(_)), _) => halt = Some(blind),
                (Err(other), _) => self.doubts.push(other.into_reason()),
            }
        }
        let healed = self.heal().await.and(self.remove_probe().await);
        let observed = self.observe().await;
        if let Some(Halt::Blind(_)) = halt {
            return halt;
        }
        if let Err(failure) = healed.and(observed) {
            return Some(Halt::Blind(failure.into_reason()));
        }
        let unknown = self.recorder.index.unknown(self.history());
        unknown.spans().for_each(|span| self.recorder.record(Fact::Foreign(span)));
        let audit = audit::read_log(&self.stage, self.history().life, &self.sends.identity);
        let audit = tokio::select! {
            () = self.options.stopped() => return Some(Halt::Blind(INTERRUPTED.into())),
            // A planned failover that never ended keeps every reader out.
            audit = tokio::time::timeout(if halt.is_some() { Duration::from_secs(5) } else { Duration::MAX }, audit) => audit,
        };
        match audit {
            Ok(Ok(found)) => self.recorder.record(Fact::Audited(found)),
            Ok(Err(why)) => {
                self.doubts.push(format!("the log could not be read at the end: {}", why.into_reason()))
            }
            Err(_) => {}
        }
        halt
    }
}
