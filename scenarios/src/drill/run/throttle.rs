//! Refusing an application's own sends until its SDK gives up, which is when its own code decides their fate.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use hubsim_emulator::{Effect, Fault};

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

/// `rounds` are the seconds in which sends were refused.
fn has_given_up(rounds: &BTreeSet<u64>) -> bool {
    let lasted = rounds.last().zip(rounds.first()).map_or(0, |(last, first)| last - first);
    // Senders that are out of step make many rounds, but a long pause shows how far apart each one's tries are.
    let pause = rounds.iter().zip(rounds.iter().skip(1)).map(|(a, b)| b - a).max().filter(|it| *it >= 10);
    rounds.len() >= ROUNDS
        && lasted >= SHORTEST.as_secs()
        && pause.is_none_or(|pause| lasted * 3 > pause * 10)
}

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
            blocks.push(self.block_sends(hub, Fault::new(Effect::Busy)).await?);
        }
        let (mut wait, mut coaxing) = (Wait::on_emulator("its retries to run out"), Coaxing::new());
        let (mut refused, mut rounds) = (0, BTreeSet::new());
        loop {
            self.spent_producer().map_or(Ok(()), Err)?;
            self.observe().await?;
            let (now, second) =
                (blocks.iter().map(|it| self.faults.strikes(it)).sum(), wait.began.elapsed().as_secs());
            let is_trying = std::mem::replace(&mut refused, now) < now;
            rounds.extend(is_trying.then_some(second));
            let lasted = Duration::from_secs(second - rounds.first().unwrap_or(&second));
            if lasted >= LONGEST || is_trying && has_given_up(&rounds) {
                break;
            } else if refused > 0 {
                wait.progressed = Instant::now();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_retries_of_senders_that_are_out_of_step_are_outlasted() {
        let after = |seconds: &[u64]| has_given_up(&seconds.iter().copied().collect());
        // Python's, and then JavaScript's.
        assert!(!after(&[0, 1, 2, 4, 5, 11]) && after(&[0, 1, 2, 4, 5, 11, 12, 14]));
        assert!(
            !after(&[0, 1, 2, 30, 31, 32, 60, 61, 62, 90]) && after(&[0, 1, 30, 31, 60, 61, 90, 91, 120])
        );
    }
}
