//! One page that needs nothing beside it, and runs no script.

use super::DrillReport;
use crate::checker::Verdict;
use crate::drill::Matrix;
use crate::report::{escape, page};

const STYLE: &str = include_str!("page.css");

/// Text, with what is between backticks as code.
fn prose(text: &str) -> String {
    let parts = text.split('`').map(escape).enumerate();
    parts.map(|(index, part)| if index % 2 == 1 { format!("<code>{part}</code>") } else { part }).collect()
}

fn bad(html: String, is_bad: bool) -> String {
    if is_bad { format!("<b class=\"bad\">{html}</b>") } else { html }
}

/// The cells are HTML already. With no rows there is no section.
fn section(title: &str, lead: &str, heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: String = rows.map(|cells| format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"))).collect();
    if rows.is_empty() {
        return rows;
    }
    let heading = heading.join("</th><th>");
    format!(
        "<h2>{title}</h2><p class=\"quiet\">{lead}</p><div class=\"wide\"><table><tr><th>{heading}</th></tr>\n{rows}</table></div>\n"
    )
}

impl DrillReport {
    /// As a page with a timeline of each partition.
    pub fn to_html(&self) -> String {
        let parts = [self.summary(), self.drawings(), self.findings(), self.record()];
        page(
            &self.drill,
            self.verdict,
            &format!(" <small>{}</small>", prose(&self.level())),
            STYLE,
            &parts.concat(),
        )
    }

    fn summary(&self) -> String {
        let reasons: String = self
            .grounds()
            .chain(self.notes.iter().map(String::as_str))
            .map(|reason| format!("<li>{}</li>", prose(reason)))
            .collect();
        let tiles = self.counts.shown().into_iter().map(|(word, count)| {
            let is_bad = count > 0 && matches!(word, "skipped" | "stalled" | "reordered" | "ahead");
            format!("<div{}><b>{count}</b>{word}</div>", if is_bad { " class=\"bad\"" } else { "" })
        });
        let assumptions =
            if self.assumptions.is_empty() { "nothing".into() } else { self.assumptions.join("; ") };
        format!(
            "<p>{}<br><span class=\"quiet\">{} · seed {} · {:.1} s</span></p><ul>{reasons}</ul>\
             <div class=\"counts\">{}</div><p><b>Assumes:</b> {}</p>\n",
            prose(&self.about),
            escape(&self.cast()),
            self.seed,
            self.seconds,
            tiles.collect::<String>(),
            escape(&assumptions)
        )
    }

    fn drawings(&self) -> String {
        if self.timelines.is_empty() {
            return String::new();
        }
        let drawn = self.timelines.iter();
        let drawn = drawn.map(|(title, timeline)| {
            format!("<h3>{title}</h3><div class=\"wide\">{}</div>\n", timeline.to_svg())
        });
        "<h2>Timelines</h2><p class=\"quiet\">Sequence numbers run from left to right, with a row for each replication \
         segment. Dashed events were cut, and ▼ is a checkpoint.</p>"
            .to_owned()
            + &drawn.collect::<String>()
    }

    fn findings(&self) -> String {
        let anomalies = self.anomalies.iter().map(|anomaly| {
            let why = format!(
                "{}<br><span class=\"quiet\">{}</span>",
                prose(&anomaly.cause),
                prose(&anomaly.advice)
            );
            vec![format!("<b>{}&nbsp;{}</b>", anomaly.events, anomaly.kind), anomaly.place(), why]
        });
        let lag = self.lag.iter().map(|sample| {
            let lag = format!("{}{}", sample.lag, if sample.misleading { " (looks idle)" } else { "" });
            vec![
                sample.step.to_string(),
                sample.partition.to_string(),
                bad(lag, sample.misleading),
                sample.backlog.to_string(),
            ]
        });
        let reruns = self.reruns.iter().map(|rerun| {
            let verdict = bad(rerun.verdict.to_string(), rerun.verdict != Verdict::Pass);
            vec![escape(&rerun.change), verdict, rerun.counts.to_string(), prose(&rerun.reasons.join("; "))]
        });
        let traps = self.traps.iter().map(|record| {
            vec![
                record.trap.to_string(),
                bad(record.outcome(), record.applies && !record.sprang),
                prose(&record.evidence),
            ]
        });
        let about_lag =
            "An autoscaler such as KEDA takes the checkpoint's sequence number from the partition's last.";
        section("Anomalies", "", &["What", "Where", "Why, and what to do"], anomalies)
            + &section("Traps", "", &["Trap", "Sprang in", "What shows it"], traps)
            + &section(
                "Lag",
                about_lag,
                &["After step", "Partition", "Autoscaler's lag", "True backlog"],
                lag,
            )
            + &section("Other runs", "", &["With", "Verdict", "Counts", "Why"], reruns)
    }

    fn record(&self) -> String {
        let steps = self.steps.iter().zip(1_usize..).map(|(step, number)| {
            vec![number.to_string(), bad(prose(&step.step), !step.done), format!("{:.2}", step.seconds)]
        });
        let mut html = section("Steps", "", &["#", "Step", "Seconds"], steps);
        if !self.output.is_empty() {
            html += "<h2>Output</h2>";
        }
        for output in &self.output {
            let (name, lines) = (escape(&output.consumer), escape(&output.lines.join("\n")));
            html += &format!("<details><summary>{name}</summary><pre>{lines}</pre></details>\n");
        }
        html
    }
}

impl Matrix {
    /// As a page.
    pub fn to_html(&self) -> String {
        let table = self.table();
        let heading: Vec<&str> = table[0].iter().map(String::as_str).collect();
        let cell = |text: &String| bad(escape(&text.replace("**", "")), text.starts_with("**"));
        let rows = table[1..].iter().map(|row| row.iter().map(cell).collect());
        let lead = "Numbers in brackets mark five common cases, which docs/drill-results.md lists.";
        page(
            Self::NAME,
            self.verdict,
            "",
            STYLE,
            &section("Resuming from a checkpoint", lead, &heading, rows),
        )
    }
}
