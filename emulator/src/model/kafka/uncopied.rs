//! Committed offsets are copied to other regions at the pace of events, so a forced promotion loses recent ones.

use super::offsets::Committed;
use crate::model::replication::{Mode, Replication};
use crate::model::time::Timestamp;

/// Beyond this, commits in the middle are forgotten, and a region is taken to get them with the one before.
const KEPT: usize = 256;

struct Commit {
    at: Timestamp,
    replaced: Option<Committed>,
    /// The regions that had not copied it when that was last worked out.
    lacking: Vec<String>,
}

/// The commits of one group on one partition that some region lacks, the oldest first.
#[derive(Default)]
pub struct UncopiedCommits(Vec<Commit>);

impl UncopiedCommits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes note of a commit that has just taken the place of `replaced`.
    pub fn note(&mut self, replaced: Option<Committed>, geo: &Replication, now: Timestamp) {
        let lacking = geo.secondaries().iter().map(|secondary| secondary.region.name.clone()).collect();
        self.0.push(Commit { at: now, replaced, lacking });
        self.freeze(geo, now);
        if self.0.len() > KEPT {
            self.0.remove(KEPT / 2);
        }
    }

    /// Works out what has been copied by `now`, at the pace that `geo` has had since this was last called.
    pub fn freeze(&mut self, geo: &Replication, now: Timestamp) {
        self.0.retain_mut(|Commit { at, lacking, .. }| {
            lacking.retain(|name| {
                geo.secondaries().iter().find(|secondary| secondary.region.name == *name).is_some_and(
                    |secondary| {
                        let is_on_its_way = geo.mode() != Mode::Synchronous && now < at.plus(secondary.delay);
                        secondary.paused || !secondary.is_seeded(now) || is_on_its_way
                    },
                )
            });
            !lacking.is_empty()
        });
    }

    /// What `region` has in place of the last commit, unless it has that.
    pub fn held_by(&self, region: &str) -> Option<Option<&Committed>> {
        let first_lacked = self.0.iter().find(|commit| commit.lacking.iter().any(|name| name == region));
        first_lacked.map(|commit| commit.replaced.as_ref())
    }
}
