//! Carries out a plan. Each run gets new processes and, unless the namespace is someone else's, a new emulator.

mod command;
mod gauge;
mod part;
mod readers;
mod service;
mod session;
mod usage;

use std::ffi::OsString;
use std::fmt;

pub(super) use part::available_cores;
pub(super) use session::{CommandMeasured, Measured, ReaderMeasured};

use super::plan::ProfilePlan;
use super::report::{Moment, ProfileReport, live_line};

/// Why a run could not be carried out. A run that misses a threshold is a report, not an error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProfileError(String);

impl ProfileError {
    fn from(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }

    /// For `map_err`: puts the name of what failed before the cause.
    fn of<E: fmt::Display>(what: impl fmt::Display) -> impl FnOnce(E) -> Self {
        move |cause| Self(format!("{what}: {cause}"))
    }
}

type Result<T, E = ProfileError> = std::result::Result<T, E>;

/// Where a profile has got to. It is displayed as one line.
#[derive(Debug)]
pub struct ProfileProgress<'a> {
    run: usize,
    runs: usize,
    step: Step<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Step<'a> {
    Starting,
    Filling { stored: u64, of: u64 },
    AwaitingReaders,
    Running(&'a [Moment]),
    Checking,
}

impl fmt::Display for ProfileProgress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}/{}] ", self.run, self.runs)?;
        match self.step {
            Step::Starting => f.write_str("starting"),
            Step::Filling { stored, of } => write!(f, "storing the backlog: {stored} of {of}"),
            Step::AwaitingReaders => f.write_str("waiting for the processors to open their partitions"),
            Step::Running(timeline) => f.write_str(&live_line(timeline)),
            Step::Checking => f.write_str("checking that nothing is missing"),
        }
    }
}

impl ProfilePlan {
    /// Does every run. Repeats go round the whole sweep, so that a slow spell of the machine falls on all cells.
    ///
    /// `part` is a program, with its arguments, that calls [`serve_profile_part`](super::serve_profile_part).
    /// Dropping the future ends every process that it started.
    ///
    /// If `stop` resolves or a run cannot be carried out, the report has the runs that had finished, and is no
    /// pass. With none finished, that is an error.
    pub async fn run(
        &self,
        part: &[OsString],
        stop: impl Future<Output = ()>,
        mut progress: impl FnMut(&ProfileProgress<'_>),
    ) -> Result<ProfileReport> {
        let (mut report, mut stop) = (ProfileReport::new(self), std::pin::pin!(stop));
        let runs = self.cells.len() * self.repeat() as usize;
        for (run, (index, cell)) in (1..=runs).zip(self.cells.iter().enumerate().cycle()) {
            let mut tell = |step: Step<'_>| progress(&ProfileProgress { run, runs, step });
            let measured = tokio::select! {
                measured = session::measure(&cell.spec, &self.target, part, &mut tell) => measured,
                () = &mut stop => Err(ProfileError::from("the profile was interrupted")),
            };
            match measured {
                Ok(measured) => report.add(index, &cell.spec, measured),
                Err(why) if run == 1 => return Err(why),
                Err(why) => {
                    return Ok(report.cut_short(format!("{} of {runs} runs finished: {why}", run - 1)));
                }
            }
        }
        Ok(report)
    }
}
