//! Tiered storage: its accounts, and the work of moving chunks to them.

mod accounts;
mod status;
mod survey;
mod upkeep;

use std::sync::Once;

use parking_lot::Mutex;

/// What the broker keeps for tiering.
pub(super) struct Tiering {
    upkeep: Once,
    /// Why a copy failed, while one is still failing.
    problem: Mutex<Option<String>>,
}

impl Default for Tiering {
    fn default() -> Self {
        Self { upkeep: Once::new(), problem: Mutex::default() }
    }
}
