//! Saying what is local, and what is in which account.

use crate::api::{AccountStatus, RemoteRequests, TierLimits, TierStatus};
use crate::broker::service::Broker;
use crate::model::refusal::Refusal;

impl Broker {
    pub fn tier_status(&self) -> Result<TierStatus, Refusal> {
        let store = &self.shared.store;
        let (setup, tier) = (store.remote.setup(), store.remote.tier().ok());
        let (survey, holdings) = (self.survey(tier.as_deref(), &Default::default()), store.holdings()?);
        let mut accounts = Vec::new();
        for account in &setup.accounts {
            let (name, draining) = (account.name.clone(), account.draining);
            let meter = store.remote.meter(&name).lock().clone();
            let held = holdings.finished.get(&name).map_or(&[][..], Vec::as_slice);
            accounts.push(AccountStatus {
                location: account.place(),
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
            settled: survey.jobs.is_empty()
                && survey.evictions.is_empty()
                && !store.has_trash()
                && holdings.unsettled.is_empty(),
            generation: tier.map_or(0, |tier| tier.generation),
            problem: self.tiering.problem.lock().clone(),
        })
    }
}
