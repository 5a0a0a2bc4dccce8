//! Line and bar charts, as SVG that takes its colours from the page.

use super::metrics::number;
use crate::report::escape;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 66.0;
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 26.0;
/// As many as the style sheet has.
const COLOURS: usize = 6;

pub(super) struct Series {
    pub name: String,
    /// So that one part has one colour in every chart. `None` draws a dashed guide.
    pub colour: Option<usize>,
    pub points: Vec<(f64, f64)>,
}

/// Round values from 0 up to the first that is not below `most`.
fn ticks(most: f64) -> Vec<f64> {
    let most = if most > 0.0 && most.is_finite() { most } else { 1.0 };
    let power = 10_f64.powf((most / 5.0).log10().floor());
    let step = [1.0, 2.0, 5.0, 10.0]
        .map(|times| times * power)
        .into_iter()
        .find(|step| most / step <= 5.0)
        .unwrap_or(most);
    (0..=(most / step).ceil() as u32).map(|index| f64::from(index) * step).collect()
}

fn tick_label(value: f64) -> String {
    let text = number((value * 1e6).round() / 1e6);
    if text.contains('.') { text.trim_end_matches('0').into() } else { text }
}

/// The grid, and the height at which a value is drawn.
fn vertical_axis(most: f64) -> (String, impl Fn(f64) -> f64) {
    let ticks = ticks(most);
    let top = ticks[ticks.len() - 1];
    let y = move |value: f64| BOTTOM - value / top * (BOTTOM - TOP);
    let line = |tick: &f64| {
        let (y, label) = (y(*tick), tick_label(*tick));
        format!(
            r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/><text x="{}" y="{:.1}" text-anchor="end">{label}</text>"#,
            LEFT - 6.0,
            y + 4.0
        )
    };
    (ticks.iter().map(line).collect(), y)
}

fn under(x: f64, label: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{}" text-anchor="middle">{}</text>"#, BOTTOM + 17.0, escape(label))
}

fn figure(title: &str, drawing: &str, legend: &str) -> String {
    let title = escape(title);
    format!(
        r#"<figure><figcaption>{title}</figcaption><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}">{drawing}</svg><p class="legend">{legend}</p></figure>"#
    )
}

/// Along time in seconds, or along `labels` at 0, 1, 2 and so on. Nothing is drawn if every value is 0.
pub(super) fn lines(title: &str, mut series: Vec<Series>, labels: &[&str]) -> String {
    series.retain(|series| series.points.iter().any(|(_, value)| *value > 0.0));
    let points = || series.iter().flat_map(|series| &series.points);
    let Some(most) = points().map(|point| point.1).reduce(f64::max) else { return String::new() };
    let (mut drawing, y) = vertical_axis(most);
    let end = points().map(|point| point.0).fold(1e-3, f64::max);
    let x = |value: f64| LEFT + value / end * (RIGHT - LEFT);
    if labels.is_empty() {
        drawing.extend(
            ticks(end)
                .into_iter()
                .filter(|tick| *tick <= end)
                .map(|tick| under(x(tick), &format!("{} s", tick_label(tick)))),
        );
    }
    drawing.extend(labels.iter().enumerate().map(|(index, label)| under(x(index as f64), label)));
    let mut legend = String::new();
    for series in &series {
        let class = series.colour.map_or("guide".into(), |colour| format!("c{}", colour % COLOURS));
        // The first point twice, so that a lone point shows as a dot.
        let points = series.points.iter().take(1).chain(&series.points);
        let points: String = points.map(|point| format!("{:.1},{:.1} ", x(point.0), y(point.1))).collect();
        drawing += &format!(r#"<polyline class="{class}" points="{points}"/>"#);
        legend += &format!(r#"<span><i class="{class}"></i>{}</span>"#, escape(&series.name));
    }
    figure(title, &drawing, &legend)
}

/// One column for each partition.
pub(super) fn columns(title: &str, values: &[u64]) -> String {
    let Some(most) = values.iter().max().filter(|most| **most > 0) else { return String::new() };
    let (mut drawing, y) = vertical_axis(*most as f64);
    let slot = (RIGHT - LEFT) / values.len() as f64;
    for (index, value) in values.iter().enumerate() {
        let (x, top) = (LEFT + slot * index as f64, y(*value as f64));
        drawing += &format!(
            r#"<rect class="c0" x="{:.2}" y="{top:.1}" width="{:.2}" height="{:.1}"><title>{index}: {value}</title></rect>"#,
            x + slot * 0.1,
            slot * 0.8,
            BOTTOM - top
        );
        if index.is_multiple_of(values.len().div_ceil(8)) {
            drawing += &under(x + slot / 2.0, &index.to_string());
        }
    }
    figure(title, &drawing, "")
}

/// Labelled bars, one under another: a label, a value, and the value as text.
pub(super) fn bars(title: &str, rows: &[(String, f64, String)]) -> String {
    let Some(most) = rows.iter().map(|row| row.1).reduce(f64::max).filter(|most| *most > 0.0) else {
        return String::new();
    };
    let row = |(label, value, text): &(String, f64, String)| {
        let width = 100.0 * value / most;
        format!(
            r#"<span>{}</span><span><i class="c0" style="width:{width:.1}%"></i></span><b>{}</b>"#,
            escape(label),
            escape(text)
        )
    };
    let rows: String = rows.iter().map(row).collect();
    format!(r#"<figure><figcaption>{}</figcaption><div class="bars">{rows}</div></figure>"#, escape(title))
}
