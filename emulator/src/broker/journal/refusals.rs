//! Each refusal's log line, journal entry and count.

use std::collections::{BTreeMap, VecDeque};

use super::Journal;
use crate::api::{JournalEvent, Operation, RecentRefusal, Refused, Subject};
use crate::model::refusal::Refusal;

const RECENT: usize = 100;

#[derive(Default)]
pub(super) struct Refusals {
    recent: VecDeque<RecentRefusal>,
    by_code: BTreeMap<&'static str, u64>,
}

impl Journal {
    /// Takes note of a refusal, and hands it back.
    pub fn refuse(&self, operation: Operation, subject: &Subject, refusal: Refusal) -> Refusal {
        self.refuse_assuming(operation, subject, refusal, Vec::new())
    }

    /// As [`Self::refuse`], for one that rests on policies.
    pub fn refuse_assuming(
        &self,
        operation: Operation,
        subject: &Subject,
        refusal: Refusal,
        assumptions: Vec<String>,
    ) -> Refusal {
        // Clients give keys and whole connection strings in the place of names.
        let (mut subject, reason) = (subject.clone(), self.keys.hide_in(&refusal.to_string()));
        let Subject { hub, partition, group, identifier, filter } = &mut subject;
        for text in [&mut *hub, group, identifier, filter].into_iter().flatten() {
            *text = self.keys.hide_in(text);
        }
        tracing::warn!(
            namespace = self.namespace,
            hub = hub.as_deref(),
            partition = *partition,
            group = group.as_deref(),
            identifier = identifier.as_deref(),
            filter = filter.as_deref(),
            "{operation:?} refused: {reason}"
        );
        let refused = Refused { operation, subject, code: refusal.code().into(), reason, assumptions };
        let mut refusals = self.refusals.lock();
        *refusals.by_code.entry(refusal.code()).or_default() += 1;
        refusals.recent.truncate(RECENT - 1);
        refusals.recent.push_front(RecentRefusal { at: self.clock.now().into(), refused: refused.clone() });
        drop(refusals);
        self.record(JournalEvent::Refused(Box::new(refused)));
        refusal
    }

    pub fn recent_refusals(&self) -> Vec<RecentRefusal> {
        self.refusals.lock().recent.iter().cloned().collect()
    }

    pub fn refusal_counts(&self) -> BTreeMap<&'static str, u64> {
        self.refusals.lock().by_code.clone()
    }
}
