//! The exact counts of every built-in drill for every generation, failures included.

use futures_util::future::join_all;
use hubsim_scenarios::unstable::Matrix;
use hubsim_scenarios::{Counts, Drill, DrillConsumer, DrillOptions, DrillReport};

use crate::support::{as_generation, outcome};

const EXACT: &str = "pass: exact";

async fn run(name: &str, options: DrillOptions) -> DrillReport {
    Drill::built_in(name).unwrap().run(&options).await.unwrap()
}

async fn holds(name: &str, acknowledged: u64, expected: [&str; 4]) {
    let generations = ["legacy", "segment", "global-offset", "resilient"];
    let reports = join_all(generations.map(|generation| run(name, as_generation(generation)))).await;
    for ((generation, report), expected) in generations.iter().zip(reports).zip(expected) {
        assert_eq!(
            (outcome(&report).as_str(), report.counts.acknowledged),
            (expected, acknowledged),
            "{report}"
        );
        // The journal alone gives the same counts, but for events that a library is sent and keeps to itself:
        // `resilient` reads its last event again, and a dropped link takes what was on its way.
        let mut from_journal: Counts = report.delivered.unwrap();
        if *generation == "resilient" || name == "flaky-network" {
            assert!(from_journal.repeated >= report.counts.repeated);
            from_journal.repeated = report.counts.repeated;
        }
        assert_eq!(from_journal, report.counts, "{report}");
    }
}

macro_rules! drills {
    ($($test:ident: $acknowledged:literal, $expected:expr;)+) => {
        $(#[tokio::test]
        async fn $test() {
            holds(&stringify!($test).replace('_', "-"), $acknowledged, $expected).await;
        })+

        #[test]
        fn every_built_in_drill_is_here() {
            let tested = [$(stringify!($test).replace('_', "-")),+];
            assert_eq!(Drill::built_in_names().collect::<Vec<_>>(), tested);
        }
    };
}

const CUT_TWICE: &str = "pass: 40 lost, 40 phantom";
const CUT_ONCE: &str = "pass: 20 lost, 20 phantom";
const PAST_THE_ALIAS: &str = "fail: 50 lost, 40 skipped, 40 phantom";

drills! {
    planned_failover: 70, ["pass: 40 repeated", EXACT, EXACT, EXACT];
    forced_failover: 140, ["pass: 40 lost, 70 repeated, 40 phantom", CUT_TWICE, CUT_TWICE, CUT_TWICE];
    sync_failover: 70, ["pass: 40 repeated", EXACT, EXACT, EXACT];
    failback: 120, ["fail: 20 lost, 40 repeated, 20 phantom, 30 stalled", CUT_ONCE, CUT_ONCE, CUT_ONCE];
    lag_throttle: 90, ["pass: 60 repeated", EXACT, EXACT, EXACT];
    enable_geo: 70, [EXACT; 4];
    alias_failover: 110, [PAST_THE_ALIAS, PAST_THE_ALIAS, PAST_THE_ALIAS, "pass: 50 lost, 40 phantom"];
    hub_recreated: 100, ["fail: 40 skipped", "fail: 40 skipped", "fail: 40 skipped", EXACT];
    upgrade: 70, [EXACT; 4];
    rollback: 70, [EXACT; 4];
    mixed_fleet: 180, [EXACT; 4];
    rebalance: 140, [EXACT; 4];
    store_outage: 90, [EXACT; 4];
    flaky_network: 90, [EXACT; 4];
    geo_rollout: 125, ["pass: 95 repeated", EXACT, "pass: 25 repeated", EXACT];
    tiered_failover: 1300, ["pass: 80 lost"; 4];
}

#[tokio::test]
async fn reconnecting_by_sequence_number_skips_and_the_report_says_why() {
    let report = run("forced-failover", as_generation("js-6")).await;
    assert_eq!(outcome(&report), "fail: 40 lost, 20 skipped, 40 phantom");
    assert!(report.anomalies[0].cause.contains("`x-opt-sequence-number > '29'`"), "{report}");
    assert!(report.assumptions.contains(&"bare-sequence=latest".into()), "{report}");
    assert!(report.lag.iter().any(|sample| (sample.lag, sample.backlog, sample.misleading) == (-6, 4, true)));
    assert!(report.to_html().contains("10 skipped</text>") && report.to_junit().contains("<failure "));
}

#[tokio::test]
async fn an_idle_partitions_old_checkpoint_stalls_a_library_with_no_fallback() {
    let report = run("geo-rollout", as_generation("python-5.15")).await;
    assert_eq!((outcome(&report).as_str(), report.anomalies[0].partition), ("fail: 10 stalled", 2));
}

#[tokio::test]
async fn a_library_that_parses_offsets_cannot_follow_a_geo_aware_one() {
    for (name, old, expected) in [
        ("rollback", "legacy", "fail: 10 stalled"),
        ("rollback", "js-5.12", "pass: 58 repeated"),
        ("mixed-fleet", "legacy", "fail: 20 stalled"),
    ] {
        let report =
            run(name, DrillOptions::default().consumer("old", DrillConsumer::generation(old).unwrap())).await;
        assert_eq!(outcome(&report), expected, "{report}");
    }
}

#[tokio::test]
async fn the_manual_has_the_current_matrix() {
    let matrix = Matrix::run(&DrillOptions::default()).await.unwrap();
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/drill-results.md")).unwrap();
    assert!(matrix.passed && manual.contains(&matrix.to_string()), "{matrix}");
}
