//! Drills, profiles and the checkpoint doctor: what hubsim does to an application, and its verdicts.

mod application;
mod checker;
mod doctor;
mod drill;
#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
pub mod fuzz;
mod profile;
mod toml_file;

pub use checker::{Anomaly, AnomalyKind, Bound, Counts, Evidence, Expectations, LagSample, Verdict};
pub use doctor::{
    CheckpointChange, CheckpointFinding, CheckpointInventory, CheckpointSelection, CheckpointStatus, Doctor,
    DoctorError, Examination, Forecast, OtherBlob, RepairPlan, ResetTo, StoredCheckpoint, Upcoming,
};
pub use drill::{
    Condition, ConsumerOutput, Drill, DrillConsumer, DrillError, DrillOptions, DrillReport, Matrix,
    MatrixCell, MatrixRow, Rerun, Step, StepRecord,
};
pub use profile::{
    Profile, ProfileComparison, ProfileError, ProfilePlan, ProfileProgress, ProfileReport, serve_profile_part,
};
pub use toml_file::FileError;

/// For benchmarks and the soak. It promises nothing.
#[doc(hidden)]
pub mod internals {
    pub use crate::checker::{Attach, Cutter, Fact, Span, Track, check};
}
