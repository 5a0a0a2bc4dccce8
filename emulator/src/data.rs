//! Working on a data directory that no emulator is using.

use std::path::Path;

use crate::api::DataReport;
use crate::broker;

/// Why a data directory could not be opened or changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DataError(String);

fn explain(error: impl std::fmt::Display) -> DataError {
    DataError(error.to_string())
}

/// Reads every local event and blob, and says what is damaged or lost. No file changes.
pub fn check_data(directory: impl AsRef<Path>) -> Result<DataReport, DataError> {
    broker::check_data(directory.as_ref(), false).map_err(explain)
}

/// As [`check_data`], and takes the damage out. Every intact event stays, and no lost event's number is used again.
pub fn repair_data(directory: impl AsRef<Path>) -> Result<DataReport, DataError> {
    broker::check_data(directory.as_ref(), true).map_err(explain)
}

/// Lets a directory that was copied or moved delete the remote chunks that it had before, once they expire.
pub fn claim_data(directory: impl AsRef<Path>) -> Result<(), DataError> {
    broker::claim_data(directory.as_ref()).map_err(explain)
}
