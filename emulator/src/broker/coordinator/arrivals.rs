//! Clients that were told an address that may be wrong. hubsim cannot see a mapped port, only that nobody comes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::names::{printable, quoted};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_CLIENTS: usize = 1000;

enum Progress {
    Awaited {
        address: String,
        since: Instant,
    },
    /// It has come, or has been reported.
    Settled,
}

/// By a client's address and `client.id`.
#[derive(Default)]
pub struct Arrivals {
    clients: Mutex<BTreeMap<(IpAddr, String), Progress>>,
    /// Spares every request the lock, where no address is a guess.
    is_in_use: AtomicBool,
}

impl Arrivals {
    pub fn expect(&self, peer: IpAddr, client: &str, address: String) {
        self.is_in_use.store(true, Ordering::Relaxed);
        let mut clients = self.clients.lock();
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients
            .entry((peer, printable(client)))
            .or_insert(Progress::Awaited { address, since: Instant::now() });
    }

    pub fn note(&self, peer: IpAddr, client: &str) {
        if self.is_in_use.load(Ordering::Relaxed) {
            self.clients.lock().entry((peer, printable(client))).and_modify(|it| *it = Progress::Settled);
        }
    }

    /// What to say of each that has newly stayed away too long.
    pub fn overdue(&self) -> Vec<String> {
        let mut overdue = Vec::new();
        for ((peer, client), progress) in self.clients.lock().iter_mut() {
            if let Progress::Awaited { address, since } = progress
                && since.elapsed() > PATIENCE
            {
                overdue.push(format!(
                    "Kafka: the client {} at {peer} was told to go to {address}, and has not used that address. If it \
                     reaches this emulator by another, such as a mapped port, give that as --kafka-advertise \
                     (HUBSIM_KAFKA_ADVERTISE), or as the Endpoint in its password.",
                    quoted(client)
                ));
                *progress = Progress::Settled;
            }
        }
        overdue
    }
}
