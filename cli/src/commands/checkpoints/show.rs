//! Checkpoints, for people. Names and metadata are strangers' text, so control characters are escaped.

use std::collections::BTreeMap;

use hubsim_scenarios::unstable::{CheckpointInventory, Examination, OtherBlob, RepairPlan, StoredCheckpoint};

use crate::output::{or_dash, table, word};

fn safe(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

fn name(checkpoint: &StoredCheckpoint) -> String {
    safe(&checkpoint.label())
}

fn left_alone(others: &[OtherBlob]) -> Option<String> {
    let lines: String =
        others.iter().map(|other| format!("\n  {}: {}", safe(&other.blob), safe(&other.why))).collect();
    (!others.is_empty()).then(|| format!("Left alone:{lines}"))
}

fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

pub fn inventory(inventory: &CheckpointInventory) -> String {
    let rows = inventory.checkpoints.iter().map(|one| {
        let (offset, owner) =
            (or_dash(one.offset.as_deref().map(safe)), or_dash(one.owner.as_deref().map(safe)));
        [
            safe(&one.blob),
            offset,
            or_dash(one.sequence_number),
            humantime::format_rfc3339_seconds(one.written_at).to_string(),
            owner,
        ]
    });
    paragraphs([
        Some(table(["BLOB", "OFFSET", "SEQUENCE", "WRITTEN", "OWNER"], rows)),
        left_alone(&inventory.others),
    ])
}

pub fn examination(examination: &Examination) -> String {
    let rows = examination.checkpoints.iter().map(|one| {
        let (stored, idle) = (&one.checkpoint, if one.idle { ", idle" } else { "" });
        let (offset, status) =
            (or_dash(stored.offset.as_deref().map(safe)), format!("{}{idle}", word(&one.status)));
        [name(stored), offset, or_dash(stored.sequence_number), status, stored.written_by.into()]
    });
    // Partitions that share a fate are told once.
    let mut fates: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for one in &examination.checkpoints {
        let reason =
            if word(&one.status) == "valid" { String::new() } else { format!("\n  {}", safe(&one.reason)) };
        let libraries: String = one
            .libraries
            .iter()
            .map(|forecast| format!("\n  {}\n      {}", forecast.libraries.join(", "), forecast.outcome))
            .collect();
        fates.entry(reason + &libraries).or_default().push(name(&one.checkpoint));
    }
    let fates = fates.into_iter().map(|(fate, names)| Some(format!("{}:{fate}", names.join(", "))));
    let steps: String =
        (1..).zip(&examination.steps).map(|(number, step)| format!("\n  {number}. {}", safe(step))).collect();
    let steps = (!steps.is_empty()).then(|| format!("What to do:{steps}"));
    let summary = table(["HUB/GROUP/PARTITION", "OFFSET", "SEQUENCE", "STATUS", "WRITTEN BY"], rows);
    paragraphs([Some(summary)].into_iter().chain(fates).chain([left_alone(&examination.others), steps]))
}

pub fn plan(plan: &RepairPlan) -> String {
    let position = |metadata: &Option<BTreeMap<String, String>>| match metadata {
        Some(metadata) => safe(&format!(
            "offset {}, sequence number {}",
            or_dash(metadata.get("offset")),
            or_dash(metadata.get("sequencenumber"))
        )),
        None => "no checkpoint".into(),
    };
    let changes = plan.changes.iter().map(|change| {
        Some(format!(
            "{}\n  from {}\n  to   {}\n  {}",
            safe(&change.blob),
            position(&change.before),
            position(&change.after),
            safe(&change.why)
        ))
    });
    let nothing = plan.changes.is_empty().then(|| "There is nothing to change.".into());
    let warnings = plan.warnings.iter().map(|warning| Some(format!("Warning: {}", safe(warning))));
    paragraphs(changes.chain([nothing, left_alone(&plan.left_alone)]).chain(warnings))
}
