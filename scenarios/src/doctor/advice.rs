//! What to do about the findings, in order.

use super::diagnosis::SafePlace;
use super::inventory::OffsetKind;
use super::{CheckpointFinding, CheckpointStatus};

/// A change that checkpoints should be ready for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Upcoming {
    /// Turning geo-replication on.
    EnableGeo,
    /// A planned or forced promotion.
    Promotion,
}

const UPGRADE: &str = "Upgrade every consumer to a geo-aware library (.NET 5.12.1, Java 5.21, JavaScript 6, Python 5.15, Go 2), \
                       and do not roll back afterwards: old ones misread global offsets.";
const MIGRATE: &str = "Stop their processors, and run 'hubsim checkpoints migrate --apply'";

/// `None` if there are none.
fn named(findings: &[CheckpointFinding], which: impl Fn(&CheckpointFinding) -> bool) -> Option<String> {
    const SHOWN: usize = 12;
    let names: Vec<String> =
        findings.iter().filter(|one| which(one)).map(|one| one.checkpoint.label()).collect();
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    (!names.is_empty()).then(|| names[..names.len().min(SHOWN)].join(", ") + &more)
}

/// The steps, and whether all is well without them.
pub(super) fn advise(findings: &[CheckpointFinding], upcoming: Option<Upcoming>) -> (Vec<String>, bool) {
    let safe = |one: &CheckpointFinding| {
        one.diagnosis.as_ref().map(|diagnosis| diagnosis.safe != SafePlace::Nowhere)
    };
    let not_global = |one: &CheckpointFinding| {
        !one.at_risk && matches!(one.checkpoint.offset_kind(), OffsetKind::Numeric | OffsetKind::Absent)
    };
    let refused = |one: &CheckpointFinding| {
        one.at_risk && matches!(one.status, CheckpointStatus::Valid | CheckpointStatus::Expired)
    };
    let mut steps = Vec::new();
    let mut step = |names: Option<String>, say: &dyn Fn(String) -> String| steps.extend(names.map(say));
    step(named(findings, |one| safe(one).is_none()), &|names| {
        format!("{names} could not be looked up. Mend that, and run the doctor again.")
    });
    step(named(findings, refused), &|names| {
        format!(
            "{names}: the offset is numeric, which a geo-aware library is refused after a promotion. {MIGRATE}."
        )
    });
    step(named(findings, |one| one.at_risk && !refused(one) && safe(one) == Some(true)), &|names| {
        format!(
            "{names}: a forced promotion has lost the event, or may have. {MIGRATE}, which goes back far enough to skip nothing."
        )
    });
    step(named(findings, |one| safe(one) == Some(false)), &|names| {
        format!(
            "{names}: the checkpoint may belong to another log. Choose a place with 'hubsim checkpoints reset'."
        )
    });
    let mut healthy = steps.is_empty();
    // Not a fault in itself: behind a mapped port, the application and the doctor come by different ones.
    steps.extend(named(findings, |one| one.checkpoint.other_port.is_some()).map(|names| {
        format!("{names}: Python finds a checkpoint only if it connects by the port that it wrote it under. Keep that port, or it starts as if it had none.")
    }));

    let (idle, busy) = (
        named(findings, |one| not_global(one) && one.idle),
        named(findings, |one| not_global(one) && !one.idle),
    );
    let replicated = !findings.is_empty() && findings.iter().all(|one| one.hub.replicated);
    let refresh = busy.map(|names| format!("Let the consumers write one new checkpoint on {names}."));
    let stuck = idle
        .map(|names| format!("{names}: idle, so no consumer will ever rewrite the checkpoint. {MIGRATE}."));
    match upcoming {
        None => {}
        Some(Upcoming::Promotion) if replicated && refresh.is_none() && stuck.is_none() => {
            steps.push("Promote. A planned promotion loses nothing.".into());
        }
        Some(upcoming) => {
            healthy &= upcoming == Upcoming::EnableGeo;
            steps.push(UPGRADE.into());
            steps.extend((!replicated).then(|| "Enable geo-replication, and restart the consumers, so that their links are given global offsets.".into()));
            steps.extend(refresh.into_iter().chain(stuck));
            steps.push("Do not promote until 'hubsim checkpoints doctor --before promotion' passes.".into());
        }
    }
    (steps, healthy)
}
