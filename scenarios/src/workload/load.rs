//! Sends that go on in the background, at a pace that the consumer can keep up with.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;
use tokio_util::task::AbortOnDropHandle;

use super::{Purpose, SharedSender};

/// Python's SDK hands nothing over until its prefetch is full, or its socket has been quiet for 200 ms.
const SHORTEST_BEAT: Duration = Duration::from_millis(300);

/// Dropping it stops the sends.
pub struct Load {
    /// How many more events each partition may be sent before its consumer is too far behind.
    room: Arc<Mutex<Vec<u64>>>,
    _task: AbortOnDropHandle<()>,
}

impl Load {
    /// `rate` is in events a second, to each partition.
    pub fn start(sender: SharedSender, rate: u32, partitions: u32) -> Self {
        let room = Arc::new(Mutex::new(vec![0; partitions as usize]));
        Self { _task: AbortOnDropHandle::new(tokio::spawn(send(sender, rate.max(1), room.clone()))), room }
    }

    pub fn set_room(&self, room: impl Fn(u32) -> u64) {
        (0..).zip(self.room.lock().iter_mut()).for_each(|(partition, left)| *left = room(partition));
    }
}

async fn send(sender: SharedSender, rate: u32, room: Arc<Mutex<Vec<u64>>>) {
    let at_once = (SHORTEST_BEAT * rate).as_secs_f64().ceil() as u32;
    let mut beats = tokio::time::interval(Duration::from_secs(at_once.into()) / rate);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut crowded = 0_u64;
    loop {
        beats.tick().await;
        // A partition whose consumer is far behind, or away, still gets one: at first on every beat, and then so
        // seldom that the slowest catches up.
        crowded = if room.lock().contains(&0) { crowded + 1 } else { 0 };
        if crowded > 20 && !crowded.is_multiple_of(10) {
            continue;
        }
        let take = |(partition, left): (u32, &mut u64)| {
            let count = u64::from(at_once).min(*left).max(1);
            *left = left.saturating_sub(count);
            (partition, count)
        };
        let counts: Vec<_> = (0..).zip(room.lock().iter_mut()).map(take).collect();
        // A service that refuses for longer than the producer tries is part of some drills.
        let _ = sender.lock().await.send(&counts, Purpose::Background).await;
    }
}
