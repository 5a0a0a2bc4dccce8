//! The log's clock: real time, plus however far it has been moved on. Tokens and blobs use real time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::model::time::Timestamp;

pub fn real_now() -> Timestamp {
    Timestamp(0).plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

#[derive(Default)]
pub struct Clock {
    millis_ahead: AtomicU64,
}

impl Clock {
    pub fn now(&self) -> Timestamp {
        real_now().plus(Duration::from_millis(self.millis_ahead.load(Ordering::Relaxed)))
    }

    pub fn set_ahead(&self, ahead: Duration) {
        self.millis_ahead.store(ahead.as_millis() as u64, Ordering::Relaxed);
    }
}
