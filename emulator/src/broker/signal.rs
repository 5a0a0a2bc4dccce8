//! How the broker gets the attention of a connection's task. Nothing here blocks or queues.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::refusal::Refusal;

/// How a connection must end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hangup {
    /// In the protocol's own way, with this error.
    Close(Refusal),
    /// By closing the socket after what has been answered so far.
    Vanish,
    /// By a TCP reset.
    Reset,
    /// By neither answering nor closing.
    Silence,
}

/// One connection.
#[derive(Default)]
pub struct ConnectionSignal {
    wake: Notify,
    hangup: Mutex<Option<Hangup>>,
    hung_up: AtomicBool,
    hanging_up: Notify,
    link_ended: AtomicBool,
    stalled_until: Mutex<Option<Instant>>,
}

impl ConnectionSignal {
    /// Resolves when there may be something to do.
    pub async fn woken(&self) {
        self.wake.notified().await;
    }

    pub(in crate::broker) fn hang_up(&self, how: Hangup) {
        *self.hangup.lock() = Some(how);
        self.hung_up.store(true, Ordering::Release);
        self.hanging_up.notify_one();
        self.wake.notify_one();
    }

    /// Resolves once the connection must end. It takes nothing from whoever waits in [`Self::woken`].
    pub async fn hung_up(&self) {
        self.hanging_up.notified().await;
    }

    pub fn hangup(&self) -> Option<Hangup> {
        self.hung_up.load(Ordering::Acquire).then(|| self.hangup.lock().clone()).flatten()
    }

    /// Whether some link has been ended since this was last asked.
    pub fn take_link_ended(&self) -> bool {
        self.link_ended.swap(false, Ordering::AcqRel)
    }

    pub(in crate::broker) fn stall(&self, until: Instant) {
        *self.stalled_until.lock() = Some(until);
    }

    /// When the connection may write again, if a fault has delayed it since this was last asked.
    pub fn take_stall(&self) -> Option<Instant> {
        self.stalled_until.lock().take()
    }
}

/// One sender or reader of a connection.
pub struct LinkSignal {
    pub connection: Arc<ConnectionSignal>,
    ready: AtomicBool,
    ended: OnceLock<Refusal>,
}

impl LinkSignal {
    pub fn new(connection: &Arc<ConnectionSignal>) -> Arc<Self> {
        Arc::new(Self {
            connection: connection.clone(),
            ready: AtomicBool::new(true),
            ended: OnceLock::new(),
        })
    }

    pub fn wake(&self) {
        if !self.ready.swap(true, Ordering::AcqRel) {
            self.connection.wake.notify_one();
        }
    }

    pub fn take_ready(&self) -> bool {
        self.ready.load(Ordering::Acquire) && self.ready.swap(false, Ordering::AcqRel)
    }

    pub fn end(&self, why: Refusal) {
        let _ = self.ended.set(why);
        self.connection.link_ended.store(true, Ordering::Release);
        self.connection.wake.notify_one();
    }

    pub fn ended(&self) -> Option<&Refusal> {
        self.ended.get()
    }
}
