//! The checkpoint store. The emulator's own is seen through the journal; another is polled.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hubsim_client::BlobStore;
use hubsim_client::unstable::{BlobCondition, StoredBlob};

use crate::drill::{Drill, DrillError, DrillOptions};
use crate::history::{Fact, Recorder};

const POLL: Duration = Duration::from_millis(200);

pub struct Store {
    pub blobs: BlobStore,
    /// What a blob's name has after the namespace, which SDKs spell in their own ways.
    scope: String,
    /// For a store that is not the emulator's: when it was last listed, and each blob's ETag then.
    polled: Option<(Instant, BTreeMap<String, String>)>,
}

impl Store {
    pub async fn open(drill: &Drill, options: &DrillOptions, own: &str) -> Result<Self, DrillError> {
        let plan = &drill.plan;
        let blobs = BlobStore::new(options.store.as_deref().unwrap_or(own), plan.container());
        let blobs = blobs.map_err(|why| DrillError::Invalid(format!("the checkpoint store: {why}")))?;
        let unavailable = |why| DrillError::Unavailable(format!("the checkpoint store: {why}"));
        blobs.create_container().await.map_err(unavailable)?;
        let polled = options.store.as_ref().map(|_| (Instant::now(), BTreeMap::new()));
        let store =
            Self { blobs, scope: format!("/{}/{}/", plan.hub(), plan.group()).to_lowercase(), polled };
        // They may be a real processor's, and the drill must neither release nor be judged by them.
        if let Some((_, _, blob)) = store.list().await.map_err(unavailable)?.first() {
            return Err(DrillError::Unavailable(format!(
                "the container '{}' already has '{}', of this hub and group; drill with another container",
                plan.container(),
                blob.name
            )));
        }
        Ok(store)
    }

    pub fn is_polled(&self) -> bool {
        self.polled.is_some()
    }

    /// The blobs of this hub and group, each with whether it is a checkpoint, and its partition.
    async fn list(&self) -> hubsim_client::Result<Vec<(bool, u32, StoredBlob)>> {
        let ours = |blob: StoredBlob| {
            let name = blob.name.to_lowercase();
            let (kind, partition) = name.split_once(&self.scope)?.1.split_once('/')?;
            let known = matches!(kind, "checkpoint" | "ownership");
            known.then_some((kind == "checkpoint", partition.parse().ok()?, blob))
        };
        Ok(self.blobs.list_blobs("").await?.into_iter().filter_map(ours).collect())
    }

    /// A listing that fails is tried again next time, and a step that needs it runs out of patience.
    pub async fn poll(&mut self, recorder: &mut Recorder) {
        if self.polled.as_ref().is_none_or(|(at, _)| at.elapsed() < POLL) {
            return;
        }
        let listed = self.list().await.unwrap_or_default();
        let Some((at, etags)) = &mut self.polled else { return };
        *at = Instant::now();
        for (is_checkpoint, partition, blob) in listed {
            if etags.insert(blob.name.clone(), blob.etag.clone()) == Some(blob.etag) {
                continue;
            }
            let text = |key: &str| blob.metadata.get(key).filter(|text| !text.is_empty()).cloned();
            if !is_checkpoint {
                recorder.record(Fact::Owned { partition, owner: text("ownerid") });
            } else if !blob.metadata.is_empty() {
                recorder.checkpoint(
                    partition,
                    text("offset"),
                    text("sequencenumber").and_then(|n| n.parse().ok()),
                );
            }
        }
    }

    /// Frees the partitions of the owners that are `gone`, and returns whether they had any. `everywhere` includes other
    /// hubs and groups, in a store that only this run uses.
    pub async fn release(
        &self,
        everywhere: bool,
        gone: impl Fn(&str) -> bool,
    ) -> hubsim_client::Result<bool> {
        let nobody = BTreeMap::from([("ownerid".to_owned(), String::new())]);
        let mut released = false;
        // Again until none is left, since the owner's last renewal may still have been on its way.
        for _ in 0..5 {
            let mut held = match everywhere && !self.is_polled() {
                true => self.blobs.list_blobs("").await?,
                false => self.list().await?.into_iter().map(|(.., blob)| blob).collect(),
            };
            held.retain(|blob| blob.metadata.get("ownerid").is_some_and(|id| !id.is_empty() && gone(id)));
            if held.is_empty() {
                break;
            }
            released = true;
            for blob in held {
                self.blobs.write_blob(&blob.name, &nobody, BlobCondition::Unchanged(&blob.etag)).await?;
            }
        }
        Ok(released)
    }
}
