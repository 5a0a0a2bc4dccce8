//! Everything that touches `fe2o3-amqp`: sockets, connections, claims, management calls and encoding.

mod connection;
pub(crate) mod decode;
pub(crate) mod encode;
mod errors;
pub(crate) mod links;
mod management;
mod rpc;
mod socket;

pub(crate) use connection::Connector;
pub use management::{HubProperties, PartitionProperties};

const GEO_REPLICATION: &str = "com.microsoft:georeplication";

/// A random name in the form of a UUID.
pub(crate) fn unique_name() -> String {
    crate::PropertyValue::Uuid(rand::random()).to_string()
}
