//! The two promises of `docs/compatibility.md`: programs keep working, and stored data keeps opening.

mod generate;
mod newer_formats;
mod observe;
#[allow(dead_code, reason = "shared with the other tests of the binary")]
#[path = "../it/process.rs"]
mod process;
mod release;
mod snapshots;
mod stored_data;
mod wire;
