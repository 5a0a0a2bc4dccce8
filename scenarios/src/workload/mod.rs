//! The events that a drill sends: their ids, keys and bodies, by count or at a rate. Or those that a
//! user's producer sends in their place.

mod bodies;
mod identity;
mod load;
mod produced;
mod sender;

pub use bodies::Bodies;
pub use identity::{EventId, ID_PROPERTY, Identity};
pub use load::Load;
pub use produced::{Claimed, Produced};
pub use sender::{Accepted, Purpose, Sender, SharedSender};
