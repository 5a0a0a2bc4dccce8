//! Which partitions an instance should take: a pure function of the listing, the time and a generator.
//!
//! Instances see each other only through what they own. If each follows this rule, shares come to
//! differ by at most one, and then nothing moves.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use rand::Rng;
use rand::seq::SliceRandom as _;

use crate::Ownership;

/// How quickly an instance takes its share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// One partition each cycle, so that fewer move while several instances start.
    Balanced,
    /// The whole share at once.
    #[default]
    Greedy,
}

pub(super) struct Balancer<'a> {
    pub me: &'a str,
    pub strategy: Strategy,
    pub expiry: Duration,
}

impl Balancer<'_> {
    /// The partitions to hold after this cycle: those held already, then those to take.
    pub fn plan<'p>(
        &self,
        partitions: &'p [String],
        listed: &HashMap<String, Ownership>,
        now: SystemTime,
        rng: &mut impl Rng,
    ) -> Vec<&'p str> {
        let (mut mine, mut free) = (Vec::new(), Vec::new());
        let mut others: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for id in partitions {
            match listed.get(id) {
                Some(record) if record.owner_id == self.me => mine.push(id.as_str()),
                Some(record) if record.is_active(now, self.expiry) => {
                    others.entry(&record.owner_id).or_default().push(id);
                }
                _ => free.push(id.as_str()),
            }
        }
        let instances = others.len() + 1;
        let (share, extras) = (partitions.len() / instances, partitions.len() % instances);
        if mine.len() > share {
            return mine;
        }
        // Shuffled, so that instances deciding at the same moment seldom want the same partition.
        let mut others: Vec<_> = others.into_values().collect();
        others.shuffle(rng);
        others.iter_mut().for_each(|held| held.shuffle(rng));
        free.shuffle(rng);

        let extra_is_left = others.iter().filter(|held| held.len() > share).count() < extras;
        let most = if self.strategy == Strategy::Balanced { mine.len() + 1 } else { share + 1 };
        while mine.len() < most {
            let taken = if !free.is_empty() && (mine.len() < share || extra_is_left) {
                free.pop()
            } else {
                let richest = others.iter_mut().max_by_key(|held| held.len());
                richest.filter(|held| held.len() > mine.len() + 1).and_then(Vec::pop)
            };
            let Some(id) = taken else { break };
            mine.push(id);
        }
        mine
    }
}
