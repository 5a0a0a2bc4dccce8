//! Judges a history. It is a pure function, and knows neither the emulator nor the client.

mod causes;
#[allow(missing_docs, reason = "public only for the benchmark")]
mod events;
mod findings;
#[allow(missing_docs, reason = "public only for the benchmark")]
mod history;
mod pass;
#[cfg(test)]
mod tests;
mod verdict;

pub use events::{Events, Position, Span, Track};
pub use findings::{Anomaly, AnomalyKind, Counts, Evidence, Findings, LagSample};
pub use history::{Attach, Checkpoint, Cutter, Fact, Trouble};
pub use pass::check;
pub use verdict::{Bound, Expectations, Verdict};
