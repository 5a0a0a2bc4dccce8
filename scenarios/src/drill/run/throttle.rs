//! Refusing an application's own sends until its SDK gives up, which is when its own code decides their fate.

use std::collections::BTreeSet;
use std::time::Duration;

use hubsim_emulator::Effect;

use super::reading::Coaxing;
use super::waits::Wait;
use super::{Halt, Run};
use crate::drill::Trap;

/// Every official SDK tries four times by default. They are counted as seconds in which any send was refused, since
/// sends that run side by side are refused together.
const ROUNDS: usize = 5;
/// Python's tries take 11 s, and its threads do not keep in step.
const SHORTEST: Duration = Duration::from_secs(13);
/// JavaScript's take 90 s.
const LONGEST: Duration = Duration::from_secs(100);

impl Run<'_> {
    pub(super) async fn throttle(&mut self) -> Result<(), Halt> {
        self.traps.missed(Trap::Throttled, false, "it has no producer and no output hub");
        if self.producer.is_some() {
            self.start_producer()?;
            self.refuse_sends(std::slice::from_ref(&self.stage.hub.name.clone())).await?;
        }
        match &self.options.system.output_hubs[..] {
            outputs @ [_, ..] if self.consumers.running() > 0 => self.refuse_sends(outputs).await,
            _ => Ok(()),
        }
    }

    async fn refuse_sends(&mut self, hubs: &[String]) -> Result<(), Halt> {
        let mut blocks = Vec::new();
        for hub in hubs {
            blocks.push(self.block_sends(hub, Effect::Busy).await?);
        }
        let (mut wait, mut coaxing) = (Wait::on_emulator("its retries to run out"), Coaxing::new());
        let (mut refused, mut rounds) = (0, BTreeSet::new());
        let longest = LONGEST.min(self.patience / 2);
        loop {
            self.spent_producer().map_or(Ok(()), Err)?;
            self.observe().await?;
            let (now, second) =
                (blocks.iter().map(|it| self.faults.strikes(it)).sum(), wait.began.elapsed().as_secs());
            rounds.extend((std::mem::replace(&mut refused, now) < now).then_some(second));
            let lasted = Duration::from_secs(second - rounds.first().unwrap_or(&second));
            if lasted >= longest || lasted >= SHORTEST && rounds.len() >= ROUNDS {
                break;
            }
            if self.producer.is_none() && rounds.last().is_none_or(|last| second > last + 1) {
                self.coax(&mut coaxing, &Vec::from_iter(self.partitions())).await?;
            }
            self.pause(&mut wait, &format!("{refused} sends have been refused")).await?;
        }
        let evidence = format!("{refused} sends were refused in {} s", wait.began.elapsed().as_secs());
        self.traps.sprang(Trap::Throttled, self.steps.len(), evidence);
        self.end_freezes().await
    }
}
