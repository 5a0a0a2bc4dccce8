//! One run of a drill: set the stage, take the steps, clear up, and judge.

mod audit;
mod bundled;
mod consumers;
mod judge;
mod observer;
mod progress;
mod sender;
mod stage;
mod steps;
mod store;
mod tiering;
pub mod variables;
mod waits;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use audit::Scout;
use consumers::Consumers;
use observer::Observer;
use sender::Sender;
use stage::Stage;
use store::Store;

use super::validate::validate;
use super::{Condition, Drill, DrillError, DrillOptions, DrillReport, StepRecord};
use crate::checker::Fact;

const BUNDLED_PATIENCE: Duration = Duration::from_secs(60);
/// Longer than any SDK's default timers: Python's ownership lasts 180 s, and is looked at every 36 s.
const APPLICATION_PATIENCE: Duration = Duration::from_secs(300);

/// Why a run ended before its last step, or cannot be judged.
#[derive(Debug)]
pub enum Halt {
    /// The consumer had its chance, so what it has not read is stalled.
    GaveUp(String),
    /// The record is sound as far as it goes.
    Broke(String),
    /// The record cannot be trusted.
    Blind(String),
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

struct Run<'a> {
    drill: &'a Drill,
    options: &'a DrillOptions,
    patience: Duration,
    stage: Stage,
    store: Store,
    observer: Observer,
    sender: Sender,
    scout: Scout,
    consumers: Consumers,
    /// The names of the faults that the drill has added.
    faults: Vec<String>,
    holding: bool,
    steps: Vec<StepRecord>,
    /// Steps whose expectations did not hold.
    failures: Vec<String>,
    /// Whatever keeps the run from being a pass, without being the consumer's fault.
    doubts: Vec<String>,
    assumptions: BTreeSet<String>,
}

pub async fn run(drill: &Drill, options: &DrillOptions) -> Result<DrillReport, DrillError> {
    let began = Instant::now();
    let cast = validate(drill, options)?;
    let sender = Sender::new(drill, options)?;
    let mut stage = Stage::open(options).await?;
    let (store, observer) = match stage.prepare(drill, options).await {
        Ok(prepared) => prepared,
        Err(error) => {
            stage.close().await;
            return Err(error);
        }
    };
    let consumers = Consumers::new(cast, variables::for_applications(drill, options, &stage));
    let usual_patience = if consumers.has_applications() { APPLICATION_PATIENCE } else { BUNDLED_PATIENCE };
    let mut run = Run {
        drill,
        options,
        patience: options.patience.unwrap_or(usual_patience),
        stage,
        store,
        observer,
        sender,
        scout: Scout::default(),
        consumers,
        faults: Vec::new(),
        holding: false,
        steps: Vec::new(),
        failures: Vec::new(),
        doubts: Vec::new(),
        assumptions: BTreeSet::new(),
    };
    let halt = tokio::select! {
        biased;
        () = options.stopped() => Some(Halt::Blind("the drill was interrupted".into())),
        outcome = run.take_steps() => outcome.err(),
    };
    let halt = run.wind_down(halt).await;
    run.stage.close().await;
    Ok(run.judge(halt, began.elapsed()))
}

impl Run<'_> {
    async fn take_steps(&mut self) -> Result<(), Halt> {
        let steps = &self.drill.plan.steps;
        for (index, step) in steps.iter().enumerate() {
            let (step, began) = (step.get_ref(), Instant::now());
            let text = self.consumers.secrets.hide(&step.to_string());
            self.options.say(&format!("[{}/{}] {text}", index + 1, steps.len()));
            self.steps.push(StepRecord { step: text, done: false, seconds: 0.0 });
            let outcome = self.take(step).await;
            self.steps[index].seconds = began.elapsed().as_secs_f64();
            outcome?;
            self.steps[index].done = true;
        }
        // Only what stays unread with nothing in the consumer's way is stalled.
        self.heal().await?;
        if self.consumers.running() > 0 {
            self.wait_for(Condition::Read).await?;
        }
        Ok(())
    }

    /// Stops the consumers, and reads the log afresh.
    async fn wind_down(&mut self, halt: Option<Halt>) -> Option<Halt> {
        self.doubts.extend(self.consumers.end_all().await);
        let healed = self.heal().await;
        let observed = self.observe().await;
        if let Some(Halt::Blind(_)) = halt {
            return halt;
        }
        if let Err(Halt::Blind(why) | Halt::Broke(why) | Halt::GaveUp(why)) = healed.and(observed) {
            return Some(Halt::Blind(why));
        }
        let audit = audit::read_log(&self.stage, self.observer.progress.life, &self.sender);
        let audit = tokio::select! {
            () = self.options.stopped() => return Some(Halt::Blind("the drill was interrupted".into())),
            // A planned failover that never ended keeps every reader out.
            audit = tokio::time::timeout(if halt.is_some() { Duration::from_secs(5) } else { Duration::MAX }, audit) => audit,
        };
        match audit {
            Ok(Ok(found)) => self.observer.record(Fact::Audited(found)),
            Ok(Err(Halt::Blind(why) | Halt::Broke(why) | Halt::GaveUp(why))) => {
                self.doubts.push(format!("the log could not be read at the end: {why}"));
            }
            Err(_) => {}
        }
        halt
    }

    /// Brings the history up to date.
    async fn observe(&mut self) -> Result<(), Halt> {
        // Taken first, so that the journal has already told of every event in them.
        let said = self.consumers.take_records();
        self.observer.drain(&self.stage).await?;
        self.store.poll(&mut self.observer).await;
        if self.consumers.has_applications() {
            self.scout.catch_up(&self.stage, &self.observer.progress).await?;
        }
        for record in said {
            self.take_record(record);
        }
        Ok(())
    }
}
