//! Everything that touches `fe2o3-amqp`: sockets, connections, claims, management calls and encoding.

mod connection;
mod decode;
pub(crate) mod encode;
mod errors;
#[cfg(any(test, feature = "internals"))]
pub(crate) mod fuzz;
pub(crate) mod links;
mod management;
mod opaque;
mod rpc;
mod socket;
mod value;

pub(crate) use connection::Connector;
pub use management::{HubProperties, PartitionProperties};

const GEO_REPLICATION: &str = "com.microsoft:georeplication";

/// A random name in the form of a UUID.
pub(crate) fn unique_name() -> String {
    crate::PropertyValue::Uuid(rand::random()).to_string()
}
