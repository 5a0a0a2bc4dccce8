//! One connection, as the broker knows it: who it is, and which namespace it has reached.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Broker;
use super::access::Pass;
use super::namespace::{Caller, Namespace};
use super::signal::Line;
use crate::api::{JournalEvent, Operation, RecentRefusal, Refused, Subject};
use crate::model::names;
use crate::model::refusal::Refusal;

/// What a connection says about itself before it presents any credential.
#[derive(Clone, Debug, Default)]
pub struct Greeting {
    /// The namespace whose own port it came to.
    pub port_namespace: Option<String>,
    /// The host name that it dialled.
    pub host: Option<String>,
    /// Its library and version.
    pub library: Option<String>,
    /// Whether it asked for geo-replication on the connection, as the Rust SDK does, rather than on its links.
    pub capable: bool,
}

pub struct Client {
    pub(super) id: u64,
    pub(super) broker: Arc<Broker>,
    pub(super) line: Arc<Line>,
    pub greeting: Greeting,
    pub(super) key_name: Option<String>,
    pub(super) pass: Option<Arc<Mutex<Pass>>>,
    /// The namespace, and the key of the name that chose it.
    reached: Option<(Option<String>, Arc<Namespace>)>,
    /// Where it has opened links. It must hear of a failover there, even once another key has led it elsewhere.
    linked: Vec<Arc<Namespace>>,
    /// The hubs that it has asked about, each with whether that was for a group.
    asked: BTreeSet<(String, bool)>,
}

impl Broker {
    pub fn connect(self: &Arc<Self>, greeting: Greeting) -> Client {
        Client {
            id: self.shared.next_id(),
            broker: self.clone(),
            line: Arc::default(),
            greeting,
            key_name: None,
            pass: self.issue_pass(),
            reached: None,
            linked: Vec::new(),
            asked: BTreeSet::new(),
        }
    }
}

impl Client {
    pub fn line(&self) -> &Arc<Line> {
        &self.line
    }

    /// A port of its own decides, then the host name, then the key name. The connection joins a namespace only
    /// when it first uses one, so that a failover of the default namespace spares those bound for another.
    pub(super) fn namespace(&mut self) -> Arc<Namespace> {
        let directory = self.broker.directory.read();
        let label = self.greeting.host.as_deref().and_then(|host| host.split(['.', ':']).next());
        let mut names =
            [self.greeting.port_namespace.as_deref(), label, self.key_name.as_deref()].into_iter().flatten();
        let chosen = names.find_map(|name| Some((names::key(name), directory.find(name)?.clone())));
        let (name, namespace) =
            chosen.map_or((None, self.broker.default.clone()), |(name, found)| (Some(name), found));
        match &self.reached {
            // It stays where it is when an alias moves, and does not fall back to the default after a delete.
            Some((before, reached)) if *before == name || name.is_none() => return reached.clone(),
            Some((_, left)) if !self.is_linked_to(left) => drop(left.callers.lock().remove(&self.id)),
            _ => {}
        }
        let alias = name.clone().filter(|name| directory.aliases.contains_key(name));
        namespace.callers.lock().insert(self.id, Caller { line: self.line.clone(), alias });
        self.reached = Some((name, namespace.clone()));
        namespace
    }

    /// As [`Self::namespace`], for a link that is about to be opened there.
    pub(super) fn namespace_for_link(&mut self) -> Arc<Namespace> {
        let namespace = self.namespace();
        if !self.is_linked_to(&namespace) {
            self.linked.push(namespace.clone());
        }
        namespace
    }

    fn is_linked_to(&self, namespace: &Arc<Namespace>) -> bool {
        self.linked.iter().any(|linked| Arc::ptr_eq(linked, namespace))
    }

    /// Journals the first question about a hub that exists. Some consumers do nothing else until there are events.
    pub(super) fn note_question(&mut self, subject: &Subject) {
        let Some(hub) = &subject.hub else { return };
        if self.asked.insert((names::key(hub), subject.group.is_some())) {
            self.namespace().record(JournalEvent::Asked(Box::new(subject.clone())));
        }
    }

    /// Logs and journals a refusal that a front made by itself, over something that it could not read.
    pub fn refuse(&mut self, operation: Operation, refusal: Refusal) -> Refusal {
        self.namespace().refuse(operation, &Subject::default(), refusal, Vec::new())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        for namespace in self.reached.iter().map(|(_, namespace)| namespace).chain(&self.linked) {
            namespace.callers.lock().remove(&self.id);
        }
    }
}

impl Namespace {
    /// Gives a refusal its one log line and its journal entry, and hands it back.
    pub(super) fn refuse(
        &self,
        operation: Operation,
        subject: &Subject,
        refusal: Refusal,
        assumptions: Vec<String>,
    ) -> Refusal {
        let Subject { hub, partition, group, identifier, filter } = subject;
        tracing::warn!(
            namespace = self.name(),
            hub = hub.as_deref(),
            partition,
            group = group.as_deref(),
            identifier = identifier.as_deref(),
            filter = filter.as_deref(),
            "{operation:?} refused: {refusal}"
        );
        let (subject, code, reason) = (subject.clone(), refusal.code().into(), refusal.to_string());
        let refused = Refused { operation, subject, code, reason, assumptions };
        self.refusals.note(refusal.code(), RecentRefusal { at: self.now().into(), refused: refused.clone() });
        self.record(JournalEvent::Refused(Box::new(refused)));
        refusal
    }
}
