//! The client against the emulator, and the stores against their contract.

mod azurite;
mod stores;
mod support;
