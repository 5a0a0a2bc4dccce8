//! A local Azure Event Hubs emulator.
