//! What a profile found: judged, kept as JSON, and shown as text or as a page.

mod bottleneck;
mod compare;
mod deadline;
mod figures;
mod html;
mod judge;
mod metrics;
mod plot;
mod results;
mod tables;
mod text;

use std::path::Path;

pub use compare::ProfileComparison;
pub(super) use metrics::number;
use results::Run;
pub(super) use results::{
    EMULATOR, Moment, NETWORK, PROFILER, PartUsage, ReaderMoment, Timeline, processor_part, producer_part,
};
use serde::{Deserialize, Serialize};
pub(super) use text::live_line;

use super::plan::{ProfilePlan, Target};
use super::run::{Measured, available_cores};
use super::spec::Spec;
use crate::checker::Verdict;
use crate::report::printable;
use crate::toml_file::{FileError, TomlFile, read_text};

const VERSION: u32 = 1;
const SIZE_LIMIT: u64 = 256 << 20;

/// The results of every run of a profile. It is displayed as text, and serializes as the documented JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProfileReport {
    version: u32,
    profile: String,
    about: String,
    /// What `--set` and its like changed, as `KEY=VALUE`.
    #[serde(default)]
    set: Vec<String>,
    verdict: Verdict,
    passed: bool,
    /// Why some runs are missing, if they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    unfinished: Option<String>,
    hubsim: String,
    machine: String,
    /// Another namespace's host.
    namespace: Option<String>,
    cells: Vec<Cell>,
}

/// One combination of the sweep's values.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Cell {
    settings: String,
    runs: Vec<Run>,
}

impl Cell {
    fn label(&self) -> &str {
        if self.settings.is_empty() { "as written" } else { &self.settings }
    }

    /// The run to show in full: one with the worst verdict, and of those the middle one by duration.
    fn shown(&self) -> Option<&Run> {
        let worst = self.runs.iter().map(|run| run.verdict).reduce(Verdict::or_worse)?;
        let mut runs: Vec<_> = self.runs.iter().filter(|run| run.verdict == worst).collect();
        runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Some(runs[runs.len() / 2])
    }
}

impl ProfileReport {
    pub(super) fn new(plan: &ProfilePlan) -> Self {
        let build = if cfg!(debug_assertions) { " (unoptimised build)" } else { "" };
        Self {
            version: VERSION,
            profile: plan.name.clone(),
            about: plan.cells[0].spec.about.clone(),
            set: plan.set.clone(),
            verdict: Verdict::Pass,
            passed: true,
            unfinished: None,
            hubsim: format!("{}{build}", env!("CARGO_PKG_VERSION")),
            machine: format!(
                "{} cores, {}, {}",
                available_cores().len(),
                std::env::consts::ARCH,
                std::env::consts::OS
            ),
            namespace: if let Target::Remote { host, .. } = &plan.target { Some(host.clone()) } else { None },
            cells: plan
                .cells
                .iter()
                .map(|cell| Cell { settings: cell.label.clone(), runs: Vec::new() })
                .collect(),
        }
    }

    pub(super) fn add(&mut self, cell: usize, spec: &Spec, measured: Measured) {
        let Measured { ours, read_only, cores, journal_overflowed, .. } = measured;
        let machine = judge::Machine { ours, read_only, cores, journal_overflowed };
        let run = judge::judged(spec, figures::of(spec, measured), machine);
        self.verdict = self.verdict.or_worse(run.verdict);
        self.passed = self.verdict == Verdict::Pass;
        self.cells[cell].runs.push(run);
    }

    pub(super) fn cut_short(self, why: String) -> Self {
        Self {
            verdict: self.verdict.or_worse(Verdict::Inconclusive),
            passed: false,
            unfinished: Some(why),
            ..self
        }
    }

    /// Reads a report's JSON.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let file = TomlFile::new(path.display().to_string(), read_text(path, SIZE_LIMIT)?);
        let not_a_report =
            |error| file.error(format!("this is not the JSON of `hubsim profile run`: {error}"));
        match serde_json::from_str::<Versioned>(file.text()).map_err(not_a_report)?.version {
            VERSION => serde_json::from_str(file.text()).map_err(not_a_report),
            other => Err(file.error(format!("this hubsim reads reports of version {VERSION}, not {other}"))),
        }
    }

    /// Whether every run met its thresholds, with nothing missing and the load offered on time.
    pub fn passed(&self) -> bool {
        self.passed
    }

    /// One page with plots, which needs no script and no network.
    pub fn to_html(&self) -> String {
        html::page(self)
    }

    fn provenance(&self) -> String {
        let namespace = self.namespace.as_ref().map_or_else(String::new, |host| format!(", against {host}"));
        let set = if self.set.is_empty() { String::new() } else { format!(", with {}", self.set.join(" ")) };
        printable(&format!("hubsim {} on {}{namespace}{set}", self.hubsim, self.machine))
    }
}
