//! Group commit: one `fsync` of a file answers every send that was waiting on it.

use std::fs::File;
use std::io;
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;

use crate::model::refusal::Refusal;

type Request = (Arc<File>, oneshot::Sender<Result<(), String>>);

/// The queue is bounded by the number of sends that connections may leave unanswered.
pub struct Syncer(mpsc::Sender<Request>);

/// Resolves once everything written to a file before it was asked for is on the disk.
pub struct Synced(oneshot::Receiver<Result<(), String>>);

impl Synced {
    pub async fn wait(self) -> Result<(), Refusal> {
        let outcome = self.0.await.unwrap_or_else(|_| Err("the emulator is stopping".into()));
        outcome.map_err(|why| Refusal::Internal(format!("The events could not be made durable: {why}")))
    }
}

impl Syncer {
    pub fn start() -> io::Result<Self> {
        let (requests, queue) = mpsc::channel::<Request>();
        std::thread::Builder::new().name("hubsim-fsync".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                let mut group: Vec<Request> = std::iter::once(first).chain(queue.try_iter()).collect();
                while let Some(file) = group.first().map(|(file, _)| file.clone()) {
                    let outcome = file.sync_data().map_err(|error| error.to_string());
                    for (_, waiter) in group.extract_if(.., |(other, _)| Arc::ptr_eq(other, &file)) {
                        let _ = waiter.send(outcome.clone());
                    }
                }
            }
        })?;
        Ok(Self(requests))
    }

    pub fn request(&self, file: Arc<File>) -> Synced {
        let (done, synced) = oneshot::channel();
        let _ = self.0.send((file, done));
        Synced(synced)
    }
}
