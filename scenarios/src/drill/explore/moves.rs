//! The things that a drawn schedule is made of. Each begins and ends with one instance running, so any may follow any.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::drill::system::System;

/// Its name, and its steps, where `|` divides them. `N` stands for a number of events, and `REGION` for the secondary.
const MOVES: &[(&str, &str)] = &[
    ("burst", "{ send = N }"),
    ("load", "{ load = 20 }"),
    ("stop", r#"{ send = 10 }|{ stop = "new" }|{ send = N }|{ start = "new" }"#),
    ("kill", r#"{ send = 10 }|{ kill = "new" }|{ send = N }|{ start = "new" }"#),
    (
        "kill at a stored checkpoint",
        r#"{ kill-at = { consumer = "new", moment = "checkpoint-stored" } }|{ start = "new" }"#,
    ),
    (
        "kill at an arriving checkpoint",
        r#"{ kill-at = { consumer = "new", moment = "checkpoint-arriving" } }|{ start = "new" }"#,
    ),
    ("kill at a delivery", r#"{ kill-at = { consumer = "new", moment = "delivered" } }|{ start = "new" }"#),
    ("kill while sending", r#"{ kill-at = { consumer = "new", moment = "sending" } }|{ start = "new" }"#),
    ("throttled application", r#""throttle"|{ send = 10 }"#),
    ("producer restart", r#"{ send = 10 }|"stop-producer"|{ send = 10 }"#),
    (
        "rebalance",
        r#"{ wait = "readers" }|{ start = "new#2" }|{ wait = "balance" }|{ send = 10 }|{ kill = "new#2" }"#,
    ),
    ("planned failover", r#"{ failover = { to = "REGION" } }|{ send = N }"#),
    (
        "forced failover while running",
        concat!(
            r#"{ replication = { paused = true } }|{ send = 10 }|{ wait = "checkpoints" }|"hold"|"#,
            r#"{ failover = { to = "REGION", forced = true } }|{ send = 15 }|"release""#
        ),
    ),
    (
        "forced failover while stopped",
        concat!(
            r#"{ replication = { paused = true } }|{ send = 10 }|{ wait = "checkpoints" }|{ stop = "new" }|"#,
            r#"{ failover = { to = "REGION", forced = true } }|{ send = 15 }|{ start = "new" }"#
        ),
    ),
    (
        "dropped connection",
        r#"{ wait = "readers" }|{ fault = { effect = "drop", on = ["receive"], count = 1 } }|{ send = N }|{ wait = "faults" }|"clear-faults""#,
    ),
    (
        "throttling and lost acknowledgements",
        concat!(
            r#"{ fault = { effect = "busy", count = 2 } }|{ fault = { effect = "lose-ack", count = 1 } }|"#,
            r#"{ send = 10 }|{ wait = "faults" }|"clear-faults""#
        ),
    ),
    (
        "store outage",
        r#"{ load = 20 }|{ fault = { effect = "outage", on = ["blob", "checkpoint"] } }|{ wait = "faults" }|"clear-faults""#,
    ),
    (
        "start during a store outage",
        concat!(
            r#"{ stop = "new" }|{ load = 20 }|{ fault = { effect = "outage", on = ["blob", "checkpoint"] } }|"#,
            r#"{ start = "new" }|{ wait = "faults" }|"clear-faults""#
        ),
    ),
    ("service restart", r#""restart-emulator"|{ send = 10 }"#),
];
const OPENING: &str = r#"{ start = "new" }|{ send = 10 }|{ wait = "checkpoints" }"#;
const SIZES: [u32; 3] = [1, 20, 300];
const LENGTH: usize = 4;

#[derive(Clone, Copy)]
pub struct Move {
    kind: usize,
    size: u32,
}

impl Move {
    pub fn name(self) -> &'static str {
        MOVES[self.kind].0
    }

    /// Whether it would do anything of its own to this system.
    pub fn bears_on(self, system: &System) -> bool {
        let (has_producer, has_outputs) = (system.producer.is_some(), !system.output_hubs.is_empty());
        match self.name() {
            "kill while sending" => has_outputs,
            "throttled application" => has_outputs || has_producer,
            "producer restart" => has_producer,
            _ => true,
        }
    }
}

/// The steps of a schedule, each as a line of a drill file.
pub fn steps(moves: &[Move]) -> Vec<String> {
    let (mut regions, mut lines) =
        (["west", "east"].into_iter().cycle(), Vec::from_iter(OPENING.split('|').map(String::from)));
    for Move { kind, size } in moves {
        let mut text = MOVES[*kind].1.replace("= N ", &format!("= {size} "));
        if text.contains("REGION") {
            text = text.replace("REGION", regions.next().unwrap_or_default());
        }
        lines.extend(text.split('|').map(String::from));
    }
    lines
}

/// What has been drawn so far.
#[derive(Default)]
pub struct Coverage {
    /// By kind and size.
    singles: BTreeMap<(usize, u32), u64>,
    pairs: BTreeMap<(usize, usize), u64>,
}

impl Coverage {
    /// Each move is among those that have been drawn least: by itself, and then after the one before.
    pub fn draw(&mut self, rng: &mut StdRng, is_allowed: impl Fn(Move) -> bool) -> Vec<Move> {
        let mut moves = Vec::<Move>::new();
        for _ in 0..LENGTH {
            let mut kinds =
                Vec::from_iter((0..MOVES.len()).filter(|kind| is_allowed(Move { kind: *kind, size: 1 })));
            kinds.shuffle(rng);
            let times = |kind: usize, size| self.singles.get(&(kind, size)).copied().unwrap_or(0);
            let after =
                |kind: usize| moves.last().and_then(|last| self.pairs.get(&(last.kind, kind))).copied();
            let rarity =
                |kind: &usize| (after(*kind), SIZES.iter().map(|size| times(*kind, *size)).sum::<u64>());
            let Some(kind) = kinds.into_iter().min_by_key(rarity) else { break };
            let least = SIZES.iter().map(|size| times(kind, *size)).min();
            let sizes = Vec::from_iter(SIZES.into_iter().filter(|size| Some(times(kind, *size)) == least));
            let size = sizes.choose(rng).copied().unwrap_or(1);
            *self.singles.entry((kind, size)).or_default() += 1;
            if let Some(last) = moves.last() {
                *self.pairs.entry((last.kind, kind)).or_default() += 1;
            }
            moves.push(Move { kind, size });
        }
        moves
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn every_move_is_drawn_before_any_is_drawn_again() {
        let (mut coverage, mut rng) = (Coverage::default(), StdRng::seed_from_u64(1));
        let drawn = (0..MOVES.len().div_ceil(LENGTH)).flat_map(|_| coverage.draw(&mut rng, |_| true));
        assert_eq!(std::collections::BTreeSet::from_iter(drawn.map(Move::name)).len(), MOVES.len());
    }
}
