//! Results for a terminal.

use std::fmt;

use super::metrics::number;
use super::results::{Moment, rates};
use super::{ProfileReport, tables};
use crate::report::printable;

impl fmt::Display for ProfileReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = || self.cells.iter().filter_map(|cell| Some((cell, cell.shown()?)));
        let skews = || shown().filter_map(|(_, run)| run.metrics.get("skew").copied());
        let spread_varies = skews().reduce(f64::max) > skews().reduce(f64::min).map(|least| least * 1.1);
        for (cell, run) in shown() {
            let mut findings = tables::findings(run);
            if self.cells.len() == 1 {
                tables::details(run).try_for_each(|table| writeln!(f, "{table}"))?;
            } else {
                writeln!(f, "{}", cell.label())?;
            }
            let hubs = run.hubs.iter().filter(|_| spread_varies);
            findings
                .extend(hubs.map(|hub| ("Spread", format!("{}: {}", hub.name, tables::by_partition(hub)))));
            let indent = if self.cells.len() == 1 { "" } else { "  " };
            findings
                .iter()
                .try_for_each(|(label, text)| writeln!(f, "{indent}{label:<12}{}", printable(text)))?;
            writeln!(f)?;
        }
        writeln!(f, "{}", tables::summary(self))?;
        self.unfinished.iter().try_for_each(|why| writeln!(f, "{why}"))?;
        write!(f, "{}: {}; {}", self.profile, self.verdict, self.provenance())
    }
}

/// The rates of the last second or so, the backlog, and a sketch of how the rate has gone. It fits 80 columns.
pub(in crate::profile) fn live_line(moments: &[Moment]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    const SKETCHED: usize = 12;
    let Some(last) = moments.last() else { return String::new() };
    let handled = |moment: &Moment| moment.processors.iter().map(|reader| reader.handled).sum::<u64>();
    let earlier = moments.iter().rfind(|moment| last.seconds - moment.seconds >= 1.0).unwrap_or(&moments[0]);
    let recent = [earlier.clone(), last.clone()];
    let (ingress, egress) = (rates(&recent, |moment| moment.acknowledged)[0].1, rates(&recent, handled)[0].1);
    let history =
        rates(
            moments,
            |moment| if last.processors.is_empty() { moment.acknowledged } else { handled(moment) },
        );
    let top = history.iter().map(|(_, rate)| *rate).fold(1.0, f64::max);
    let sketch = history[history.len().saturating_sub(SKETCHED)..]
        .iter()
        .map(|(_, rate)| BARS[(rate / top * 7.0).round() as usize]);
    format!(
        "{:.0}s  in {}/s  out {}/s  backlog {}  {}",
        last.seconds,
        number(ingress.round()),
        number(egress.round()),
        number(last.processors.iter().map(|reader| reader.backlog).max().unwrap_or(0) as f64),
        sketch.collect::<String>()
    )
}
