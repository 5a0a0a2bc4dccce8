//! The connections and senders of one namespace, which must hear when it changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::broker::signal::{ConnectionSignal, Hangup, LinkSignal};
use crate::model::position::Incarnation;
use crate::model::producers::ProducerStamp;
use crate::model::refusal::Refusal;

pub struct Caller {
    pub signal: Arc<ConnectionSignal>,
    /// The key of the alias that it came through.
    pub alias: Option<String>,
}

pub struct SenderSlot {
    pub hub: Incarnation,
    pub partition: Option<u32>,
    pub producer: Option<ProducerStamp>,
    pub signal: Arc<LinkSignal>,
}

/// Both are by their ids, which rise as they come.
#[derive(Default)]
pub struct Connections {
    callers: Mutex<BTreeMap<u64, Caller>>,
    senders: Mutex<BTreeMap<u64, SenderSlot>>,
}

impl Connections {
    pub fn join(&self, id: u64, caller: Caller) {
        self.callers.lock().insert(id, caller);
    }

    pub fn leave(&self, id: u64) {
        self.callers.lock().remove(&id);
    }

    pub fn count(&self) -> usize {
        self.callers.lock().len()
    }

    pub fn count_older_than(&self, id: u64) -> usize {
        self.callers.lock().range(..id).count()
    }

    pub fn hang_up(&self, how: &Hangup, whom: impl Fn(&Caller) -> bool) {
        self.callers
            .lock()
            .values()
            .filter(|caller| whom(caller))
            .for_each(|caller| caller.signal.hang_up(how.clone()));
    }

    pub fn add_sender(&self, id: u64, sender: SenderSlot) {
        self.senders.lock().insert(id, sender);
    }

    pub fn remove_sender(&self, id: u64) {
        self.senders.lock().remove(&id);
    }

    pub fn end_senders(&self, why: &Refusal, which: impl Fn(&SenderSlot) -> bool) {
        self.senders
            .lock()
            .values()
            .filter(|sender| which(sender))
            .for_each(|sender| sender.signal.end(why.clone()));
    }

    /// The highest epoch under which an idempotent producer has a link to a partition.
    pub fn highest_epoch(&self, hub: Incarnation, index: u32, producer: i64) -> Option<i16> {
        let senders = self.senders.lock();
        let here = senders.values().filter(|sender| (sender.hub, sender.partition) == (hub, Some(index)));
        here.filter_map(|sender| sender.producer)
            .filter(|held| held.id == producer)
            .map(|held| held.epoch)
            .max()
    }
}
