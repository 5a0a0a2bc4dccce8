//! Times as the wire and the stores spell them: milliseconds since 1970.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The last millisecond of the year 9999. Later times cannot be printed.
const LATEST: u64 = 253_402_300_799_999;

pub(crate) fn to_millis(time: SystemTime) -> i64 {
    let millis = |span: Duration| i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
    time.duration_since(UNIX_EPOCH).map_or_else(|before| -millis(before.duration()), millis)
}

/// `None` before 1970, which is how the service says "never", and after 9999.
pub(crate) fn from_millis(millis: i64) -> Option<SystemTime> {
    let millis = u64::try_from(millis).ok().filter(|millis| *millis <= LATEST)?;
    UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}
