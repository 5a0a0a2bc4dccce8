//! From the end of a run to its report.

use std::time::Duration;

use super::waits::on_partitions;
use super::{Halt, Run};
use crate::checker::{AnomalyKind, Evidence, Verdict, check};
use crate::drill::DrillReport;
use crate::drill::report::{VERSION, timelines};

impl Run<'_> {
    pub(super) fn judge(mut self, halt: Option<Halt>, took: Duration) -> DrillReport {
        let (history, evidence) = (&self.observer.history, self.consumers.evidence());
        let mut findings = check(history, evidence);
        let mut delivered =
            (evidence == Evidence::Processed).then(|| check(history, Evidence::Delivered).counts);
        // Events are stalled only if the consumer had its chance to read them.
        if matches!(halt, Some(Halt::Broke(_) | Halt::Blind(_))) {
            delivered.iter_mut().chain([&mut findings.counts]).for_each(|counts| counts.stalled = 0);
            findings.anomalies.retain(|anomaly| anomaly.kind != AnomalyKind::Stalled);
        }

        let mut is_blind = matches!(halt, Some(Halt::Blind(_)));
        if let Some(line) = &self.consumers.unreadable_line {
            is_blind = true;
            self.doubts.push(format!(
                "`{line}` names no event that the group was sent; print the partition and the offset"
            ));
        } else if !findings.unobserved.is_empty() {
            let refusal =
                self.observer.progress.partitions.iter().find_map(|partition| partition.trouble.as_ref());
            let why = refusal.map_or(String::new(), |trouble| format!(": {}", trouble.reason));
            self.doubts.push(format!("no reader ever attached {}{why}", on_partitions(&findings.unobserved)));
        }
        if !is_blind {
            let expected =
                self.drill.plan.expect.as_ref().map(|expected| *expected.get_ref()).unwrap_or_default();
            self.failures.extend(expected.broken_by(&findings, halt.is_none() && self.doubts.is_empty()));
        }
        let ending = halt.map(|(Halt::GaveUp(why) | Halt::Broke(why) | Halt::Blind(why))| {
            match self.steps.iter().position(|step| !step.done) {
                Some(index) => format!("step {} ({}): {why}", index + 1, self.steps[index].step),
                None => why,
            }
        });
        let verdict = match (self.failures.is_empty(), ending.is_none() && self.doubts.is_empty()) {
            (false, _) if !is_blind => Verdict::Fail,
            (true, true) => Verdict::Pass,
            _ => Verdict::Inconclusive,
        };

        DrillReport {
            version: VERSION,
            drill: self.drill.name().into(),
            about: self.drill.about().into(),
            seed: self.options.seed_in_force(),
            verdict,
            passed: verdict == Verdict::Pass,
            reasons: self.failures.into_iter().chain(ending).chain(self.doubts).collect(),
            evidence,
            counts: findings.counts,
            delivered,
            assumptions: self.observer.assumptions.into_iter().chain(self.assumptions).collect(),
            timelines: timelines(history, &self.observer.regions, &findings.anomalies),
            anomalies: findings.anomalies,
            lag: findings.lag,
            output: self.consumers.output(),
            consumers: self
                .consumers
                .cast
                .into_iter()
                .map(|(name, consumer)| (name, self.consumers.secrets.hide(&consumer.label)))
                .collect(),
            steps: self.steps,
            reruns: Vec::new(),
            seconds: took.as_secs_f64(),
        }
    }
}
