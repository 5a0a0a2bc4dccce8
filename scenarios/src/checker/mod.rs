//! Judges a history. It is a pure function, and knows neither the emulator nor the client.

mod causes;
mod conclude;
mod findings;
#[cfg(test)]
mod tests;
mod verdict;

pub use causes::{Asked, quoted};
pub use conclude::check;
pub use findings::{Anomaly, AnomalyKind, Counts, Evidence, Findings, LagSample};
pub use verdict::{Bound, Expectations, Verdict};
