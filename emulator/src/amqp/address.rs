//! Link addresses, in each SDK's spelling.

use std::borrow::Cow;

use crate::broker::Route;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    Cbs,
    Management,
}

/// An address with no scheme, host or outer slashes, and percent-decoded.
pub struct Path<'a>(Cow<'a, str>);

/// Splits `path` around its last `/keyword/`, in any case. Hub and group names may hold slashes themselves.
fn split<'a>(path: &'a str, keyword: &str) -> Option<(&'a str, &'a str)> {
    let at = path.to_ascii_lowercase().rfind(keyword)?;
    Some((&path[..at], &path[at + keyword.len()..]))
}

impl<'a> Path<'a> {
    pub fn of(address: &'a str) -> Self {
        let path =
            address.split_once("://").map_or(address, |(_, rest)| rest.split_once('/').unwrap_or_default().1);
        Self(percent_encoding::percent_decode_str(path.trim_matches('/')).decode_utf8_lossy())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn node(&self) -> Option<Node> {
        let last = self.0.rsplit('/').next()?;
        [("$cbs", Node::Cbs), ("$management", Node::Management)]
            .into_iter()
            .find(|(name, _)| last.eq_ignore_ascii_case(name))
            .map(|(_, node)| node)
    }

    /// The hub, and how a send to this address finds its partition.
    pub fn target(&self) -> (&str, Route<'_>) {
        let partition = split(&self.0, "/partitions/").map(|(hub, id)| (hub, Route::Partition(id)));
        let publisher = || split(&self.0, "/publishers/").map(|(hub, name)| (hub, Route::Publisher(name)));
        partition.or_else(publisher).unwrap_or((&self.0, Route::Any))
    }

    /// The hub, the consumer group and the partition.
    pub fn source(&self) -> Option<(&str, &str, &str)> {
        let (rest, partition) = split(&self.0, "/partitions/")?;
        split(rest, "/consumergroups/").map(|(hub, group)| (hub, group, partition))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sdks_spelling_of_a_source_is_read() {
        for address in [
            "amqps://localhost:5673/a/b/ConsumerGroups/$Default/Partitions/3",
            "/a/b/consumergroups/%24Default/partitions/3/",
            "a/b/ConsumerGroups/$Default/Partitions/3",
        ] {
            assert_eq!(Path::of(address).source(), Some(("a/b", "$Default", "3")), "{address}");
        }
        assert_eq!(Path::of("hub/Partitions/3").source(), None);
    }

    #[test]
    fn targets_and_nodes_are_told_apart() {
        assert!(matches!(Path::of("sb://h/hub").target(), ("hub", Route::Any)));
        assert!(matches!(Path::of("hub/Partitions/0").target(), ("hub", Route::Partition("0"))));
        assert!(matches!(Path::of("hub/Publishers/d1").target(), ("hub", Route::Publisher("d1"))));
        assert_eq!(Path::of("hub/$management").node(), Some(Node::Management));
        assert_eq!(Path::of("$cbs").node(), Some(Node::Cbs));
        assert_eq!(Path::of("hub").node(), None);
    }
}
