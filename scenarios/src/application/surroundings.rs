//! What an application inherits. A connection string among it is replaced, so that no run reaches production by one.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::{Secrets, Variables};

/// `Key=Value;…`, alone or inside other text, such as a JAAS line or JSON.
static CONNECTION_STRING: LazyLock<Regex> = LazyLock::new(|| {
    const KEYS: &str = "Endpoint|SharedAccessKeyName|SharedAccessKey|EntityPath|DefaultEndpointsProtocol|AccountName|\
                        AccountKey|BlobEndpoint|UseDevelopmentStorage";
    let value = r#"(?:SharedAccessSignature )?[^;\s"'\\]*"#;
    Regex::new(&format!(r"(?i)\b(?:{KEYS})={value}(?:;\s*\w+={value})*;?")).expect("it is fixed, and tested")
});

pub(crate) struct Surroundings {
    /// To set over what is inherited.
    pub variables: Vec<(String, String)>,
    /// What the run should say of them.
    pub notes: Vec<String>,
    inherited: Vec<(String, String)>,
}

fn replace(value: &str, ours: &Variables) -> String {
    let replacement = |found: &Captures<'_>| {
        let keys = format!(";{}", found[0].to_ascii_lowercase().replace(' ', ""));
        let has = |key: &str| keys.contains(&format!(";{key}"));
        let is_blob = has("accountname=") || has("blobendpoint=") || has("usedevelopmentstorage=");
        match ours.blob_connection_string.as_ref().filter(|_| is_blob) {
            Some(blob) => blob.clone(),
            None if !has("endpoint=sb://") && !has("endpoint=amqps://") => found[0].into(),
            None if has("entitypath=") => {
                let is_named = |hub: &&String| {
                    format!("{keys};").contains(&format!(";entitypath={};", hub.to_ascii_lowercase()))
                };
                let hub = ours.other_hubs.iter().find(is_named).unwrap_or(&ours.hub);
                format!("{};EntityPath={hub}", ours.connection_string.trim_end_matches(';'))
            }
            None => ours.connection_string.clone(),
        }
    };
    CONNECTION_STRING.replace_all(value, replacement).into_owned()
}

impl Surroundings {
    /// `given` is what the run sets in any case. A variable that is to be `kept` keeps its inherited value.
    pub fn new(ours: &Variables, given: Vec<(String, String)>, kept: &[String]) -> Self {
        let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self::among(
            std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect(),
            ours,
            given,
            kept,
        )
    }

    /// For one that inherits these in place of this process's variables.
    pub fn among(
        inherited: Vec<(String, String)>,
        ours: &Variables,
        mut given: Vec<(String, String)>,
        kept: &[String],
    ) -> Self {
        given.retain(|(name, _)| !kept.contains(name) || !inherited.iter().any(|(other, _)| other == name));
        let (mut variables, mut replaced, mut real) = (Vec::new(), Vec::new(), Vec::new());
        for (name, value) in inherited.iter().filter(|(name, _)| !kept.contains(name)) {
            let new = replace(value, ours);
            if new != *value {
                replaced.push(name.as_str());
                variables.push((name.clone(), new));
            } else if value.contains(".servicebus.windows.net")
                && !given.iter().any(|(other, _)| other == name)
            {
                real.push(name.as_str());
            }
        }
        let note = |names: &mut Vec<&str>, what: &str| {
            names.sort_unstable();
            (!names.is_empty()).then(|| format!("{what}: {}", names.join(", ")))
        };
        let notes = [
            note(&mut replaced, "inherited connection strings were replaced with the emulator's"),
            note(&mut real, "these inherited variables name a real namespace, and were left as they are"),
        ];
        variables.extend(given);
        Self { variables, notes: notes.into_iter().flatten().collect(), inherited }
    }

    /// Among all that it is given and inherits, and in its command lines.
    pub fn secrets(&self, commands: &[String]) -> Secrets {
        Secrets::among(self.inherited.iter().chain(&self.variables), commands)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ours() -> Variables {
        let blob_connection_string = Some("BLOB".into());
        Variables {
            connection_string: "HUB;".into(),
            hub: "drill".into(),
            other_hubs: vec!["invoices".into()],
            blob_connection_string,
            ..Variables::default()
        }
    }

    const REAL: &str =
        "Endpoint=sb://shop.servicebus.windows.net/;SharedAccessKeyName=a;SharedAccessKey=b+c/d=";

    #[test]
    fn a_connection_string_is_replaced_however_it_is_written() {
        for (value, expected) in [
            (REAL.to_owned(), "HUB;"),
            (format!("{REAL};EntityPath=orders"), "HUB;EntityPath=drill"),
            (format!("{REAL};EntityPath=Invoices"), "HUB;EntityPath=invoices"),
            ("sharedaccesskey=b; SharedAccessKeyName=a; endpoint=sb://shop/".into(), "HUB;"),
            ("Endpoint=sb://shop/;SharedAccessSignature=SharedAccessSignature sr=a&sig=b".into(), "HUB;"),
            (format!(r#"Plain required password="{REAL}";"#), r#"Plain required password="HUB;";"#),
            (format!("-Dhub={REAL} -Xmx1g"), "-Dhub=HUB; -Xmx1g"),
            (
                "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=b==;EndpointSuffix=core.windows.net"
                    .into(),
                "BLOB",
            ),
            ("BlobEndpoint=https://a.blob.core.windows.net/;SharedAccessSignature=sv=1&sig=2".into(), "BLOB"),
            ("UseDevelopmentStorage=true".into(), "BLOB"),
        ] {
            assert_eq!(replace(&value, &ours()), expected);
        }
        for other in [
            "AccountEndpoint=https://a/;AccountKey=b;",
            "Endpoint=https://a.azconfig.io;Id=b;Secret=c",
            "Server=a;Password=b",
        ] {
            assert_eq!(replace(other, &ours()), other);
        }
    }

    #[test]
    fn a_kept_variable_is_left_alone_and_the_rest_are_named() {
        let pair = |name: &str, value: &str| (name.to_owned(), value.to_owned());
        let inherited =
            vec![pair("ORDERS", REAL), pair("BUS", REAL), pair("HOST", "shop.servicebus.windows.net")];
        let found = Surroundings::among(inherited, &ours(), vec![pair("BUS", "ours")], &["BUS".into()]);
        assert_eq!(found.variables, [pair("ORDERS", "HUB;")]);
        assert!(
            found.notes[0].ends_with(": ORDERS") && found.notes[1].ends_with(": HOST"),
            "{:?}",
            found.notes
        );
        assert_eq!(found.secrets(&[]).hide("b+c/d="), "(hidden)");
    }
}
