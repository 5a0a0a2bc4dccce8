//! The one thing that a coordinator reads of what consumers say to each other: which topics they want.

use bytes::Buf;

use super::group::Group;

impl Group {
    /// Whether any member has subscribed to `topic`, or has said something that cannot be read.
    pub fn may_be_reading(&self, topic: &str) -> bool {
        let mut subscriptions = self.members.iter().flat_map(|member| &member.applicant.protocols);
        subscriptions.any(|(_, metadata)| {
            self.protocol_type() != "consumer" || names_topic(metadata, topic).unwrap_or(true)
        })
    }
}

/// Every version of a subscription starts with its version and its topics.
fn names_topic(mut subscription: &[u8], topic: &str) -> Option<bool> {
    subscription.try_get_i16().ok()?;
    for _ in 0..subscription.try_get_u32().ok()? {
        let length = subscription.try_get_u16().ok()?;
        if subscription.split_off(..usize::from(length))?.eq_ignore_ascii_case(topic.as_bytes()) {
            return Some(true);
        }
    }
    Some(false)
}
