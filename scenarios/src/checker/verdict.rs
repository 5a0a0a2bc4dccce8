//! What a drill expects, kept apart from what happened.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Counts, Findings};
use crate::toml_file::unknown;

/// How a drill or a profile came out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// Every step ran, and every expectation held.
    #[default]
    Pass,
    /// An expectation did not hold.
    Fail,
    /// The run could not see what it judges.
    Inconclusive,
}

impl Verdict {
    /// For finding the worst of several.
    pub(crate) fn severity(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Inconclusive => 1,
            Self::Fail => 2,
        }
    }

    pub(crate) fn or_worse(self, other: Self) -> Self {
        if other.severity() > self.severity() { other } else { self }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Inconclusive => "inconclusive",
        })
    }
}

/// What a count may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a count with no quotes, { min = N, max = N }, or {} for any count"
)]
#[non_exhaustive]
pub enum Bound {
    /// This and no other.
    Exactly(u64),
    /// Both ends are included. With neither, any count will do.
    Between {
        /// At least this.
        min: Option<u64>,
        /// At most this.
        max: Option<u64>,
    },
}

impl Bound {
    pub(crate) fn ends(self) -> (u64, u64) {
        match self {
            Self::Exactly(count) => (count, count),
            Self::Between { min, max } => (min.unwrap_or(0), max.unwrap_or(u64::MAX)),
        }
    }
}

/// Bounds on the counts. What is absent expects safety: nothing skipped, stalled, reordered, ahead, missing or
/// dropped, nothing duplicated in a sink, and nothing lost beyond what a forced or alias failover cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Expectations {
    pub acknowledged: Option<Bound>,
    pub lost: Option<Bound>,
    pub skipped: Option<Bound>,
    pub repeated: Option<Bound>,
    pub phantom: Option<Bound>,
    pub reordered: Option<Bound>,
    pub stalled: Option<Bound>,
    pub ahead: Option<Bound>,
    pub foreign: Option<Bound>,
    pub missing: Option<Bound>,
    pub duplicated: Option<Bound>,
    pub dropped: Option<Bound>,
}

impl Expectations {
    /// In the order of `Counts::named`.
    fn each(&mut self) -> [&mut Option<Bound>; 12] {
        let Self {
            acknowledged,
            lost,
            skipped,
            repeated,
            phantom,
            reordered,
            stalled,
            ahead,
            foreign,
            missing,
            duplicated,
            dropped,
        } = self;
        [
            acknowledged,
            lost,
            skipped,
            repeated,
            phantom,
            reordered,
            stalled,
            ahead,
            foreign,
            missing,
            duplicated,
            dropped,
        ]
    }

    pub(crate) fn bounds(mut self) -> [Option<Bound>; 12] {
        self.each().map(|bound| *bound)
    }

    /// With those of `other` where it has none.
    pub(crate) fn or(mut self, other: Self) -> Self {
        self.each().into_iter().zip(other.bounds()).for_each(|(ours, theirs)| *ours = ours.or(theirs));
        self
    }

    /// Sets the bound on the count of this name. The error says which names there are.
    pub fn set(&mut self, count: &str, bound: Bound) -> Result<(), String> {
        let names = Counts::default().named().map(|(name, _)| name);
        let index =
            names.iter().position(|name| *name == count).ok_or_else(|| unknown("count", count, &names))?;
        *self.each()[index] = Some(bound);
        Ok(())
    }

    /// A sentence for each expectation that does not hold. Counts can still grow in a run that is not `complete`,
    /// so there only upper bounds apply.
    pub(crate) fn broken_by(&self, findings: &Findings, complete: bool) -> Vec<String> {
        let mut with_safety = *self;
        let Self { skipped, reordered, stalled, ahead, missing, dropped, .. } = &mut with_safety;
        for bound in [skipped, reordered, stalled, ahead, missing, dropped] {
            bound.get_or_insert(Bound::Exactly(0));
        }
        let mut broken = with_safety.stated_broken_by(findings, complete);
        if self.lost.is_none() && findings.lost_beyond_cut > 0 {
            broken.push(format!("{} lost that no forced or alias failover cut", findings.lost_beyond_cut));
        }
        if self.duplicated.is_none() && findings.duplicated_in_sink > 0 {
            broken.push(format!(
                "{} duplicated in the sink, where the drill expects none",
                findings.duplicated_in_sink
            ));
        }
        broken
    }

    /// The same for the bounds that are stated, and no others.
    pub(crate) fn stated_broken_by(&self, findings: &Findings, complete: bool) -> Vec<String> {
        let judged =
            findings.counts.named().into_iter().zip(self.bounds()).filter_map(|((word, count), bound)| {
                let expected = match bound?.ends() {
                    (min, max) if count <= max && (count >= min || !complete) => return None,
                    (_, 0) => "none".into(),
                    (min, max) if min == max => min.to_string(),
                    (min, _) if count < min => format!("at least {min}"),
                    (_, max) => format!("at most {max}"),
                };
                Some(format!("{count} {word}, where the drill expects {expected}"))
            });
        judged.collect()
    }
}
