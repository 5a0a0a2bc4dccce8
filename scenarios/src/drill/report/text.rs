//! The summary for a terminal.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use super::DrillReport;
use crate::checker::Verdict;

const WIDTH: usize = 100;
const MARGIN: usize = 12;
const LAST_LINES: usize = 12;

fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A label, and text wrapped beside it.
fn paragraph(f: &mut Formatter<'_>, label: &str, text: &str) -> fmt::Result {
    write!(f, "\n{label:MARGIN$}")?;
    let mut column = MARGIN;
    for word in printable(text).split_whitespace() {
        let length = word.chars().count() + 1;
        if column + length > WIDTH && column > MARGIN {
            write!(f, "\n{:MARGIN$}", "")?;
            column = MARGIN;
        }
        write!(f, " {word}")?;
        column += length;
    }
    Ok(())
}

impl fmt::Display for DrillReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let verdict = self.verdict.to_string().to_uppercase();
        write!(f, "{verdict}  {} ({}, seed {})", printable(&self.drill), printable(&self.cast()), self.seed)?;
        self.grounds().try_for_each(|reason| paragraph(f, "because", reason))?;
        // A run that never began has only zeros to show.
        if self.verdict != Verdict::Inconclusive || self.counts.acknowledged > 0 {
            self.show_findings(f)?;
        }
        self.show_reruns(f)?;

        let ended_early = self.verdict == Verdict::Inconclusive || self.steps.iter().any(|step| !step.done);
        if let Some(output) = self.output.last().filter(|_| ended_early) {
            write!(f, "\n\nThe last output of `{}`:", printable(&output.consumer))?;
            let lines = &output.lines[output.lines.len().saturating_sub(LAST_LINES)..];
            lines.iter().try_for_each(|line| write!(f, "\n  {}", printable(line)))?;
        }
        Ok(())
    }
}

impl DrillReport {
    fn show_findings(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let counts = self.counts.named();
        writeln!(f, "\n\n{}", counts.map(|(word, _)| word).join("  "))?;
        writeln!(f, "{}", counts.map(|(word, count)| format!("{count:>0$}", word.len())).join("  "))?;

        for alike in self.anomalies.chunk_by(|a, b| a.kind == b.kind) {
            let (first, more) = (&alike[0], alike.len() - 1);
            let more = match more {
                0 => String::new(),
                1 => ", and 1 more range".into(),
                _ => format!(", and {more} more ranges"),
            };
            paragraph(f, &first.kind.to_string(), &format!("{}{more}. {}", first.place(), first.cause))?;
            // On a pass too, but only for what is worst.
            if first.kind == self.anomalies[0].kind {
                paragraph(f, "  to do", &first.advice)?;
            }
        }
        if let Some(worst) =
            self.lag.iter().filter(|sample| sample.misleading).min_by_key(|sample| sample.lag)
        {
            let text = format!(
                "After step {}, an autoscaler would see a lag of {} on partition {}, with {} events waiting.",
                worst.step, worst.lag, worst.partition, worst.backlog
            );
            paragraph(f, "lag", &text)?;
        }
        paragraph(f, "evidence", self.evidence_note())?;
        if !self.assumptions.is_empty() {
            paragraph(f, "assumes", &self.assumptions.join("; "))?;
        }
        Ok(())
    }

    fn show_reruns(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut by_outcome = BTreeMap::<_, Vec<&str>>::new();
        for rerun in &self.reruns {
            by_outcome
                .entry((rerun.verdict.to_string(), rerun.counts.to_string()))
                .or_default()
                .push(&rerun.change);
        }
        if !by_outcome.is_empty() {
            writeln!(f)?;
        }
        by_outcome.iter().try_for_each(|((verdict, counts), changes)| {
            let runs = if changes.len() > 6 { format!("{} runs", changes.len()) } else { changes.join(", ") };
            paragraph(f, verdict, &format!("{runs}: {counts}"))
        })
    }
}
