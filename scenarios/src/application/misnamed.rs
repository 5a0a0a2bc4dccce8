//! Notices an application that has a hub, a group or a container of its own built in.
//!
//! SDKs try a wrong name again without end, so the journal is the only place where the mistake shows.

use std::time::{Duration, Instant};

use hubsim_emulator::{JournalEvent, Operation};

/// An application may make its container once it finds none, or open another hub before this one.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Name {
    Hub(String),
    Group(String),
    /// With what the emulator said of it.
    Container(String),
}

/// The last wrong name that was used, and when the first was.
#[derive(Default)]
pub(crate) struct Misnamed(Option<(Name, Instant)>);

impl Misnamed {
    pub(crate) fn note(&mut self, name: Name) {
        self.0 = Some((name, self.0.take().map_or_else(Instant::now, |(_, since)| since)));
    }

    pub(crate) fn name(&self) -> Option<&Name> {
        self.0.as_ref().map(|(name, _)| name)
    }

    pub(crate) fn has_lasted(&self) -> bool {
        self.0.as_ref().is_some_and(|(_, since)| since.elapsed() > GRACE)
    }
}

/// Kafka Streams looks for its own topics before it makes them.
fn is_internal(hub: &str) -> bool {
    hub.ends_with("-changelog") || hub.ends_with("-repartition")
}

impl Name {
    /// A hub that `event` was refused for the lack of.
    pub(crate) fn absent_in(event: &JournalEvent) -> Option<&str> {
        let JournalEvent::Refused(refused) = event else { return None };
        let is_of_a_hub = refused.code == "not-found" && refused.subject.group.is_none();
        refused.subject.hub.as_deref().filter(|hub| is_of_a_hub && !is_internal(hub))
    }

    /// What `event` names in place of the `hub` and `group` that the application was given.
    pub(crate) fn stray_in(event: &JournalEvent, hub: &str, group: &str) -> Option<Self> {
        let subject = match event {
            JournalEvent::Attached(attachment) => &attachment.subject,
            JournalEvent::Refused(refused) if refused.code != "not-found" => return None,
            JournalEvent::Refused(refused) if refused.operation == Operation::Blob => {
                // A fault can answer `not-found` too, but names no container.
                return refused.reason.contains("container").then(|| Self::Container(refused.reason.clone()));
            }
            JournalEvent::Refused(refused) if refused.operation != Operation::Send => &refused.subject,
            _ => return None,
        };
        let other =
            |used: &Option<String>, given| used.clone().filter(|used| !used.eq_ignore_ascii_case(given));
        if subject.hub.as_deref().is_some_and(is_internal) {
            return None;
        }
        other(&subject.hub, hub).map(Self::Hub).or_else(|| other(&subject.group, group).map(Self::Group))
    }
}
