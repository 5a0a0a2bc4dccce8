//! Lays a timeline out. It uses no ids, styles or scripts, so any number can share a page under a strict policy.

use super::{Numbers, Row, Severity, Timeline};

const WIDTH: f64 = 900.0;
const LEFT: f64 = 130.0;
const RIGHT: f64 = WIDTH - 20.0;
const BAR: f64 = 20.0;
const LINE: f64 = 18.0;
/// A generous guess at a character's width.
const CHARACTER: f64 = 6.8;
const KEPT: &str = "#3574c4";
const RED: &str = "#dc4437";

/// Sequence numbers to pixels. An event is one unit wide.
struct Scale {
    first: u64,
    count: f64,
}

impl Scale {
    fn of(timeline: &Timeline) -> Self {
        let numbers = || {
            timeline.rows.values().flat_map(|row| {
                let ranges = row.events.iter().chain(&row.cuts).chain(row.marks.iter().map(|mark| &mark.0));
                let ends = ranges.flat_map(|range| [*range.start(), *range.end()]);
                ends.chain(row.checkpoints.iter().map(|checkpoint| checkpoint.0))
            })
        };
        let first = numbers().min().unwrap_or(0);
        Self { first, count: (numbers().max().unwrap_or(0) - first) as f64 + 1.0 }
    }

    /// The left edge and the width, which is never too small to see.
    fn place(&self, numbers: &Numbers) -> (f64, f64) {
        let unit = (RIGHT - LEFT) / self.count;
        let events = (numbers.end() - numbers.start()) as f64 + 1.0;
        (LEFT + (numbers.start() - self.first) as f64 * unit, (events * unit).max(2.0))
    }
}

struct Canvas {
    body: String,
    scale: Scale,
    y: f64,
}

pub(super) fn draw(timeline: &Timeline) -> String {
    let mut canvas = Canvas { body: String::new(), scale: Scale::of(timeline), y: 0.0 };
    for (segment, row) in &timeline.rows {
        canvas.row(*segment, row);
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {}\" role=\"img\" aria-label=\"{}\" \
         font-family=\"system-ui, sans-serif\" font-size=\"12\">{}</svg>",
        canvas.y + 6.0,
        escape(&timeline.title),
        canvas.body
    )
}

impl Canvas {
    fn row(&mut self, segment: u64, row: &Row) {
        self.y += 14.0;
        let region = row.region.iter().flat_map(|name| " · ".chars().chain(name.chars().take(10)));
        let name = format!("segment {segment}{}", region.collect::<String>());
        self.text(0.0, self.y + 14.0, "start", "currentColor", &name);
        self.body += &format!(
            "<path d=\"M{LEFT} {:.1}H{RIGHT}\" stroke=\"currentColor\" opacity=\".15\"/>",
            self.y + BAR / 2.0
        );
        for numbers in &row.events {
            self.bar(numbers, &format!("fill=\"{KEPT}\""), "#fff", "");
        }
        let outline =
            format!("fill=\"{RED}\" fill-opacity=\".15\" stroke=\"{RED}\" stroke-dasharray=\"4 3\"");
        for numbers in &row.cuts {
            self.bar(numbers, &outline, "currentColor", "cut ");
        }
        for (sequence, text) in &row.checkpoints {
            let (x, width) = self.scale.place(&(*sequence..=*sequence));
            self.body += &format!(
                "<path d=\"M{:.1} {:.1}l-5 -9h10z\" fill=\"currentColor\"><title>{}</title></path>",
                x + width,
                self.y,
                escape(text)
            );
        }
        self.y += BAR;
        for (numbers, severity, label) in &row.marks {
            self.mark(numbers, *severity, label);
        }
    }

    fn bar(&mut self, numbers: &Numbers, paint: &str, ink: &str, prefix: &str) {
        let (x, width) = self.scale.place(numbers);
        let label = format!("{prefix}{}–{}", numbers.start(), numbers.end());
        self.body += &format!(
            "<rect x=\"{x:.1}\" y=\"{:.1}\" width=\"{width:.1}\" height=\"{BAR}\" rx=\"3\" {paint}>\
             <title>{label}</title></rect>",
            self.y
        );
        if text_width(&label) < width {
            self.text(x + width / 2.0, self.y + 14.0, "middle", ink, &label);
        }
    }

    fn mark(&mut self, numbers: &Numbers, severity: Severity, label: &str) {
        let colour = match severity {
            Severity::Note => "#7d8694",
            Severity::Warning => "#c27c0e",
            Severity::Error => RED,
        };
        let (x, width) = self.scale.place(numbers);
        self.body += &format!(
            "<rect x=\"{x:.1}\" y=\"{:.1}\" width=\"{width:.1}\" height=\"6\" rx=\"2\" fill=\"{colour}\"/>",
            self.y + 7.0
        );
        let fits_after = x + width + text_width(label) < WIDTH;
        let (x, anchor) = if fits_after { (x + width + 6.0, "start") } else { (x - 6.0, "end") };
        self.text(x, self.y + 14.0, anchor, colour, label);
        self.y += LINE;
    }

    fn text(&mut self, x: f64, y: f64, anchor: &str, colour: &str, text: &str) {
        self.body += &format!(
            "<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\" fill=\"{colour}\">{}</text>",
            escape(text)
        );
    }
}

fn text_width(text: &str) -> f64 {
    text.chars().count() as f64 * CHARACTER + 6.0
}

fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    text.replace(char::is_control, " ")
}
