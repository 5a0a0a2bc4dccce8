//! `hubsim journal`.

use serde_json::Value;

use super::Common;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// Start at the `next` of an earlier --json result
    #[arg(long)]
    cursor: Option<String>,
}

pub async fn run(args: Args, common: &Common) -> Result<(), Failure> {
    let admin = common.admin()?;
    let mut journal = admin.journal(args.cursor.as_deref()).await?;
    while journal.more {
        let page = admin.journal(Some(&journal.next)).await?;
        (journal.next, journal.more, journal.gap) = (page.next, page.more, journal.gap || page.gap);
        journal.entries.extend(page.entries);
    }
    common.show(&journal, |journal| {
        let gap = journal.gap.then(|| "(some entries are gone)".to_owned());
        gap.into_iter()
            .chain(journal.entries.iter().map(|entry| line(serde_json::json!(entry))))
            .collect::<Vec<_>>()
            .join("\n")
    })
}

/// The time and the kind, then whichever fields the entry has.
fn line(mut entry: Value) -> String {
    let [at, kind, _] = ["at", "kind", "number"].map(|key| entry[key].take());
    let said = |value: &Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
    let fields: String = entry
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| said(value))
        .map(|(key, value)| format!(" {key}={value}"))
        .collect();
    format!(
        "{} {:<12}{fields}",
        at.as_str().and_then(|at| at.get(11..19)).unwrap_or_default(),
        kind.as_str().unwrap_or_default()
    )
}
