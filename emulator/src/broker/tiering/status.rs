//! Saying what is local, and what is in which account.

use std::collections::BTreeMap;

use crate::api::{AccountStatus, RemoteChunkInfo, RemoteRequests, RemoteShare, TierLimits, TierStatus};
use crate::broker::{Broker, Namespace};
use crate::model::location::Location;
use crate::model::refusal::Refusal;
use crate::store::{AccountRecord, Log};

impl Broker {
    pub fn tier_status(&self) -> Result<TierStatus, Refusal> {
        let store = &self.shared.store;
        let (setup, tier) = (store.remote.setup(), store.remote.tier().ok());
        let (survey, holdings) = (self.survey(tier.as_deref()), store.holdings()?);
        let mut accounts = Vec::new();
        for AccountRecord { name, location, draining } in setup.accounts {
            let meter = store.remote.meter(&name).lock().clone();
            let held = holdings.finished.get(&name).map_or(&[][..], Vec::as_slice);
            accounts.push(AccountStatus {
                location: Location::parse(&location)?.to_string(),
                draining,
                down: meter.down,
                delay: meter.delay,
                chunks: held.len() as u64,
                bytes: held.iter().map(|copy| copy.meta.bytes).sum(),
                unsettled: holdings.unsettled.get(&name).map_or(0, |copies| copies.len() as u64),
                requests: RemoteRequests {
                    copies: meter.copies,
                    range_fetches: meter.range_fetches,
                    position_index_fetches: meter.position_index_fetches,
                    transaction_index_fetches: meter.transaction_index_fetches,
                    deletes: meter.deletes,
                    failures: meter.failures,
                },
                problem: meter.problem,
                name,
            });
        }
        let limits = setup.limits;
        Ok(TierStatus {
            accounts,
            limits: TierLimits {
                chunk_bytes: Some(limits.chunk_bytes(self.shared.settings.store.chunk_bytes)),
                local_bytes: Some(limits.local_bytes),
                local_retention: limits.local_retention,
                cache_bytes: Some(limits.cache_bytes),
                metadata_bytes: Some(limits.metadata_bytes),
            },
            local_bytes: survey.local_bytes,
            cached_bytes: tier.as_ref().map_or(0, |tier| tier.cache.bytes()),
            waiting_chunks: survey.waiting_chunks,
            unreplicated_chunks: survey.unreplicated_chunks,
            settled: survey.jobs.is_empty() && survey.evictions.is_empty() && holdings.unsettled.is_empty(),
            generation: tier.map_or(0, |tier| tier.generation),
            problem: self.shared.tiering.problem.lock().clone(),
        })
    }
}

impl Namespace {
    pub(in crate::broker) fn remote_shares(&self, log: &Log) -> Vec<RemoteShare> {
        let Ok(tier) = self.shared.store.remote.tier() else { return Vec::new() };
        let mut shares = BTreeMap::new();
        for copy in log.copies() {
            let share = shares.entry(tier.address(copy).account).or_insert_with_key(|account| RemoteShare {
                account: account.clone(),
                chunks: 0,
                events: 0,
                bytes: 0,
            });
            share.chunks += 1;
            share.events += copy.meta.start.later(log.begin()).events_until(&copy.meta.end);
            share.bytes += copy.meta.bytes;
        }
        shares.into_values().collect()
    }

    pub fn remote_chunks(&self, hub: &str) -> Result<Vec<RemoteChunkInfo>, Refusal> {
        let (state, mut chunks) = (self.state.read(), Vec::new());
        let hub = state.hub(hub)?;
        let Ok(tier) = self.shared.store.remote.tier() else { return Ok(chunks) };
        for partition in &hub.partitions {
            let log = &partition.lock().log;
            let local_from = log.local_from().sequence;
            chunks.extend(log.copies().iter().map(|copy| {
                let address = tier.address(copy);
                RemoteChunkInfo {
                    partition: copy.partition,
                    first_sequence: copy.meta.start.sequence.0,
                    last_sequence: copy.meta.end.sequence.0 - 1,
                    bytes: copy.meta.bytes,
                    local: copy.meta.end.sequence > local_from,
                    account: address.account,
                    object: address.object,
                }
            }));
        }
        Ok(chunks)
    }
}
