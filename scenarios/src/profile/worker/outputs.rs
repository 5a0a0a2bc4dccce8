//! Where a processor puts a batch: other hubs, and stand-ins for queues and web services.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use hubsim_client::{Event, Result, Route};
use tokio::sync::Semaphore;

use super::meter::Meter;
use super::protocol::{Activity, ConsumeJob, Origin};
use super::sender::{Sender, device_id};
use crate::profile::ledger::Stamp;
use crate::profile::spec::{Endpoint, Routing};

pub(super) struct Outputs {
    hubs: Vec<(Sender, Routing)>,
    endpoints: Vec<(Endpoint, Semaphore)>,
    origins: BTreeMap<usize, Origin>,
}

impl Outputs {
    pub async fn connect(job: &ConsumeJob, meter: &Arc<Meter>) -> Result<Self> {
        let mut hubs = Vec::new();
        for (hub, routing) in &job.forward {
            hubs.push((Sender::connect(&job.connection_string, hub, meter.clone()).await?, *routing));
        }
        let endpoints = job.settings.endpoints.values().flat_map(|endpoint| {
            (0..endpoint.count).map(|_| (*endpoint, Semaphore::new(endpoint.parallelism)))
        });
        Ok(Self { hubs, endpoints: endpoints.collect(), origins: job.origins.clone() })
    }

    /// Sends to all of them at once. Returns which kind took longer, if there are any.
    pub async fn put(&self, partition: &str, events: &[(&Event, Option<Stamp>)]) -> Result<Option<Activity>> {
        let forwards = self.hubs.iter().flat_map(|(sender, routing)| {
            let routes = self.routes(sender, *routing, partition, events);
            routes.into_iter().map(move |(route, events)| async move { sender.send(&route, &events).await })
        });
        let forwards = try_join_all(forwards.collect::<Vec<_>>());
        let calls = self.endpoints.iter().map(|(endpoint, open)| call(endpoint, open, events.len()));
        let calls = join_all(calls.collect::<Vec<_>>());
        let (forwarded_at, called_at) =
            tokio::join!(async { forwards.await.map(|_| Instant::now()) }, async {
                calls.await;
                Instant::now()
            });
        let forwarded_at = forwarded_at?;
        Ok(match (self.hubs.is_empty(), self.endpoints.is_empty()) {
            (true, true) => None,
            (false, no_endpoints) if no_endpoints || forwarded_at > called_at => Some(Activity::Forwarding),
            _ => Some(Activity::CallingEndpoints),
        })
    }

    fn routes<'a>(
        &self,
        sender: &Sender,
        routing: Routing,
        partition: &str,
        events: &[(&'a Event, Option<Stamp>)],
    ) -> HashMap<Route, Vec<&'a Event>> {
        let route = match routing {
            Routing::Modulus => sender.modulus(partition.parse().unwrap_or(0)),
            Routing::SourceKey => Route::key(partition),
            Routing::RoundRobin => Route::Any,
            Routing::Key => {
                let mut routes = HashMap::<_, Vec<_>>::new();
                for (event, stamp) in events {
                    routes
                        .entry(stamp.and_then(|stamp| self.device(stamp)).unwrap_or_default())
                        .or_default()
                        .push(*event);
                }
                return routes;
            }
        };
        HashMap::from([(route, events.iter().map(|(event, _)| *event).collect())])
    }

    fn device(&self, stamp: Stamp) -> Option<Route> {
        let origin = self.origins.get(&stamp.producer)?;
        Some(Route::key(device_id(&origin.name, stamp.number % origin.devices)))
    }
}

/// One partition's calls to one endpoint follow each other, to keep its events in order.
async fn call(endpoint: &Endpoint, open: &Semaphore, events: usize) {
    for _ in 0..events.div_ceil(endpoint.batch) {
        let _turn = open.acquire().await;
        if endpoint.latency > Duration::ZERO {
            tokio::time::sleep(endpoint.latency).await;
        }
    }
}
