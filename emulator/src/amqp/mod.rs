//! The AMQP 1.0 front, as Event Hubs speaks it. It translates, and the broker decides.
//!
//! [`connection::Connection`] is bytes in and bytes out; [`serve`] drives it on a socket.

mod address;
mod attach;
mod connection;
mod driver;
mod error;
mod frame;
#[cfg(any(test, feature = "internals"))]
pub mod fuzz;
mod incoming;
mod nodes;
mod outgoing;
mod session;

pub use driver::serve;
