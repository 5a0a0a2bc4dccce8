//! Throughput profiles: a described load, run against processors, and a report on what held them back.
//!
//! Every part of a run is a process of its own (`worker`), so its CPU and memory can be told apart. `run`
//! starts and watches them, and `report` judges and draws what was measured.

mod ledger;
mod limits;
mod plan;
mod report;
mod run;
mod spec;
mod sweep;
mod worker;

pub use plan::{Profile, ProfilePlan};
pub use report::{ProfileComparison, ProfileReport};
pub use run::{ProfileError, ProfileProgress};
pub use worker::serve_profile_part;
