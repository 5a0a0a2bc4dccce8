//! The other applications of a system. They start and end with the consumers, and are judged by what it stores.

use std::time::Duration;

use super::{Halt, Run};
use crate::application::{Ending, Running};
use crate::drill::ConsumerOutput;

/// Other than while the drill is in their way.
const CRASHES: u64 = 10;
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Companions {
    running: Vec<(usize, Running)>,
    crashes: u64,
}

impl Companions {
    pub fn are_running(&self) -> bool {
        !self.running.is_empty()
    }
}

impl Run<'_> {
    pub(super) fn start_companions(&mut self) -> Result<(), Halt> {
        for (index, (name, application)) in self.options.system.companions.iter().enumerate() {
            let is_running = self.companions.running.iter().any(|(running, _)| *running == index);
            if let Some(launch) = application.launch().filter(|_| !is_running) {
                let running = self.launcher.start(launch, name, |_| true).map_err(Halt::Broke)?;
                self.companions.running.push((index, running));
            }
        }
        Ok(())
    }

    async fn end_companion(&mut self, at: usize, ending: Ending) -> Result<(), Halt> {
        let (index, running) = &mut self.companions.running[at];
        let (lines, ended) = self.launcher.end(running, ending, self.patience).await;
        self.outputs
            .push(ConsumerOutput { consumer: self.options.system.companions[*index].0.clone(), lines });
        self.companions.running.remove(at);
        ended.map_err(Halt::Broke)
    }

    pub(super) async fn end_companions(&mut self, ending: Ending) -> Result<(), Halt> {
        let mut outcome = Ok(());
        while self.companions.are_running() {
            outcome = outcome.and(self.end_companion(0, ending).await);
        }
        outcome
    }

    pub(super) async fn supervise_companions(&mut self) -> Result<(), Halt> {
        let mut running = self.companions.running.iter_mut().enumerate();
        let Some((at, index, status)) = running.find_map(|(at, (index, it))| Some((at, *index, it.ended()?)))
        else {
            return Ok(());
        };
        self.end_companion(at, Ending::Abandon).await?;
        let crash = self.note_crash(&self.options.system.companions[index].0, status);
        self.companions.crashes += u64::from(!self.faults.is_obstructing());
        if self.companions.crashes >= CRASHES {
            return Err(Halt::Failed(crash));
        }
        tokio::time::sleep(PAUSE).await;
        self.start_companions()
    }
}
