//! What unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore others.
pub fn seeded(cases: u32) -> Config {
    let default = Config::default();
    Config {
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { default.cases } else { cases },
        rng_seed: if default.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { default.rng_seed },
        failure_persistence: None,
        ..default
    }
}
