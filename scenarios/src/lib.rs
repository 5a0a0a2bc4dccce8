//! Drills, profiles and the checkpoint doctor: what hubsim does to an application, and its verdicts.

#[allow(dead_code)]
mod application;
#[allow(dead_code)]
mod toml_file;

pub use toml_file::FileError;
