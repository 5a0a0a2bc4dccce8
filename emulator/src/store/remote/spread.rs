//! Remote storage over several accounts. Each chunk goes to one that is chosen by load and health, and the
//! custom metadata starts with that account's name. Nothing else says where a chunk is.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::storage::{
    Address, ChunkData, CustomMetadata, IndexKind, RemoteChunk, RemoteError, RemoteStorage,
};
use crate::model::tiering::{self, Standing};

const VERSION: u8 = 1;

/// What is seen of an account from outside, and done to it on purpose. It outlives a failover.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    pub copies: u64,
    pub range_fetches: u64,
    pub position_index_fetches: u64,
    pub transaction_index_fetches: u64,
    pub deletes: u64,
    pub failures: u64,
    /// Why its last request failed, if it did.
    pub problem: Option<String>,
    pub down: bool,
    pub delay: Duration,
}

#[derive(Default)]
struct Health {
    requests_in_flight: u32,
    last_chosen: u64,
    failed_copies: u32,
    resting_until: Option<Instant>,
}

pub struct Account {
    name: String,
    draining: bool,
    lacks_key: bool,
    storage: Box<dyn RemoteStorage>,
    meter: Arc<Mutex<Meter>>,
    health: Mutex<Health>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Request {
    Copy,
    Fetch,
    FetchIndex(IndexKind),
    Delete,
}

impl Account {
    pub fn new(
        record: &super::AccountRecord,
        storage: Box<dyn RemoteStorage>,
        meter: Arc<Mutex<Meter>>,
    ) -> Self {
        let (name, draining, lacks_key) = (record.name.clone(), record.draining, record.lacks_key);
        Self { name, draining, lacks_key, storage, meter, health: Mutex::default() }
    }

    fn standing(&self) -> Standing {
        let health = self.health.lock();
        Standing {
            draining: self.draining,
            resting: health.resting_until.is_some_and(|until| Instant::now() < until),
            requests_in_flight: health.requests_in_flight,
            last_chosen: health.last_chosen,
        }
    }

    fn wrap(&self, inner: &[u8]) -> CustomMetadata {
        [&[VERSION, self.name.len() as u8], self.name.as_bytes(), inner].concat()
    }

    /// Only a stopping emulator drops this future, so the count of requests in flight needs no guard.
    async fn ask<T>(
        &self,
        request: Request,
        work: impl Future<Output = Result<T, RemoteError>>,
    ) -> Result<T, RemoteError> {
        let (down, delay) = {
            let meter = &mut *self.meter.lock();
            *match request {
                Request::Copy => &mut meter.copies,
                Request::Fetch => &mut meter.range_fetches,
                Request::FetchIndex(IndexKind::Position) => &mut meter.position_index_fetches,
                Request::FetchIndex(IndexKind::Transaction) => &mut meter.transaction_index_fetches,
                Request::Delete => &mut meter.deletes,
            } += 1;
            (meter.down, meter.delay)
        };
        self.health.lock().requests_in_flight += 1;
        let unavailable =
            |why: &str| Err(RemoteError::Unavailable { account: self.name.clone(), why: why.into() });
        let outcome = if down {
            unavailable("it was taken down on purpose")
        } else if self.lacks_key {
            unavailable("its key is not in the data directory's secrets; give the account again with --tier")
        } else {
            work.await
        };
        self.linger(delay).await;
        self.note(request, outcome.as_ref().err());
        outcome
    }

    /// Holds an answer back, for as long as the delay is not lifted.
    async fn linger(&self, mut delay: Duration) {
        let began = Instant::now();
        while let Some(left) = delay.checked_sub(began.elapsed()).filter(|left| !left.is_zero()) {
            tokio::time::sleep(left.min(Duration::from_millis(50))).await;
            delay = self.meter.lock().delay;
        }
    }

    fn note(&self, request: Request, error: Option<&RemoteError>) {
        let (mut health, mut meter) = (self.health.lock(), self.meter.lock());
        health.requests_in_flight -= 1;
        if request == Request::Copy {
            health.failed_copies = error.map_or(0, |_| health.failed_copies.saturating_add(1));
        }
        if let Some(error) = error {
            meter.failures += 1;
            if meter.problem.is_none() {
                tracing::warn!("{error}");
            }
            if request == Request::Copy || matches!(error, RemoteError::Unavailable { .. }) {
                health.resting_until = Some(Instant::now() + tiering::rest(health.failed_copies));
            }
        }
        // The delete that follows a failed copy says nothing for the account.
        if error.is_some() || request != Request::Delete || health.failed_copies == 0 {
            meter.problem = error.map(RemoteError::to_string);
        }
    }
}

pub struct Spread {
    accounts: Vec<Account>,
    choices: Mutex<u64>,
}

fn unwrap(custom: &[u8]) -> Option<(&str, &[u8])> {
    let [VERSION, length, rest @ ..] = custom else { return None };
    let (name, inner) = rest.split_at_checked(usize::from(*length))?;
    Some((str::from_utf8(name).ok()?, inner))
}

impl Spread {
    pub fn new(accounts: Vec<Account>) -> Self {
        Self { accounts, choices: Mutex::new(0) }
    }

    fn holder<'a>(&self, custom: &'a [u8]) -> Result<(&Account, &'a [u8]), RemoteError> {
        let (name, inner) = unwrap(custom).unwrap_or_default();
        let unknown =
            || RemoteError::Unavailable { account: name.into(), why: "there is no such account".into() };
        Ok((self.accounts.iter().find(|account| account.name == name).ok_or_else(unknown)?, inner))
    }
}

#[async_trait]
impl RemoteStorage for Spread {
    fn place(&self) -> Result<CustomMetadata, RemoteError> {
        let mut choices = self.choices.lock();
        let chosen = tiering::choose_account(self.accounts.iter().map(Account::standing));
        let account = &self.accounts[chosen.ok_or(RemoteError::NoAccount)?];
        *choices += 1;
        account.health.lock().last_chosen = *choices;
        Ok(account.wrap(&account.storage.place()?))
    }

    async fn copy(
        &self,
        chunk: &RemoteChunk,
        custom: &[u8],
        data: ChunkData,
    ) -> Result<CustomMetadata, RemoteError> {
        let (account, inner) = self.holder(custom)?;
        Ok(account.wrap(&account.ask(Request::Copy, account.storage.copy(chunk, inner, data)).await?))
    }

    async fn fetch(
        &self,
        chunk: &RemoteChunk,
        custom: &[u8],
        range: Range<u64>,
    ) -> Result<Bytes, RemoteError> {
        let (account, inner) = self.holder(custom)?;
        account.ask(Request::Fetch, account.storage.fetch(chunk, inner, range)).await
    }

    async fn fetch_index(
        &self,
        chunk: &RemoteChunk,
        custom: &[u8],
        kind: IndexKind,
    ) -> Result<Bytes, RemoteError> {
        let (account, inner) = self.holder(custom)?;
        account.ask(Request::FetchIndex(kind), account.storage.fetch_index(chunk, inner, kind)).await
    }

    async fn delete(&self, chunk: &RemoteChunk, custom: &[u8]) -> Result<(), RemoteError> {
        let (account, inner) = self.holder(custom)?;
        account.ask(Request::Delete, account.storage.delete(chunk, inner)).await
    }

    fn address(&self, chunk: &RemoteChunk, custom: &[u8]) -> Address {
        match self.holder(custom) {
            Ok((account, inner)) => account.storage.address(chunk, inner),
            Err(_) => {
                Address { account: unwrap(custom).unwrap_or_default().0.into(), object: chunk.id.to_string() }
            }
        }
    }
}
