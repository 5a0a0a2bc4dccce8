//! Tiered storage: its accounts, the work of moving chunks to them, and waiting for what comes back.

mod accounts;
mod status;
mod upkeep;
mod waiting;

use std::sync::Once;

use parking_lot::Mutex;

pub use accounts::TierSetup;
pub(super) use waiting::{RemoteWait, Stall, across_tiers};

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
