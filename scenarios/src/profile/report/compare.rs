//! Two reports side by side. A difference counts only if it is larger than the noise between repeats.

use std::fmt;

use serde::Serialize;

use super::ProfileReport;
use super::metrics::{METRICS, Spread};
use super::tables::Table;

/// With fewer runs a side, two ranges miss each other by chance too often: one time in three with two, and
/// one in ten with three.
const ENOUGH_RUNS: usize = 3;

/// How the figures of one report differ from another's. It is displayed as a table.
#[derive(Clone, Debug, Serialize)]
pub struct ProfileComparison {
    differences: Vec<Difference>,
    notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
struct Difference {
    settings: String,
    metric: &'static str,
    before: Spread,
    after: Spread,
    change_percent: Option<f64>,
    judgement: &'static str,
}

fn judgement(before: Spread, after: Spread, more_is_better: bool) -> &'static str {
    let widest = (before.most - before.least).max(after.most - after.least);
    let apart = after.least > before.most || after.most < before.least;
    if before.median == after.median {
        "same"
    } else if before.runs.min(after.runs) < ENOUGH_RUNS {
        "spread unknown"
    } else if !apart || (after.median - before.median).abs() <= widest {
        "within the spread"
    } else if (after.median > before.median) == more_is_better {
        "better"
    } else {
        "worse"
    }
}

impl ProfileReport {
    /// Sets `after` beside this report, cell by cell. Returns `None` if they have no cell in common.
    pub fn compare(&self, after: &Self) -> Option<ProfileComparison> {
        let single = self.cells.len() == 1 && after.cells.len() == 1;
        let (mut differences, mut notes) = (Vec::new(), Vec::new());
        for cell in &self.cells {
            let Some(other) = after.cells.iter().find(|other| single || other.settings == cell.settings)
            else {
                notes.push(format!("Only the first has {}.", cell.label()));
                continue;
            };
            differences.extend(METRICS.iter().filter_map(|metric| {
                let (before, after) =
                    (Spread::of(&cell.runs, metric.key)?, Spread::of(&other.runs, metric.key)?);
                Some(Difference {
                    settings: cell.settings.clone(),
                    metric: metric.key,
                    before,
                    after,
                    change_percent: (before.median != 0.0)
                        .then(|| 100.0 * (after.median / before.median - 1.0)),
                    judgement: judgement(before, after, metric.more_is_better),
                })
            }));
        }
        let unmatched = after
            .cells
            .iter()
            .filter(|other| !single && self.cells.iter().all(|cell| cell.settings != other.settings));
        notes.extend(unmatched.map(|cell| format!("Only the second has {}.", cell.label())));
        for (which, report) in
            [("first", self), ("second", after)].into_iter().filter(|(_, report)| !report.passed)
        {
            notes.push(format!("The verdict of the {which} is {}.", report.verdict));
        }
        if (&self.profile, self.provenance()) != (&after.profile, after.provenance()) {
            let [first, second] =
                [self, after].map(|report| format!("{} by {}", report.profile, report.provenance()));
            notes.push(format!("The first is {first}; the second is {second}."));
        }
        if differences.iter().any(|difference| difference.judgement == "spread unknown") {
            notes.push(format!("Run each with --repeat {ENOUGH_RUNS} or more to tell a change from noise."));
        }
        (!differences.is_empty()).then_some(ProfileComparison { differences, notes })
    }
}

impl fmt::Display for ProfileComparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.differences.iter().map(|row| {
            let settings = if row.settings.is_empty() { "-" } else { &row.settings };
            let change = row.change_percent.map_or("-".into(), |change| format!("{change:+.1}%"));
            vec![
                settings.into(),
                row.metric.into(),
                row.before.to_string(),
                row.after.to_string(),
                change,
                row.judgement.into(),
            ]
        });
        let table = Table::new(&["settings", "metric", "first", "second", "change", ""], rows);
        f.write_str(table.to_string().trim_end())?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{}", note.replace(char::is_control, " ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_beyond_the_spread_is_called_one() {
        let spread = |least, median, most, runs| Spread { least, median, most, runs };
        let before = spread(95.0, 100.0, 105.0, 3);
        assert_eq!(judgement(before, spread(104.0, 120.0, 121.0, 3), true), "within the spread");
        assert_eq!(judgement(before, spread(106.0, 107.0, 108.0, 3), true), "within the spread");
        assert_eq!(judgement(before, spread(118.0, 120.0, 121.0, 3), true), "better");
        assert_eq!(judgement(before, spread(118.0, 120.0, 121.0, 3), false), "worse");
        assert_eq!(judgement(before, spread(120.0, 120.0, 120.0, 1), true), "spread unknown");
    }
}
