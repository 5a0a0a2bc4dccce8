//! Rounds, their medians and their spread.

use std::time::{Duration, Instant};

use crate::Result;

/// How long `work` takes.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|_| started.elapsed())
}

/// The median, the lowest and the highest.
pub fn summary(values: impl IntoIterator<Item = f64>) -> (f64, f64, f64) {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2], values[0], values[values.len() - 1])
}

/// Has `round` measure a thing and what it is compared with, several times over, and prints one row: both
/// medians, and the median and range of their ratio.
pub fn compare(
    what: &str,
    unit: &str,
    rounds: usize,
    mut round: impl FnMut() -> Result<(f64, f64)>,
) -> Result<()> {
    row(what, unit, &(0..rounds).map(|_| round()).collect::<Result<Vec<_>>>()?);
    Ok(())
}

/// Prints the row of [`compare`], for rounds that have already been measured.
pub fn row(what: &str, unit: &str, pairs: &[(f64, f64)]) {
    let (ours, theirs) =
        (summary(pairs.iter().map(|pair| pair.0)).0, summary(pairs.iter().map(|pair| pair.1)).0);
    let (ratio, low, high) = summary(pairs.iter().map(|(ours, theirs)| ours / theirs));
    println!("{what:<62} {ours:>9.2} / {theirs:>9.2} {unit:<11} = {ratio:.2} ({low:.2} to {high:.2})");
}

/// Whether a section should run: all do, unless some are named after `--`.
pub fn wanted(section: &str) -> bool {
    let named: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    named.is_empty() || named.iter().any(|name| name == section)
}
