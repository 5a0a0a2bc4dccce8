//! The client against the emulator, and the stores against their contract.

mod azurite;
mod connections;
mod generations;
mod metadata;
mod processing;
mod receiving;
mod sending;
mod storage_replies;
mod stores;
mod support;
