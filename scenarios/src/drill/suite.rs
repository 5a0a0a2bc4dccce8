//! Every built-in drill that fits an application, with one summary.

use std::fmt;

use futures_util::FutureExt;
use serde::Serialize;

use super::report::VERSION;
use super::reruns::require_fresh_state;
use super::validate::validate;
use super::{Drill, DrillError, DrillOptions, DrillReport};
use crate::checker::Verdict;
use crate::report::{TestCase, printable, test_suite};

/// A drill that was not run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LeftOut {
    /// Its name.
    pub drill: String,
    /// Why.
    pub why: String,
}

/// The reports of several drills. It is displayed as a table, and then each report that is no pass.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Suite {
    /// The version of this layout.
    pub version: u32,
    /// [`Self::NAME`].
    pub drill: &'static str,
    /// The worst of the drills' verdicts.
    pub verdict: Verdict,
    /// Whether the verdict is a pass.
    pub passed: bool,
    /// One for each drill that was run.
    pub drills: Vec<DrillReport>,
    /// The others.
    pub left_out: Vec<LeftOut>,
    /// Why some drills that fit were not run, if that is so.
    pub unfinished: Option<String>,
}

fn why_left_out(name: &str, options: &DrillOptions) -> Option<&'static str> {
    let has_application = options.consumers.values().any(|consumer| consumer.is_application());
    let has_producer = options.system.producer.is_some();
    match name {
        "long-promotion" => Some("it takes five minutes"),
        "alias-failover" | "hub-recreated" => Some("no official library can pass it"),
        "producer" => (!has_producer).then_some("it needs --producer"),
        _ if has_producer && !has_application => Some("it needs a consumer"),
        "upgrade" | "rollback" | "mixed-fleet" | "geo-rollout"
            if has_application && !options.consumers.contains_key("old") =>
        {
            Some("it needs an old version too")
        }
        "tiered-failover" if has_producer => Some("it needs the drill's own producer"),
        _ => None,
    }
}

impl Suite {
    /// Its name among the drills.
    pub const NAME: &str = "all";

    /// Runs them one after another, since an application's own state and ports are seldom its alone.
    pub async fn run(options: &DrillOptions) -> Result<Self, DrillError> {
        require_fresh_state(options)?;
        let mut options = options.complete(None)?;
        let (mut fitting, mut left_out, mut objection) = (Vec::new(), Vec::new(), None);
        for name in Drill::built_in_names() {
            let drill = Drill::built_in(name)?;
            let checked = drill.fitted_to(&options).and_then(|(drill, options)| validate(&drill, &options));
            match (why_left_out(name, &options), checked) {
                (Some(why), _) => left_out.push(LeftOut { drill: name.into(), why: why.into() }),
                (None, Err(DrillError::File(why))) => {
                    left_out.push(LeftOut { drill: name.into(), why: objection.insert(why).message.clone() })
                }
                (None, Err(other)) => return Err(other),
                (None, Ok(_)) => fitting.push(drill),
            }
        }
        if let Some(why) = objection.filter(|_| fitting.is_empty()) {
            return Err(why.into());
        }
        // It finds the most, so it tells a new user the soonest.
        fitting.sort_by_key(|drill| drill.name() != "crash");

        let (listener, mut drills, mut unfinished) = (options.clone(), Vec::<DrillReport>::new(), None);
        for (index, drill) in fitting.iter().enumerate() {
            let (heading, listener) =
                (format!("[{}/{}] {}", index + 1, fitting.len(), drill.name()), listener.clone());
            let (prefix, steps) = (heading.clone(), listener.clone());
            options = options.on_progress(move |line| steps.say(&format!("{prefix} {line}")));
            let report = match drill.run(&options).await {
                Err(why) if !drills.is_empty() => {
                    unfinished = Some(format!("{} could not begin: {why}", drill.name()));
                    break;
                }
                report => report?,
            };
            listener.say(&format!("{heading}: {} in {:.0} s", report.verdict, report.seconds));
            let never_began = report.verdict == Verdict::Inconclusive
                && report.counts.acknowledged == 0
                && drills.is_empty();
            drills.push(report);
            if drills.len() < fitting.len() && (never_began || options.stopped().now_or_never().is_some()) {
                let why = if never_began { "the first could not begin" } else { "they were interrupted" };
                unfinished = Some(format!("{} of {} drills were run: {why}", drills.len(), fitting.len()));
                break;
            }
        }
        let verdicts = drills
            .iter()
            .map(|report| report.verdict)
            .chain(unfinished.as_ref().map(|_| Verdict::Inconclusive));
        let verdict = verdicts.fold(Verdict::Pass, Verdict::or_worse);
        Ok(Self {
            version: VERSION,
            drill: Self::NAME,
            verdict,
            passed: verdict == Verdict::Pass,
            drills,
            left_out,
            unfinished,
        })
    }

    /// As JUnit XML with a test case for each drill.
    pub fn to_junit(&self) -> String {
        let unfinished = self.unfinished.iter().map(|why| TestCase {
            name: Self::NAME.into(),
            verdict: Verdict::Inconclusive,
            message: why.clone(),
            detail: String::new(),
            seconds: 0.0,
        });
        test_suite(
            Self::NAME,
            &Vec::from_iter(self.drills.iter().map(DrillReport::test_case).chain(unfinished)),
        )
    }

    /// For the first line: the level of the drill that saw least.
    pub(super) fn level(&self) -> String {
        self.drills
            .iter()
            .min_by_key(|report| (report.evidence, !report.passed))
            .map(DrillReport::level)
            .unwrap_or_default()
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}  {}, {}", self.verdict.to_string().to_uppercase(), Self::NAME, self.level())?;
        self.drills.iter().take(1).try_for_each(|first| writeln!(f, "of {}", printable(&first.cast())))?;
        self.unfinished.iter().try_for_each(|why| writeln!(f, "{why}"))?;
        write!(f, "\n{:18}{:14}{:11}SECONDS  FOUND", "DRILL", "VERDICT", "EVIDENCE")?;
        for DrillReport { drill, verdict, evidence, seconds, counts, .. } in &self.drills {
            write!(f, "\n{drill:18}{verdict:14}{evidence:11}{seconds:7.0}  {counts}")?;
        }
        for LeftOut { drill, why } in &self.left_out {
            write!(f, "\n{drill:18}left out: {}", printable(why))?;
        }
        self.drills.iter().filter(|report| !report.passed).try_for_each(|report| write!(f, "\n\n{report}"))
    }
}
