//! Remote storage in one account. A chunk and its indexes are one object, and the custom metadata has the
//! indexes' lengths.

use std::ops::Range;

use async_trait::async_trait;
use bytes::{Buf, BufMut, Bytes};

use super::bucket::{Bucket, BucketError};
use super::buffers::Buffers;
use super::storage::{
    Address, ChunkData, CustomMetadata, IndexKind, RemoteChunk, RemoteError, RemoteStorage,
};

const VERSION: u8 = 1;

pub struct Packed {
    pub account: String,
    pub bucket: Bucket,
    pub buffers: Buffers,
}

/// Sorts by hub, partition and sequence number.
fn object_name(chunk: &RemoteChunk) -> String {
    format!("{}-{}-{:020}-{}.chunk", chunk.hub, chunk.partition, chunk.meta.start.sequence.0, chunk.id)
}

fn index_range(chunk: &RemoteChunk, mut custom: &[u8], kind: IndexKind) -> Option<Range<u64>> {
    custom.try_get_u8().ok().filter(|version| *version == VERSION)?;
    let positions_end = chunk.meta.bytes + u64::from(custom.try_get_u32_le().ok()?);
    let transactions_end = positions_end + u64::from(custom.try_get_u32_le().ok()?);
    let range = match kind {
        IndexKind::Position => chunk.meta.bytes..positions_end,
        IndexKind::Transaction => positions_end..transactions_end,
    };
    Some(range).filter(|range| !range.is_empty())
}

impl Packed {
    fn explain(&self, chunk: &RemoteChunk, error: BucketError) -> RemoteError {
        let address = Box::new(self.address(chunk, &[]));
        match error {
            BucketError::Missing => RemoteError::Missing(address),
            BucketError::Damaged(what) => RemoteError::Damaged(address, what),
            BucketError::Unavailable(why) => RemoteError::Unavailable { account: address.account, why },
        }
    }
}

#[async_trait]
impl RemoteStorage for Packed {
    async fn copy(
        &self,
        chunk: &RemoteChunk,
        _: &[u8],
        data: ChunkData,
    ) -> Result<CustomMetadata, RemoteError> {
        let parts = [data.chunk, data.position_index, data.transaction_index.unwrap_or_default()];
        let mut custom = vec![VERSION];
        parts[1..].iter().for_each(|index| custom.put_u32_le(index.len() as u32));
        let stored = self.bucket.put_verified(&object_name(chunk), &parts).await;
        stored.map(|()| custom).map_err(|error| self.explain(chunk, error))
    }

    async fn fetch(&self, chunk: &RemoteChunk, _: &[u8], range: Range<u64>) -> Result<Bytes, RemoteError> {
        self.bucket
            .get(&object_name(chunk), range, &self.buffers)
            .await
            .map_err(|error| self.explain(chunk, error))
    }

    async fn fetch_index(
        &self,
        chunk: &RemoteChunk,
        custom: &[u8],
        kind: IndexKind,
    ) -> Result<Bytes, RemoteError> {
        let lacking = || self.explain(chunk, BucketError::Damaged("its metadata names no such index"));
        self.fetch(chunk, custom, index_range(chunk, custom, kind).ok_or_else(lacking)?).await
    }

    async fn delete(&self, chunk: &RemoteChunk, _: &[u8]) -> Result<(), RemoteError> {
        self.bucket.delete(&object_name(chunk)).await.map_err(|error| self.explain(chunk, error))
    }

    fn address(&self, chunk: &RemoteChunk, _: &[u8]) -> Address {
        Address { account: self.account.clone(), object: object_name(chunk) }
    }
}
