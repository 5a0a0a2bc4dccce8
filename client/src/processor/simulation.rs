//! A seeded simulation of balancing, with joins, clean stops, deaths and new partitions.
//!
//! Instances often decide from the same listing and then race to claim, as real ones do.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rand::rngs::StdRng;
use rand::seq::SliceRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use super::balance::{Balancer, Strategy};
use crate::Ownership;

const CYCLE: Duration = Duration::from_secs(10);
const EXPIRY: Duration = Duration::from_secs(30);
const QUIET_ROUNDS: usize = 4;

struct Fleet {
    rng: StdRng,
    strategy: Strategy,
    expiry: Duration,
    now: SystemTime,
    partitions: Vec<String>,
    instances: Vec<String>,
    records: HashMap<String, Ownership>,
    started: usize,
    writes: u64,
    moves: usize,
}

impl Fleet {
    fn new(seed: u64, strategy: Strategy, instances: usize, partitions: usize) -> Self {
        let mut fleet = Self {
            rng: StdRng::seed_from_u64(seed),
            strategy,
            expiry: EXPIRY,
            now: UNIX_EPOCH,
            partitions: Vec::new(),
            instances: Vec::new(),
            records: HashMap::new(),
            started: 0,
            writes: 0,
            moves: 0,
        };
        fleet.grow_to(partitions);
        fleet.join(instances);
        fleet
    }

    fn grow_to(&mut self, partitions: usize) {
        self.partitions = (0..partitions.min(1024)).map(|id| id.to_string()).collect();
    }

    fn join(&mut self, count: usize) {
        for _ in 0..count.min(64 - self.instances.len()) {
            self.started += 1;
            self.instances.push(format!("instance-{}", self.started));
        }
    }

    fn lose(&mut self, count: usize, cleanly: bool) {
        for gone in self.instances.split_off(self.instances.len().saturating_sub(count).max(1)) {
            let held = self.records.values_mut().filter(|record| cleanly && record.owner_id == gone);
            held.for_each(|record| record.owner_id.clear());
        }
    }

    fn round(&mut self) {
        self.now += CYCLE;
        self.instances.shuffle(&mut self.rng);
        let at_once = self.rng.random_range(1..=4);
        for racers in self.instances.chunks(at_once) {
            let mut claims = Vec::new();
            for me in racers {
                let balancer = Balancer { me, strategy: self.strategy, expiry: self.expiry };
                let wanted = balancer.plan(&self.partitions, &self.records, self.now, &mut self.rng);
                let version = |id: &str| self.records.get(id).map(|record| record.version.clone());
                claims.extend(wanted.into_iter().map(|id| (me, id, version(id))));
            }
            claims.shuffle(&mut self.rng);
            for (me, id, version) in claims {
                let current = self.records.get(id);
                if current.map(|record| &record.version) == version.as_ref() {
                    self.moves += usize::from(current.is_none_or(|record| record.owner_id != *me));
                    self.writes += 1;
                    self.records
                        .insert(id.into(), Ownership::new(id, me, self.now, &self.writes.to_string()));
                }
            }
        }
    }

    fn shares(&self) -> BTreeMap<&str, usize> {
        let mut shares: BTreeMap<_, _> = self.instances.iter().map(|name| (name.as_str(), 0)).collect();
        for record in self.records.values() {
            shares.entry(&record.owner_id).and_modify(|share| *share += 1);
        }
        shares
    }

    fn is_even(&self) -> bool {
        let shares: Vec<_> = self.shares().into_values().collect();
        let spread = shares.iter().max().unwrap() - shares.iter().min().unwrap();
        spread <= 1 && shares.iter().sum::<usize>() == self.partitions.len()
    }

    /// Runs until shares are even, then checks that nothing moves.
    fn settle(&mut self) -> Result<(), String> {
        let state = format!("{} instances on {} partitions", self.instances.len(), self.partitions.len());
        let one_by_one = if self.strategy == Strategy::Balanced {
            3 * self.partitions.len() / self.instances.len()
        } else {
            0
        };
        let mut rounds = 0..30 + one_by_one;
        while !self.is_even() {
            rounds.next().ok_or_else(|| format!("{state} did not settle: {:?}", self.shares()))?;
            self.round();
        }
        let moves = self.moves;
        (0..QUIET_ROUNDS).for_each(|_| self.round());
        if self.moves == moves { Ok(()) } else { Err(format!("{state} kept moving")) }
    }

    fn disturb(&mut self) {
        let count = self.rng.random_range(1..=self.instances.len().div_ceil(2));
        match self.rng.random_range(0..4) {
            0 => self.join(count),
            1 => self.lose(count, true),
            2 => self.lose(count, false),
            _ => self.grow_to(self.partitions.len() + 3 * count),
        }
    }
}

fn run(seed: u64, strategy: Strategy, instances: usize, partitions: usize, disturbances: usize) -> Fleet {
    let mut fleet = Fleet::new(seed, strategy, instances, partitions);
    for step in 0..=disturbances {
        if step > 0 {
            fleet.disturb();
        }
        // Sometimes the next change comes before the last has settled.
        if step < disturbances && fleet.rng.random_bool(0.3) {
            fleet.round();
        } else if let Err(failure) = fleet.settle() {
            panic!("seed {seed}, {strategy:?}, from {instances} on {partitions}, step {step}: {failure}");
        }
    }
    fleet
}

#[test]
fn every_fleet_size_settles_evenly_and_then_moves_nothing() {
    for instances in 1..=64 {
        let seed = instances as u64;
        let partitions = StdRng::seed_from_u64(seed).random_range(1..=96);
        run(seed, [Strategy::Greedy, Strategy::Balanced][instances % 2], instances, partitions, 4);
    }
}

#[test]
fn small_fleets_settle_under_many_seeds() {
    for seed in 0..300 {
        let strategy = [Strategy::Greedy, Strategy::Balanced][seed % 2];
        run(seed as u64, strategy, 1 + seed % 7, 1 + seed % 17, 8);
    }
}

#[test]
fn the_largest_and_smallest_hubs_settle() {
    for (instances, partitions) in [(1, 1), (64, 1), (1, 1024), (7, 1000), (64, 1024)] {
        run(7, Strategy::Greedy, instances, partitions, 3);
    }
    run(7, Strategy::Balanced, 64, 1, 3);
    run(7, Strategy::Balanced, 31, 1024, 1);
}

#[test]
fn a_newcomer_takes_its_share_and_nothing_else_moves() {
    for strategy in [Strategy::Greedy, Strategy::Balanced] {
        let mut fleet = run(1, strategy, 3, 32, 0);
        let before = fleet.moves;
        fleet.join(1);
        fleet.settle().unwrap();
        assert_eq!(fleet.moves - before, 8);
    }
}

#[test]
fn balanced_takes_one_partition_a_cycle_and_greedy_its_whole_share() {
    for (strategy, expected) in [(Strategy::Balanced, 1), (Strategy::Greedy, 8)] {
        let mut fleet = Fleet::new(1, strategy, 1, 8);
        fleet.round();
        assert_eq!(fleet.records.len(), expected);
    }
}

#[test]
fn one_seed_gives_one_history() {
    let [first, second, other] = [5, 5, 6].map(|seed| run(seed, Strategy::Greedy, 9, 40, 6).records);
    assert!(first == second && first != other);
}

#[test]
fn the_check_catches_ownership_that_expires_too_soon_or_never() {
    let mut restless = run(3, Strategy::Greedy, 4, 16, 0);
    restless.expiry = CYCLE / 2;
    assert!(restless.settle().unwrap_err().contains("kept moving"));

    let mut haunted = run(3, Strategy::Greedy, 4, 16, 0);
    haunted.expiry = Duration::MAX;
    haunted.lose(1, false);
    assert!(haunted.settle().unwrap_err().contains("did not settle"));
}
