//! Drills, profiles and the checkpoint doctor: what hubsim does to an application, and its verdicts.

#[allow(dead_code)]
mod application;
mod doctor;
mod profile;
#[allow(dead_code)]
mod toml_file;

pub use doctor::{
    CheckpointChange, CheckpointFinding, CheckpointInventory, CheckpointSelection, CheckpointStatus, Doctor,
    DoctorError, Examination, Forecast, OtherBlob, RepairPlan, ResetTo, StoredCheckpoint, Upcoming,
};
pub use profile::{
    Profile, ProfileComparison, ProfileError, ProfilePlan, ProfileProgress, ProfileReport, serve_profile_part,
};
pub use toml_file::FileError;
