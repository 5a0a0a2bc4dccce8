//! `hubsim journal`.

use hubsim_emulator::unstable::{journal_kinds, nearest};
use serde_json::Value;

use super::Common;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// Start at the `next` of an earlier --json result
    #[arg(long)]
    cursor: Option<String>,
    /// Show only entries of this kind, such as checkpoint or refused. Repeatable
    #[arg(long = "kind", value_name = "KIND", value_parser = known_kind)]
    kinds: Vec<String>,
}

/// A mistyped kind would look like a journal in which nothing happened.
fn known_kind(kind: &str) -> Result<String, String> {
    let kinds = journal_kinds();
    match nearest(kind, kinds.iter().map(String::as_str)) {
        _ if kinds.iter().any(|known| known == kind) => Ok(kind.to_owned()),
        Some(meant) => Err(format!("did you mean {meant}?")),
        None => Err(format!("the kinds are {}", kinds.join(", "))),
    }
}

pub async fn run(args: Args, common: &Common) -> Result<(), Failure> {
    let admin = common.admin()?;
    let mut journal = admin.journal(args.cursor.as_deref()).await?;
    while journal.more {
        let page = admin.journal(Some(&journal.next)).await?;
        (journal.next, journal.more, journal.gap) = (page.next, page.more, journal.gap || page.gap);
        journal.entries.extend(page.entries);
    }
    if !args.kinds.is_empty() {
        journal
            .entries
            .retain(|entry| args.kinds.iter().any(|kind| serde_json::json!(entry)["kind"] == **kind));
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
