//! Runs a drill again with one thing changed, to show what its verdict rests on.

use futures_util::FutureExt;
use hubsim_emulator::Emulator;

use super::{Drill, DrillError, DrillOptions, DrillReport, Rerun};
use crate::checker::Verdict;

/// The policies that decide where a reader starts, or whether it may.
const ON_POSITIONS: &[&str] =
    &["sequence-numbers", "lost-tail", "bare-sequence", "legacy-offset", "old-links"];

fn summary(change: String, report: &DrillReport) -> Rerun {
    Rerun { change, verdict: report.verdict, counts: report.counts, reasons: report.reasons.clone() }
}

impl Drill {
    /// Runs it under `count` seeds, from the one in `options` on. The report is that of the first run that did not
    /// pass, or else of the first, and lists them all.
    pub async fn run_seeds(&self, options: &DrillOptions, count: u64) -> Result<DrillReport, DrillError> {
        require_fresh_state(options)?;
        let (mut kept, mut reruns) = (None::<DrillReport>, Vec::new());
        for seed in (0..count).map(|index| options.seed_in_force().wrapping_add(index)) {
            let report = self.rerun(format!("seed={seed}"), options.clone().seed(seed), &mut reruns).await?;
            // After a pass the next seed is begun, and is inconclusive: the rest must not pass unrun.
            let interrupted = !report.passed && options.stopped().now_or_never().is_some();
            if kept.as_ref().is_none_or(|kept| kept.passed && !report.passed) {
                kept = Some(report);
            }
            if interrupted {
                break;
            }
        }
        let report = kept.ok_or_else(|| DrillError::Invalid("the number of seeds is at least 1".into()))?;
        Ok(DrillReport { reruns, ..report })
    }

    /// Runs it, then again under each other value of each policy on positions that the run touched. The report is
    /// that of the first run, and lists the rest.
    pub async fn run_under_all_policies(&self, options: &DrillOptions) -> Result<DrillReport, DrillError> {
        require_fresh_state(options)?;
        let report = self.run(options).await?;
        if report.verdict == Verdict::Inconclusive {
            return Ok(report);
        }
        let unavailable = |error: &dyn std::error::Error| DrillError::Unavailable(error.to_string());
        let emulator = Emulator::builder().start().await.map_err(|error| unavailable(&error))?;
        let policies = emulator.admin().policies().await.map_err(|error| unavailable(&error))?;
        drop(emulator);

        let touched = report.assumptions.iter().filter_map(|assumption| assumption.split_once('='));
        let mut reruns = Vec::new();
        for (name, value) in touched.filter(|(name, _)| ON_POSITIONS.contains(name)) {
            let choices =
                policies.iter().filter(|policy| policy.name == name).flat_map(|policy| &policy.choices);
            for other in choices.filter(|other| *other != value) {
                let rerun = options.clone().policy(name, other);
                let last = self.rerun(format!("{name}={other}"), rerun, &mut reruns).await?;
                if last.verdict == Verdict::Inconclusive && options.stopped().now_or_never().is_some() {
                    let verdict = if report.passed { Verdict::Inconclusive } else { report.verdict };
                    let reasons = [&report.reasons[..], &["the reruns were interrupted".into()]].concat();
                    return Ok(DrillReport { verdict, passed: false, reasons, reruns, ..report });
                }
            }
        }
        Ok(DrillReport { reruns, ..report })
    }

    async fn rerun(
        &self,
        change: String,
        mut options: DrillOptions,
        reruns: &mut Vec<Rerun>,
    ) -> Result<DrillReport, DrillError> {
        options.say(&format!("running with {change}"));
        options.progress = None;
        let report = self.run(&options).await?;
        reruns.push(summary(change, &report));
        Ok(report)
    }
}

pub(super) fn require_fresh_state(options: &DrillOptions) -> Result<(), DrillError> {
    if options.namespace.is_some() || options.store.is_some() {
        let why =
            "several runs cannot share a namespace or a store, since each would find what the last one left";
        return Err(DrillError::Invalid(why.into()));
    }
    Ok(())
}
