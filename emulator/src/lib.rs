//! A local Azure Event Hubs emulator, as a library for tests.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use hubsim_emulator::{Emulator, Promotion};
//!
//! let emulator = Emulator::builder().hub("orders", 4).regions(["east", "west"]).start().await?;
//! println!("point any Event Hubs SDK at {}", emulator.connection_string());
//! let failover = emulator.admin().failover("west", Promotion::Forced).await?;
//! assert_eq!(failover.lost_events(), 0);
//! # Ok(()) }
//! ```

mod admin;
mod amqp;
mod api;
mod blob;
mod broker;
mod codec;
mod config;
mod emulator;
#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
pub mod fuzz;
mod http;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod kafka;
mod listen;
mod model;
mod store;
#[cfg(test)]
mod testing;
mod timeline;

pub use admin::{Admin, AdminError};
pub use api::*;
pub use config::{Builder, ConfigError, Listener, Port};
pub use emulator::{Emulator, StartError};
pub use model::hash::PartitionHash;
pub use model::keys::{Auth, Key, Right};
pub use timeline::{Severity, Timeline};
