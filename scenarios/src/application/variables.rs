//! The variables that an application is given, and those that a user makes from them.

use crate::toml_file::unknown;

/// What an application is told about where to read.
#[derive(Clone, Default)]
pub(crate) struct Variables {
    pub connection_string: String,
    pub hub: String,
    /// The rest of its system's, which an inherited `EntityPath` may go on naming.
    pub other_hubs: Vec<String>,
    pub group: String,
    pub blob_connection_string: Option<String>,
    pub blob_container: Option<String>,
    pub admin: Option<String>,
    pub kafka: Option<String>,
}

impl Variables {
    pub(crate) fn pairs(&self) -> Vec<(String, String)> {
        [
            ("EVENTHUB_CONNECTION_STRING", Some(&self.connection_string)),
            ("EVENTHUB_NAME", Some(&self.hub)),
            ("EVENTHUB_CONSUMER_GROUP", Some(&self.group)),
            ("BLOB_CONNECTION_STRING", self.blob_connection_string.as_ref()),
            ("BLOB_CONTAINER", self.blob_container.as_ref()),
            ("HUBSIM_ADMIN", self.admin.as_ref()),
            ("KAFKA_BOOTSTRAP_SERVERS", self.kafka.as_ref()),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name.into(), value?.clone())))
        .collect()
    }
}

/// `names` are what `${NAME}` can stand for in `value`.
pub(crate) fn check_variable(name: &str, value: &str, names: &[&str]) -> Result<(), String> {
    if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
        return Err(format!("{name:?} cannot be set as a variable"));
    }
    if let Some(bare) = names.iter().find(|known| value.contains(&format!("${known}"))) {
        return Err(format!("${bare} would be passed on as it is; write ${{{bare}}}"));
    }
    let used = value.split("${").skip(1).map(|rest| rest.split_once('}').map_or(rest, |(used, _)| used));
    used.into_iter()
        .find(|used| !names.contains(used))
        .map_or(Ok(()), |used| Err(unknown("variable", used, names)))
}

/// One of `names` that is not among `set` stands for nothing.
pub(crate) fn expand(value: &str, names: &[&str], set: &[(String, String)]) -> String {
    names.iter().fold(value.into(), |value, name| {
        let known = set.iter().find(|(known, _)| known == name);
        value.replace(&format!("${{{name}}}"), known.map_or("", |(_, value)| value))
    })
}

/// The text between `start` and the next `;` of a connection string.
pub(crate) fn part<'a>(connection_string: &'a str, start: &str) -> &'a str {
    connection_string.split_once(start).and_then(|(_, rest)| rest.split(';').next()).unwrap_or_default()
}
