//! Makes a fuzz target of some parsers. They live in their own crates, where CI compiles them and runs their seeds.

pub use hubsim_client::fuzz as client;
pub use hubsim_emulator::fuzz as emulator;
pub use hubsim_scenarios::fuzz as scenarios;

/// Gives every input to each of the parsers.
#[macro_export]
macro_rules! target {
    ($($parser:expr),+) => {
        use $crate::*;

        libfuzzer_sys::fuzz_target!(init: write_seeds(&[$($parser),+]), |bytes: &[u8]| {
            $(($parser.0)(bytes);)+
        });
    };
}

/// Adds the parsers' seeds to the corpus that `run` names, before libFuzzer reads it.
pub fn write_seeds(parsers: &[emulator::Parser]) {
    let Some(corpus) = std::env::var_os("HUBSIM_FUZZ_CORPUS").map(std::path::PathBuf::from) else { return };
    for (number, seed) in parsers.iter().flat_map(|(_, seeds)| seeds()).enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus can be written");
    }
}
