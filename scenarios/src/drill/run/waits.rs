//! Waiting on conditions, so that a verdict does not depend on how fast the machine is.

use std::time::{Duration, Instant};

use super::observe::TICK;
use super::{Halt, Run};
use crate::application::Name;
use crate::checker::quoted;
use crate::drill::{Condition, Trap};
use crate::report::printable;
use crate::workload::Purpose;

/// Every SDK claims, attaches or asks as soon as it starts.
const FIRST_CONTACT: Duration = Duration::from_secs(90);
/// One that has asked about the hub, and claimed and opened nothing for this long, is waiting for events.
const LAZY_AFTER: Duration = Duration::from_secs(3);
/// With no ownership records, how long partitions have to finish moving, and a second instance to take any.
const SETTLED_AFTER: Duration = Duration::from_secs(1);
const STANDBY_AFTER: Duration = Duration::from_secs(20);
const REMINDER: Duration = Duration::from_secs(10);
const SAME_REMINDER: Duration = Duration::from_secs(60);
/// The same failure this often in a row is a loop. SDKs give up on a link after 3 to 9 retries, and a few then try
/// another position, so an application gets several such rounds.
const BUNDLED_LOOP: u32 = 3;
const APPLICATION_LOOP: u32 = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Emulator,
    Consumers,
    /// What is still unread when patience runs out is stalled.
    Reading,
}

/// Keeps a wait's deadline, and says now and then what it is waiting for.
pub struct Wait {
    what: String,
    awaited: Awaited,
    pub began: Instant,
    /// Patience runs from here. A consumer that is slow has not stalled.
    pub progressed: Instant,
    reminded: Instant,
    said: String,
    /// When the first sign of what is awaited came.
    glimpsed: Option<Instant>,
}

impl Wait {
    fn new(what: impl ToString, awaited: Awaited) -> Self {
        let now = Instant::now();
        Self {
            what: what.to_string(),
            awaited,
            began: now,
            progressed: now,
            reminded: now,
            said: String::new(),
            glimpsed: None,
        }
    }

    pub fn on_consumers(what: &str) -> Self {
        Self::new(what, Awaited::Consumers)
    }

    pub fn on_emulator(what: &str) -> Self {
        Self::new(what, Awaited::Emulator)
    }

    pub fn until_read() -> Self {
        Self::new(Condition::Read, Awaited::Reading)
    }

    /// For how long `holds` has been true.
    fn held_for(&mut self, holds: bool) -> Duration {
        self.glimpsed = holds.then(|| self.glimpsed.unwrap_or_else(Instant::now));
        self.glimpsed.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl Run<'_> {
    pub(super) fn patience_text(&self) -> String {
        humantime::format_duration(self.patience).to_string()
    }

    pub(super) async fn wait_for(&mut self, condition: Condition) -> Result<(), Halt> {
        let is_on_consumers = matches!(condition, Condition::Readers | Condition::Balance);
        let mut wait =
            Wait::new(condition, if is_on_consumers { Awaited::Consumers } else { Awaited::Emulator });
        loop {
            self.observe().await?;
            let lacking = match condition {
                Condition::Read => return Box::pin(self.wait_until_read(Purpose::TopUp)).await,
                Condition::Checkpoints => return Box::pin(self.wait_for_checkpoints()).await,
                Condition::Readers => self.lacking_readers(&mut wait),
                Condition::Balance => self.lacking_balance(&mut wait),
                Condition::Replication => {
                    let regions = self.stage.admin.geo_status().await?.regions;
                    let behind = regions.iter().find(|region| region.lag_events > 0);
                    behind.map(|region| format!("{} lacks {} events", region.name, region.lag_events))
                }
                Condition::Tiering => self.untiered().await?,
                Condition::Faults => self.idle_fault().map(|name| format!("`{name}` has not")),
            };
            let Some(lacking) = lacking else { return Ok(()) };
            if let Some(spent) = self.spent_producer().filter(|_| condition == Condition::Faults) {
                return Err(spent);
            }
            self.pause(&mut wait, &lacking).await?;
        }
    }

    pub(super) fn is_looping(&self, index: u32) -> bool {
        let limit = if self.consumers.has_applications() { APPLICATION_LOOP } else { BUNDLED_LOOP };
        self.history().partition(index).troubles >= limit
    }

    pub(super) fn partitions_not(&self, is_ready: impl Fn(u32) -> bool) -> Vec<u32> {
        self.partitions().filter(|index| !is_ready(*index) && !self.is_looping(*index)).collect()
    }

    fn lacking_readers(&mut self, wait: &mut Wait) -> Option<String> {
        let (history, newest) = (self.history(), self.consumers.running_instances().next_back()?);
        let has_asked = history.signs_of_life > newest.signs_before;
        let only_asks = has_asked
            && history.attaches == 0
            && !history.has_ownership()
            && self.recorder.misnamed.name().is_none();
        let is_refused = self.partitions().any(|index| history.partition(index).trouble.is_some());
        let behind = self.partitions_not(|index| history.partition(index).reader.is_some());
        self.habits.is_lazy |=
            wait.held_for(only_asks && !is_refused && self.consumers.has_applications()) > LAZY_AFTER;
        (!(behind.is_empty() || self.habits.is_lazy && has_asked))
            .then(|| format!("not so {}", on_partitions(&behind)))
    }

    fn lacking_balance(&mut self, wait: &mut Wait) -> Option<String> {
        let (history, instances, step) = (self.history(), self.consumers.running(), self.steps.len());
        let newest = self.consumers.running_instances().next_back()?;
        if self.consumers.has_applications() && !history.has_ownership() && instances > 1 {
            if wait.held_for(history.attaches > newest.attaches_before && !self.habits.is_lazy)
                > SETTLED_AFTER
            {
                self.traps.sprang(
                    Trap::Rebalance,
                    step,
                    "a second instance joined, and readers attached anew",
                );
                self.consumers.are_sharing = true;
            } else if self.habits.is_lazy && history.signs_of_life > newest.signs_before {
                self.traps.sprang(Trap::Rebalance, step, "a second instance joined");
            } else if newest.started.elapsed() > STANDBY_AFTER.min(self.patience / 2) && !newest.is_service()
            {
                self.traps.missed(
                    Trap::Rebalance,
                    false,
                    "a second instance stands by, and takes no partition",
                );
            } else {
                return Some("the new instance has opened none".into());
            }
            return None;
        }
        if !history.is_balanced(self.drill.plan.partitions(), instances) {
            return Some("the shares are unequal".into());
        }
        // The last owner's link must be gone too, or it could still take the next events.
        let is_moving = |index: &u32| match history.partition(*index).open_reader() {
            Some(_) => !history.partition(*index).attached_since_claim && !self.store.is_polled(),
            None => history.has_ownership() && !self.is_looping(*index),
        };
        let moving = Vec::from_iter(self.partitions().filter(is_moving));
        if moving.is_empty() && instances > 1 {
            self.traps.sprang(
                Trap::Rebalance,
                step,
                format!("{instances} instances came to have equal shares"),
            );
            self.consumers.are_sharing = instances <= self.partitions().len();
        }
        (!moving.is_empty()).then(|| format!("not so {}", on_partitions(&moving)))
    }

    /// One beat of a wait. It ends the drill if there is no point in going on.
    pub(super) async fn pause(&mut self, wait: &mut Wait, lacking: &str) -> Result<(), Halt> {
        Box::pin(self.supervise()).await?;
        if self.consumers.unreadable_marker.is_some() {
            return Err(Halt::Blind(
                "the application's record of what it processed cannot be followed".into(),
            ));
        }
        self.require_no_leftover_position()?;
        self.require_somewhere_to_send()?;
        let (signs_of_life, is_late) =
            (self.history().signs_of_life, wait.progressed.elapsed() > self.patience);
        let newest =
            self.consumers.running_instances().next_back().filter(|_| wait.awaited != Awaited::Emulator);
        let is_misnamed = self.history().attaches == 0 && self.recorder.misnamed.name().is_some();
        let silent = newest.filter(|newest| newest.signs_before == signs_of_life || is_misnamed);
        if let Some(silent) = silent {
            // A later instance may have to wait long for a partition, and a first one never does.
            let is_first = self.history().attaches == 0 || silent.is_service();
            let is_hopeless = silent.started.elapsed() > FIRST_CONTACT
                || is_misnamed && self.recorder.misnamed.has_lasted();
            if is_late || self.options.patience.is_none() && is_first && is_hopeless {
                let (name, seconds) = (&silent.name, silent.started.elapsed().as_secs());
                return Err(Halt::Broke(format!(
                    "`{name}` did not reach the hub in {seconds}s: {}",
                    self.why_silent()
                )));
            }
        }
        if is_late {
            let why = format!("waited {} for {}: {lacking}", self.patience_text(), wait.what);
            return Err(if wait.awaited == Awaited::Reading { Halt::GaveUp(why) } else { Halt::Broke(why) });
        }
        if wait.reminded.elapsed() >= REMINDER {
            let line = match silent.filter(|_| signs_of_life == 0 || is_misnamed) {
                Some(silent) => format!("still waiting for `{}`: {}", silent.name, self.why_silent()),
                None => format!("still waiting for {}: {lacking}", wait.what),
            };
            self.remind(wait, line);
        }
        tokio::time::sleep(TICK).await;
        Ok(())
    }

    fn require_somewhere_to_send(&self) -> Result<(), Halt> {
        let (absent, has_events) =
            (&self.recorder.absent, |hub: &String| self.companions.has_had_events(hub));
        let outputs = &self.options.system.output_hubs;
        match absent.name().filter(|_| absent.has_lasted()) {
            Some(Name::Hub(hub)) if self.producer.is_some() && self.history().stored.is_empty() => {
                Err(Halt::Broke(format!(
                    "nothing has been sent, and the hub '{hub}' was asked for; add --hub '{hub}'"
                )))
            }
            Some(Name::Hub(hub))
                if !outputs.is_empty()
                    && !outputs.iter().chain([hub]).any(has_events)
                    && self.history().attaches > 0 =>
            {
                Err(Halt::Broke(format!(
                    "it sends to the hub '{hub}', which the drill has not made; add --output-hub '{hub}'"
                )))
            }
            _ => Ok(()),
        }
    }

    /// A position in an empty hub was not learned in this run, and whatever follows from it is not the application's fault.
    fn require_no_leftover_position(&self) -> Result<(), Halt> {
        let history = self.history();
        let leftover = self.partitions().filter(|_| history.stored.is_empty()).find_map(|index| {
            let refused = history
                .partition(index)
                .trouble
                .as_ref()
                .filter(|it| it.code.as_deref() != Some("not-allowed"));
            let opened = history.openings(history.track(index)).find(|opening| opening.attach.first > 0);
            refused.map(|it| &it.filter).or(opened.map(|it| &it.attach.filter))?.as_deref()
        });
        leftover.filter(|_| self.consumers.has_applications()).map_or(Ok(()), |filter| {
            Err(Halt::Blind(format!(
                "it asked for {} of a hub that is still empty, so it has a position left from an earlier run. Keep its \
                 own store under $HUBSIM_SCRATCH, or give a command that empties it with --reset",
                quoted(Some(filter))
            )))
        })
    }

    fn remind(&self, wait: &mut Wait, line: String) {
        if line == wait.said && wait.reminded.elapsed() < SAME_REMINDER {
            return;
        }
        self.options.say(&line);
        if let Some(last) = self.consumers.last_line().map(|line| self.launcher.shown(&line)) {
            self.options.say(&format!(
                "  it last printed: {}",
                String::from_iter(printable(&last).chars().take(200))
            ));
        }
        (wait.reminded, wait.said) = (Instant::now(), line);
    }

    pub(super) fn why_silent(&self) -> String {
        let newest = self.consumers.instances.last();
        let is_service = newest.is_some_and(|newest| newest.is_service());
        match (self.recorder.misnamed.name(), &self.recorder.refusal, &self.options.stage.advertised_host) {
            _ if is_service && self.consumers.running() > 1 => {
                "its command may have found the first instance, and started no second; name each by $HUBSIM_INSTANCE, or use \
                 --compose SERVICE"
                    .into()
            }
            _ if self.history().attaches > 0 => "an earlier instance did, so see what this one printed".into(),
            (Some(Name::Hub(hub)), ..) => format!(
                "it asks for the hub '{hub}'; add --hub '{hub}', and --group and --container if it has those \
                 built in too"
            ),
            (Some(Name::Group(group)), ..) => format!("it reads as the group '{group}'; add --group '{group}'"),
            (Some(Name::Container(said)), ..) => format!("{said}; name its container with --container"),
            (None, Some(reason), _) => format!("the emulator refused a request: {reason}"),
            (None, None, Some(host)) if is_service => format!(
                "it may not be able to resolve or reach {host}, which on Linux needs `extra_hosts: [\"{host}:host-gateway\"]`; \
                 or the variables may not be passed into it"
            ),
            (None, None, _) => "it may not read EVENTHUB_CONNECTION_STRING and BLOB_CONNECTION_STRING; pass them on \
                                under its own names, as in --env 'NAME=${EVENTHUB_CONNECTION_STRING}'"
                .into(),
        }
    }
}

pub fn on_partitions(indexes: &[u32]) -> String {
    let shown: Vec<String> = indexes.iter().take(8).map(u32::to_string).collect();
    let (plural, more) =
        (if indexes.len() == 1 { "" } else { "s" }, if indexes.len() > 8 { ", ..." } else { "" });
    format!("on partition{plural} {}{more}", shown.join(", "))
}
