//! Drills, profiles and the checkpoint doctor: what hubsim does to an application, and its verdicts.

#[allow(dead_code)]
mod application;
mod profile;
#[allow(dead_code)]
mod toml_file;

pub use profile::{
    Profile, ProfileComparison, ProfileError, ProfilePlan, ProfileProgress, ProfileReport, serve_profile_part,
};
pub use toml_file::FileError;
