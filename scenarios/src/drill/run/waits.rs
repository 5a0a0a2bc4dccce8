//! Waiting on conditions, so that a verdict does not depend on how fast the machine is.

use std::time::{Duration, Instant};

use super::{Halt, Run};
use crate::application::Name;
use crate::drill::Condition;

pub const TICK: Duration = Duration::from_millis(10);
const APPLICATION_TICK: Duration = Duration::from_millis(50);
/// Every SDK claims or attaches as soon as it starts.
const FIRST_CONTACT: Duration = Duration::from_secs(90);
const REMINDER: Duration = Duration::from_secs(10);
const SAME_REMINDER: Duration = Duration::from_secs(60);
/// The same failure this often in a row is a loop. SDKs give up on a link after 3 to 9 retries, and a few then try
/// another position, so an application gets several such rounds.
const BUNDLED_LOOP: u32 = 3;
const APPLICATION_LOOP: u32 = 20;
/// How long an application's checkpoints must stand still before they are taken for all that it will write.
const QUIET: Duration = Duration::from_secs(1);
const TOP_UP: u32 = 50;

/// Keeps a wait's deadline, and says now and then what it is waiting for.
struct Wait {
    what: Condition,
    began: Instant,
    reminded: Instant,
    said: String,
}

impl Run<'_> {
    pub(super) fn patience_text(&self) -> String {
        humantime::format_duration(self.patience).to_string()
    }

    pub(super) async fn wait_for(&mut self, condition: Condition) -> Result<(), Halt> {
        if condition == Condition::Checkpoints {
            Box::pin(self.wait_for(Condition::Read)).await?;
        }
        let mut wait =
            Wait { what: condition, began: Instant::now(), reminded: Instant::now(), said: String::new() };
        if condition == Condition::Checkpoints && self.consumers.has_applications() {
            return self.coax_checkpoints(wait).await;
        }
        loop {
            self.observe().await?;
            let Some(lacking) = self.lacking(condition).await? else { return Ok(()) };
            self.pause(&mut wait, &lacking).await?;
        }
    }

    fn is_looping(&self, index: u32) -> bool {
        let limit = if self.consumers.has_applications() { APPLICATION_LOOP } else { BUNDLED_LOOP };
        self.observer.progress.partitions[index as usize].troubles >= limit
    }

    fn partitions_not(&self, is_ready: impl Fn(u32) -> bool) -> Vec<u32> {
        (0..self.drill.plan.partitions())
            .filter(|index| !is_ready(*index) && !self.is_looping(*index))
            .collect()
    }

    /// What keeps the condition from holding, if anything does.
    async fn lacking(&self, condition: Condition) -> Result<Option<String>, Halt> {
        let progress = &self.observer.progress;
        let partition = |index: u32| &progress.partitions[index as usize];
        let behind = match condition {
            Condition::Readers => self.partitions_not(|index| partition(index).reader.is_some()),
            Condition::Read => self.partitions_not(|index| progress.is_read(index, self.consumers.proof())),
            Condition::Checkpoints => self.partitions_not(|index| {
                let handled = progress.end(index).filter(|end| progress.was_processed(index, *end));
                handled.is_none() || progress.checkpoint(index) >= handled
            }),
            Condition::Balance if !progress.is_balanced(self.consumers.running()) => {
                return Ok(Some("the shares are unequal".into()));
            }
            // The last owner's link must be gone too, or it could still take the next events.
            Condition::Balance => (0..self.drill.plan.partitions())
                .filter(|index| match partition(*index).reader {
                    Some(_) => !partition(*index).attached_since_claim && !self.store.is_polled(),
                    None => !self.is_looping(*index),
                })
                .collect(),
            Condition::Replication => {
                let regions = self.stage.admin.geo_status().await?.regions;
                let behind = regions.iter().find(|region| region.lag_events > 0);
                return Ok(behind.map(|region| format!("{} lacks {} events", region.name, region.lag_events)));
            }
            Condition::Tiering => return self.untiered().await,
            Condition::Faults => {
                let faults = self.stage.admin.faults().await?;
                let idle = faults.iter().find(|fault| fault.hits == 0 && self.faults.contains(&fault.name));
                return Ok(idle.map(|fault| format!("`{}` has not", fault.name)));
            }
        };
        let may_be_failing = condition == Condition::Read && self.consumers.has_applications();
        let hint = if may_be_failing {
            "; if the application fails on the drill's events, give it --bodies"
        } else {
            ""
        };
        Ok((!behind.is_empty()).then(|| format!("not so {}{hint}", on_partitions(&behind))))
    }

    /// An application may checkpoint every so many events, or only when one comes, so it is sent more until it does.
    async fn coax_checkpoints(&mut self, mut wait: Wait) -> Result<(), Halt> {
        let (mut seen, mut changed) = (Vec::new(), Instant::now());
        loop {
            self.observe().await?;
            let progress = &self.observer.progress;
            let now: Vec<_> =
                (0..self.drill.plan.partitions()).map(|index| progress.checkpoint(index)).collect();
            if now != seen {
                (seen, changed) = (now, Instant::now());
            }
            let wanted = |index| {
                let began = self.sender.step_began_at.get(&index).filter(|(life, _)| *life == progress.life);
                began.map(|(_, first)| *first).min(progress.end(index))
            };
            let short = self.partitions_not(|index| progress.checkpoint(index) >= progress.end(index));
            let missing = self.partitions_not(|index| progress.checkpoint(index) >= wanted(index));
            let is_quiet = changed.elapsed() >= QUIET;
            if short.is_empty() || missing.is_empty() && is_quiet {
                return Ok(());
            }
            // One that has yet to take what it was sent is slow, and more would not help.
            let idle =
                missing.iter().copied().filter(|index| progress.is_read(*index, self.consumers.proof()));
            let idle: Vec<u32> = idle.collect();
            if is_quiet && !idle.is_empty() {
                self.send(&idle, TOP_UP, true).await??;
                changed = Instant::now();
            }
            let lacking = format!(
                "none was written {} in the container '{}', though more events were sent; if the application fails \
                 on the drill's events, give it --bodies; if it keeps its position elsewhere, give --store, or wait \
                 for \"read\" instead",
                on_partitions(&missing),
                self.drill.plan.container()
            );
            self.pause(&mut wait, &lacking).await?;
        }
    }

    async fn pause(&mut self, wait: &mut Wait, lacking: &str) -> Result<(), Halt> {
        let signs_of_life = self.observer.progress.signs_of_life;
        if self.consumers.require_alive(signs_of_life).is_err() {
            // It may have reached the emulator since the last look.
            self.observe().await?;
            self.consumers.require_alive(self.observer.progress.signs_of_life)?;
        }
        if self.consumers.unreadable_line.is_some() {
            return Err(Halt::Blind(
                "the application's record of what it processed cannot be followed".into(),
            ));
        }
        let is_late = wait.began.elapsed() > self.patience;
        let on_consumers =
            !matches!(wait.what, Condition::Replication | Condition::Faults | Condition::Tiering);
        let silent = self.consumers.silent_for(signs_of_life).filter(|_| on_consumers);
        // A later instance may have to wait long for a partition, and a first one never does.
        let may_cut_short = self.options.patience.is_none() && signs_of_life == 0;
        if let Some((name, silence)) = silent
            && (is_late || may_cut_short && (silence > FIRST_CONTACT || self.observer.misnamed.has_lasted()))
        {
            let (seconds, likely) = (silence.as_secs(), self.why_silent());
            return Err(Halt::Broke(format!("`{name}` did not reach the hub in {seconds}s: {likely}")));
        }
        if is_late {
            let why = format!("waited {} for {}: {lacking}", self.patience_text(), wait.what);
            return Err(if wait.what == Condition::Read { Halt::GaveUp(why) } else { Halt::Broke(why) });
        }
        match silent.filter(|_| signs_of_life == 0 || self.observer.misnamed.name().is_some()) {
            Some((name, _)) => {
                self.remind(wait, format!("still waiting for `{name}`: {}", self.why_silent()))
            }
            None => self.remind(wait, format!("still waiting for {}: {lacking}", wait.what)),
        }
        tokio::time::sleep(if self.consumers.has_applications() { APPLICATION_TICK } else { TICK }).await;
        Ok(())
    }

    fn remind(&self, wait: &mut Wait, line: String) {
        if wait.reminded.elapsed() < if line == wait.said { SAME_REMINDER } else { REMINDER } {
            return;
        }
        self.options.say(&line);
        if let Some(last) = self.consumers.last_line() {
            self.options.say(&format!("  it last printed: {last}"));
        }
        (wait.reminded, wait.said) = (Instant::now(), line);
    }

    fn why_silent(&self) -> String {
        match (self.observer.misnamed.name(), &self.observer.refusal) {
            (Some(Name::Hub(hub)), _) => format!(
                "it asks for the hub '{hub}'; add --hub '{hub}', and --group and --container if it has those \
                 built in too"
            ),
            (Some(Name::Group(group)), _) => {
                format!("it reads as the group '{group}'; add --group '{group}'")
            }
            (Some(Name::Container(said)), _) => format!("{said}; name its container with --container"),
            (None, Some(reason)) => format!("the emulator refused a request: {reason}"),
            (None, None) => {
                "it may not read EVENTHUB_CONNECTION_STRING and BLOB_CONNECTION_STRING; pass them on \
                             under its own names, as in --env 'NAME=${EVENTHUB_CONNECTION_STRING}'"
                    .into()
            }
        }
    }
}

pub fn on_partitions(indexes: &[u32]) -> String {
    let shown: Vec<String> = indexes.iter().take(8).map(u32::to_string).collect();
    let (plural, more) =
        (if indexes.len() == 1 { "" } else { "s" }, if indexes.len() > 8 { ", ..." } else { "" });
    format!("on partition{plural} {}{more}", shown.join(", "))
}
