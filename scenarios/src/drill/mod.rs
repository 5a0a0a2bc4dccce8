//! Drills: a workload and a schedule of failures, run against a consumer, recorded, and then judged.

mod explore;
mod matrix;
mod options;
mod plan;
mod report;
mod reruns;
mod run;
mod suite;
mod system;
mod traps;
pub(crate) mod validate;

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

pub use explore::Exploration;
use hubsim_emulator::GeoSetup;
pub use matrix::{Matrix, MatrixCell, MatrixRow};
pub use options::{DrillConsumer, DrillOptions};
use plan::Plan;
pub use plan::{Condition, Moment, Step};
pub use report::{ConsumerOutput, DrillReport, Milestone, Rerun, StepRecord};
pub use suite::{LeftOut, Suite};
use toml::Spanned;
pub use traps::{Trap, TrapRecord};

use crate::checker::Expectations;
use crate::toml_file::{FileError, TomlFile, unknown};

macro_rules! built_in {
    ($($name:literal,)+) => { &[$(($name, include_str!(concat!("../../drills/", $name, ".toml")))),+] };
}

const BUILT_IN: &[(&str, &str)] = built_in![
    "planned-failover",
    "forced-failover",
    "sync-failover",
    "failback",
    "lag-throttle",
    "enable-geo",
    "alias-failover",
    "hub-recreated",
    "upgrade",
    "rollback",
    "mixed-fleet",
    "rebalance",
    "store-outage",
    "flaky-network",
    "geo-rollout",
    "tiered-failover",
    "crash",
    "long-promotion",
    "producer",
];

/// Why a drill did not start. Whatever goes wrong after that is in its report.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DrillError {
    /// A mistake in the drill, or in its file of bodies.
    #[error(transparent)]
    File(#[from] FileError),
    /// A mistake in the options.
    #[error("{0}")]
    Invalid(String),
    /// The emulator or the checkpoint store could not be made ready.
    #[error("{0}")]
    Unavailable(String),
}

/// A drill, from a file or from code.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use hubsim_scenarios::{Drill, DrillConsumer, DrillOptions};
///
/// let options = DrillOptions::default().consumer("new", DrillConsumer::generation("js-6")?);
/// let report = Drill::built_in("forced-failover")?.run(&options).await?;
/// assert!(!report.passed && report.counts.skipped > 0, "{report}");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Drill {
    name: String,
    plan: Plan,
    source: TomlFile,
}

/// For what was set in code, and so has no line.
fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}

impl Drill {
    /// One with no steps yet, on a hub of 2 partitions.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), plan: Plan::default(), source: TomlFile::new(name, "") }
    }

    /// The names of the built-in drills.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|(name, _)| *name)
    }

    /// A built-in drill.
    pub fn built_in(name: &str) -> Result<Self, DrillError> {
        let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) else {
            let names: Vec<&str> = Self::built_in_names().chain([Matrix::NAME, Suite::NAME]).collect();
            return Err(DrillError::Invalid(unknown("drill", name, &names)));
        };
        Self::from_toml(name, text)
    }

    /// Parses a drill's text. `name` is for errors, and for reports if the text gives none.
    pub fn from_toml(name: &str, text: &str) -> Result<Self, DrillError> {
        Self::parse(name, TomlFile::new(name, text))
    }

    /// Reads a drill file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, DrillError> {
        let path = path.as_ref();
        let mut drill =
            Self::parse(&path.file_stem().unwrap_or_default().to_string_lossy(), TomlFile::read(path)?)?;
        let beside = |file| path.parent().unwrap_or(Path::new("")).join(file);
        (drill.plan.bodies, drill.plan.application) =
            (drill.plan.bodies.map(beside), drill.plan.application.map(beside));
        Ok(drill)
    }

    fn parse(name: &str, source: TomlFile) -> Result<Self, DrillError> {
        source.refuse_newer_than(plan::VERSION)?;
        let plan: Plan = source.parse()?;
        Ok(Self {
            name: plan.name.clone().map_or_else(|| name.into(), toml::Spanned::into_inner),
            plan,
            source,
        })
    }

    /// The JSON schema of drill files.
    #[doc(hidden)]
    pub fn json_schema() -> serde_json::Value {
        Plan::json_schema()
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it rehearses, in a line.
    pub fn about(&self) -> &str {
        self.plan.about.as_deref().unwrap_or_default()
    }

    /// The text that it was read from.
    pub fn source(&self) -> &str {
        self.source.text()
    }

    /// Names the hub.
    pub fn hub(mut self, name: impl Into<String>) -> Self {
        self.plan.hub = Some(unplaced(name.into()));
        self
    }

    /// Names the consumer group.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.plan.group = Some(name.into());
        self
    }

    /// Names the Blob container.
    pub fn container(mut self, name: impl Into<String>) -> Self {
        self.plan.container = Some(unplaced(name.into()));
        self
    }

    /// Sets the hub's partition count.
    pub fn partitions(mut self, count: u32) -> Self {
        self.plan.partitions = Some(unplaced(count));
        self
    }

    /// Has geo-replication on from the start.
    pub fn geo(mut self, setup: GeoSetup) -> Self {
        self.plan.geo = Some(unplaced(setup));
        self
    }

    /// Adds steps after those that it has.
    pub fn steps(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.plan.steps.extend(steps.into_iter().map(unplaced));
        self
    }

    /// Names the hazards that its steps set. A run in which one does not spring is inconclusive.
    pub fn traps(mut self, traps: impl IntoIterator<Item = Trap>) -> Self {
        self.plan.traps.extend(traps);
        self
    }

    /// Says what the counts must be at the end.
    pub fn expect(mut self, expectations: Expectations) -> Self {
        self.plan.expect = Some(unplaced(expectations));
        self
    }

    fn mistake(&self, span: Range<usize>, why: impl Display) -> DrillError {
        DrillError::File(if span.is_empty() {
            self.source.error(why)
        } else {
            self.source.error_at(span, why)
        })
    }

    fn mistake_in_step(&self, index: usize, why: impl Display) -> DrillError {
        self.mistake(self.plan.steps[index].span(), format!("step {}: {why}", index + 1))
    }
}
