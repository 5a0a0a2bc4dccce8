//! An application that ends by itself is started again, as a supervisor would.

use std::collections::BTreeMap;
use std::process::ExitStatus;
use std::time::Duration;

use super::{Halt, Run};
use crate::application::Ending;
use crate::history::Span;

/// At one event, or with none in hand.
const IN_A_ROW: u32 = 4;
/// Wherever they came.
const IN_ALL: u64 = 25;
const PAUSE: Duration = Duration::from_millis(100);
/// While the service is refusing it, or it has nothing to do.
const LONG_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Crashes {
    pub count: u64,
    /// Those that the drill's own obstacles cannot account for.
    unprovoked: u64,
    /// How often in a row each event, by its partition and position, was the next to be handled.
    stuck_at: BTreeMap<Option<(u32, u64, u64)>, u32>,
    /// In words.
    pub first: Option<String>,
}

impl Run<'_> {
    pub(super) async fn supervise(&mut self) -> Result<(), Halt> {
        Box::pin(self.supervise_producer()).await?;
        Box::pin(self.supervise_companions()).await?;
        let Some((index, status)) = self.consumers.ended_by_itself() else { return Ok(()) };
        // It may have reached the emulator since the last look.
        self.observe().await?;
        let (name, application) =
            (self.consumers.instances[index].name.clone(), self.consumers.instances[index].application);
        let first_start =
            self.consumers.instances.iter().find(|instance| instance.application == application);
        let history = self.history();
        if history.attaches == 0
            || first_start.is_some_and(|first| first.signs_before == history.signs_of_life)
        {
            return Err(self.never_ran(&name, status));
        }
        Box::pin(self.end(&name, Ending::Abandon)).await?;

        let next: Vec<Span> =
            self.partitions().filter_map(|partition| self.next_to_handle(partition, application)).collect();
        let is_excused = self.faults.is_obstructing() || status.success() && next.is_empty();
        let last_words = self.last_words();
        self.note_crash(&name, status);
        let crashes = &mut self.crashes;
        if !is_excused {
            let places = next.iter().map(|event| Some((event.track.partition, event.segment, event.first)));
            let places = places.chain(next.is_empty().then_some(None));
            crashes.stuck_at =
                places.map(|place| (place, crashes.stuck_at.get(&place).unwrap_or(&0) + 1)).collect();
            crashes.unprovoked += 1;
            if crashes.unprovoked >= IN_ALL || crashes.stuck_at.values().any(|times| *times >= IN_A_ROW) {
                let place = self.describe_stuck_events(&next, application);
                return Err(Halt::Failed(format!("`{name}` keeps crashing ({status}){place}{last_words}")));
            }
        }
        tokio::time::sleep(if is_excused { LONG_PAUSE } else { PAUSE }).await;
        self.start(&name).await
    }

    /// Of the command that ended last.
    fn last_words(&self) -> String {
        let line =
            self.outputs.last().and_then(|output| output.lines.iter().rfind(|line| !line.trim().is_empty()));
        line.map_or(String::new(), |line| format!(": {}", line.trim()))
    }

    /// Counts the crash of the command that ended last. Returns what to say if it has crashed too often.
    pub(super) fn note_crash(&mut self, name: &str, status: ExitStatus) -> String {
        let last_words = self.last_words();
        self.crashes.count += 1;
        self.crashes
            .first
            .get_or_insert_with(|| format!("`{name}` in step {} ({status}){last_words}", self.steps.len()));
        self.options.say(&format!("`{name}` ended by itself ({status})"));
        format!("`{name}` keeps crashing ({status}){last_words}")
    }

    fn never_ran(&self, name: &str, status: ExitStatus) -> Halt {
        let likely = match status.code() {
            Some(126 | 127) => "the command was not found, or cannot be run".into(),
            Some(0) => "it must keep running until it is stopped. If the command only starts something that outlives it, \
                        use --compose SERVICE or --image NAME, or give --stop and --kill"
                .into(),
            _ if self.recorder.misnamed.name().is_some() => self.why_silent(),
            _ => "it may lack a library or a variable".to_owned(),
        };
        let when = if self.history().signs_of_life == 0 { "reached the emulator" } else { "read anything" };
        Halt::Broke(format!("`{name}` ended ({status}) before it {when}: {likely}"))
    }

    /// The first event that the instance that has just ended was sent, and is not known to have finished.
    fn next_to_handle(&self, partition: u32, application: u32) -> Option<Span> {
        let history = self.history();
        let sent = history.partition(partition).reader.as_ref()?.next;
        let spans = history
            .readable(partition)
            .filter_map(|span| span.clip(history.partition(partition).resumed_at?, sent));
        let next = match history.has_markers(application) {
            true => spans.flat_map(|span| history.unhandled(span)).next(),
            false => spans
                .filter_map(|span| span.between(history.checkpoint_at(partition), (u64::MAX, u64::MAX)))
                .next(),
        };
        next.map(|span| Span { last: span.first, ..span })
    }

    fn describe_stuck_events(&self, next: &[Span], application: u32) -> String {
        let is_stuck = |event: &&Span| {
            self.crashes.stuck_at[&Some((event.track.partition, event.segment, event.first))] >= IN_A_ROW
        };
        let named = next.iter().filter(is_stuck).take(3).map(|event| {
            let id = self
                .sends
                .identity
                .id_at(*event)
                .map_or(String::new(), |id| format!(" ({})", self.sends.identity.forms(id)[0]));
            format!("event {} of partition {}{id}", event.first, event.track.partition)
        });
        let named = Vec::from_iter(named).join(" or ");
        match (named.is_empty(), self.history().has_markers(application)) {
            (true, _) => String::new(),
            (false, true) => format!(" at {named}"),
            (false, false) => format!(" at or after {named}"),
        }
    }
}
