//! Keeping the keys that an application is given out of reports.

const STARTS: [&str; 4] = ["AccountKey=", "SharedAccessKey=", "SharedAccessSignature=", "sig="];
const ENDS_IN_TEXT: &[char] = &[';', ' ', '"', '\''];

/// Known keys, which are hidden even where no connection string surrounds them.
#[derive(Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub fn among(variables: &[(String, String)], commands: impl IntoIterator<Item = String>) -> Self {
        // In a variable, a key may hold a quote.
        let values = variables.iter().map(|(_, value)| value);
        let mut found: Vec<String> =
            values.flat_map(|value| keys(value, &[';']).chain(keys(value, ENDS_IN_TEXT))).collect();
        commands.into_iter().for_each(|command| found.extend(keys(&command, ENDS_IN_TEXT)));
        found.sort_by_key(|key| std::cmp::Reverse(key.len()));
        Self(found)
    }

    /// Also hides any key that `text` holds as part of a connection string.
    pub fn hide(&self, text: &str) -> String {
        let all = self.0.iter().cloned().chain(keys(text, ENDS_IN_TEXT));
        all.fold(text.into(), |text, key| text.replace(&key, "(hidden)"))
    }
}

fn keys<'a>(text: &'a str, ends: &'a [char]) -> impl Iterator<Item = String> + 'a {
    let rests = STARTS.into_iter().flat_map(|start| text.split(start).skip(1));
    rests.filter_map(move |rest| rest.split(ends).next()).filter(|key| key.len() > 3).map(String::from)
}

#[test]
fn a_key_is_hidden_whole_wherever_it_was_given() {
    let variables = [("A".into(), "SharedAccessKey=abcd'efgh;x".into())];
    let secrets = Secrets::among(&variables, ["app 'AccountKey=ijkl' --more".into()]);
    assert_eq!(
        secrets.hide("abcd'efgh, ijkl, AccountKey=mnop --more"),
        "(hidden), (hidden), AccountKey=(hidden) --more"
    );
}
