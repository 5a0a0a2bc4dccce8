//! The events that a drill sends: their ids, keys and bodies, by count or at a rate.

mod bodies;
mod identity;
mod load;
mod sender;

pub use bodies::Bodies;
pub use identity::{EventId, ID_PROPERTY, Identity};
pub use load::Load;
pub use sender::{Accepted, Purpose, Sender, SharedSender};
