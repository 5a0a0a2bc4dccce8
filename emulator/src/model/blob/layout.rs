//! How the official checkpoint stores name their blobs, and what they put in the metadata.

use super::Metadata;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Checkpoint,
    Ownership,
}

/// `<host>/<hub>/<group>/<role>/<partition>`, or the prefix of such names that a store lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreName<'a> {
    /// `<hub>/<group>`. Either can have a slash of its own, so the name alone does not tell them apart.
    pub hub_and_group: &'a str,
    pub role: Role,
    pub partition: Option<u32>,
}

impl<'a> StoreName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (_, name) = name.split_once('/')?;
        let (name, partition) = match name.rsplit_once('/')? {
            (name, "") => (name, None),
            (before, last) => last.parse().map_or((name, None), |index| (before, Some(index))),
        };
        let (hub_and_group, role) = name.rsplit_once('/')?;
        let role = match role {
            "checkpoint" => Role::Checkpoint,
            "ownership" => Role::Ownership,
            _ => return None,
        };
        hub_and_group.contains('/').then_some(Self { hub_and_group, role, partition })
    }

    /// Each way to read it as a hub and a group, the shortest hub first.
    pub fn readings(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let text = self.hub_and_group;
        text.match_indices('/').map(move |(at, _)| (&text[..at], &text[at + 1..]))
    }
}

/// Keys keep their spelling, and match in any case. An empty value is as good as none.
fn field<'a>(metadata: &'a Metadata, key: &str) -> Option<&'a str> {
    let (_, value) = metadata.iter().find(|(other, _)| other.eq_ignore_ascii_case(key))?;
    Some(value.as_str()).filter(|value| !value.is_empty())
}

/// `None` once it has been released.
pub fn owner(metadata: &Metadata) -> Option<&str> {
    field(metadata, "ownerid")
}

/// What a checkpoint says, as far as that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark<'a> {
    pub offset: Option<&'a str>,
    pub sequence: Option<i64>,
    pub segment: Option<u64>,
}

impl<'a> Mark<'a> {
    pub fn read(metadata: &'a Metadata) -> Self {
        let field = |key| field(metadata, key);
        let offset = field("offset");
        // The offset comes first: it is what a reader will send.
        let segment = offset.and_then(|offset| offset.split_once(':')).map(|(segment, _)| segment);
        Self {
            offset,
            // The least number is how .NET has written that it has none.
            sequence: field("sequencenumber")
                .and_then(|number| number.parse().ok())
                .filter(|number| *number != i64::MIN),
            segment: segment.or(field("replicationsegment")).and_then(|segment| segment.parse().ok()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_prefixes_of_the_official_stores_are_told_from_others() {
        let read = |name| StoreName::parse(name).map(|name| (name.hub_and_group, name.role, name.partition));
        assert_eq!(
            read("localhost:5673/eh/$default/checkpoint/3"),
            Some(("eh/$default", Role::Checkpoint, Some(3)))
        );
        assert_eq!(read("localhost/a/b/g/ownership/"), Some(("a/b/g", Role::Ownership, None)));
        assert_eq!(read("localhost/eh/g/ownership"), Some(("eh/g", Role::Ownership, None)));
        for other in
            ["", "a", "locks/host", "localhost/eh/checkpoint/0", "localhost/eh/g/0", "h/eh/g/checkpoint/x"]
        {
            assert_eq!(read(other), None, "{other}");
        }
    }
}
