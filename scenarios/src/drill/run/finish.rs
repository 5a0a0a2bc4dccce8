//! The end of a run. It is fair: the work is done, the application stops gracefully, and only then is it judged.

use std::time::Duration;

use super::{Halt, INTERRUPTED, Run, audit};
use crate::application::Ending;
use crate::checker::{AnomalyKind, Evidence, check};
use crate::history::Fact;
use crate::workload::Purpose;

/// How long a system must be quiet before it is first stopped. It doubles with each chance that it is given.
const QUIET: Duration = Duration::from_secs(1);
/// Enough to fill a batch that holds the last events back.
const SURPLUS: u64 = 100;

impl Run<'_> {
    pub(super) async fn finish(&mut self) -> Result<(), Halt> {
        self.pause_load().await?;
        self.heal().await?;
        self.make_up_for_cuts().await?;
        self.end_producer(Ending::Stop).await?;
        let (has_destinations, last) =
            (self.options.system.has_destinations(), self.consumers.running_names().pop());
        let (mut quiet, mut missing_before, mut sought) = (QUIET, u64::MAX, Vec::new());
        loop {
            if last.is_some() {
                self.wait_until_done().await?;
                if has_destinations {
                    if !sought.is_empty() {
                        self.wait_for_checkpoints_past(&sought).await?;
                        self.await_companions().await?;
                    }
                    self.wait_until_idle(quiet).await?;
                }
            }
            let evidence = self.history().evidence();
            for name in self.consumers.running_names() {
                self.end(&name, Ending::Stop).await?;
            }
            // A slow handler printed its first marker only now, so what it was sent says nothing of what it did.
            let mut needs_another_chance = self.history().evidence() > evidence;
            if !needs_another_chance && (has_destinations || self.producer.is_some()) {
                self.look_at_destinations().await?;
                // Nothing showed that it was still at work. If it was, it goes on where it stopped.
                let findings = check(self.history(), Evidence::Stored);
                let missing = findings.counts.missing;
                let last_missing = |index| {
                    let missing = findings.anomalies.iter().filter(|it| it.kind == AnomalyKind::Missing);
                    let here = missing.filter(|it| (it.life, it.partition) == (self.history().life, index));
                    here.map(|it| (it.segment, it.last)).max()
                };
                sought = self.partitions().map(last_missing).collect();
                needs_another_chance = (1..missing_before).contains(&missing);
                (quiet, missing_before) = (quiet * 2, missing);
            }
            let Some(name) = last.as_ref().filter(|_| needs_another_chance) else { return Ok(()) };
            if has_destinations && self.producer.is_none() && quiet == QUIET * 2 {
                self.send(self.partitions().map(|index| (index, SURPLUS)).collect(), Purpose::Surplus)
                    .await?;
            }
            self.start(name).await?;
        }
    }

    /// Kills what still runs, and reads the log afresh.
    pub(super) async fn wind_down(&mut self, mut halt: Option<Halt>) -> Option<Halt> {
        self.sends.abandon_load();
        let mut endings =
            vec![self.end_producer(Ending::Abandon).await, self.end_companions(Ending::Abandon).await];
        for name in self.consumers.running_names() {
            endings.push(self.end(&name, Ending::Abandon).await);
        }
        for ending in endings {
            match (ending, &halt) {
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
        // Only the drill's own events have ids that say where they should be.
        if self.producer.is_some() {
            return halt;
        }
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
